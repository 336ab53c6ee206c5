//! Moving one body from leg to leg, no faster than the receiver takes it.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::GrpcCode;
use bytes::Bytes;
use http::HeaderMap;

use super::{Gone, Leg, Part, ReadError, grpc};
use crate::capture::Capture;
use crate::io::budget::{self, ChargedBytes};
use crate::io::{Timer, now};
use crate::live::Claim;
use crate::shape::{Paces, Shaper, Terms};

#[derive(Default)]
pub(crate) struct Pump {
    /// What has been read and not yet written. At most one part is held.
    part: Option<Box<Part>>,
    /// Once a part has been read without its framing, the rest must be too.
    is_piecewise: bool,
    is_written: bool,
    /// Data bytes passed on, or skipped.
    pub passed: u64,
    /// From the trailers.
    pub grpc_code: Option<GrpcCode>,
    pub tampering: Option<Box<Tampering>>,
    /// Copies the start of the body's data for the findings.
    pub capture: Option<Box<Capture>>,
}

/// What makes a body pass piece by piece, rather than as it is framed.
#[derive(Default)]
pub(crate) struct Tampering {
    pub shapers: Vec<Claim>,
    pub paces: Rc<Paces>,
    pub allowance: Rc<Cell<Duration>>,
    pub truncate_after: Option<(u64, Claim)>,
    /// A copy of the body so far, and the size past which it is given up.
    copy: Option<(ChargedBytes, usize)>,
    copied_trailers: Option<HeaderMap>,
    shaper: Shaper,
    /// Bytes that the shaper has let go, and that wait for room.
    granted: usize,
    timer: Timer,
}

#[derive(Clone, Debug)]
pub(crate) enum PumpError {
    Read(ReadError),
    Write,
    Truncated,
}

impl Pump {
    /// A pump whose whole body is already in hand.
    pub fn holding(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        Self {
            part: Some(Box::new(Part { data, is_last: true, trailers })),
            is_piecewise: true,
            ..Self::default()
        }
    }

    /// Whether all has been written, if perhaps not yet flushed.
    #[inline]
    pub fn is_written(&self) -> bool {
        self.is_written
    }

    /// Keeps a copy of the body, unless it grows past `limit` or what the memory budget allows.
    pub fn keep_copy(&mut self, limit: usize) {
        self.tampering.get_or_insert_default().copy = Some((ChargedBytes::default(), limit));
    }

    /// The body and its trailers, if all of it has passed and a copy was kept.
    pub fn take_copy(&mut self) -> Option<(Bytes, Option<HeaderMap>)> {
        let tampering = self.tampering.as_mut().filter(|_| self.is_written)?;
        Some((tampering.copy.take()?.0.into(), tampering.copied_trailers.take()))
    }

    /// A pump that starts over with the copy, and then reads on where this one stopped.
    pub fn rewound(&mut self) -> Option<Self> {
        let is_last = self.is_written || self.part.as_ref().is_some_and(|part| part.is_last);
        let tampering = self.tampering.as_mut()?;
        let part = Part {
            data: tampering.copy.take()?.0.into(),
            is_last,
            trailers: tampering.copied_trailers.take(),
        };
        let (part, capture) = (Some(Box::new(part)), self.capture.take());
        Some(Self { part, is_piecewise: true, capture, ..Self::default() })
    }

    /// Reads ahead to learn whether the body has any data at all.
    pub fn poll_has_data(&mut self, cx: &mut Context<'_>, from: &mut Leg) -> Poll<bool> {
        if self.part.is_none() {
            // An error shows again when the body is pumped.
            self.part = ready!(from.poll_part(cx)).ok().map(|part| Box::new(self.note(part)));
        }
        Poll::Ready(self.part.as_ref().is_some_and(|part| !part.data.is_empty()))
    }

    pub fn awaits_shaper(&self) -> bool {
        self.tampering.as_ref().is_some_and(|tampering| tampering.shaper.is_waiting())
    }

    /// Ready once the body is flushed. Without `from`, it must be [`Pump::holding`] one.
    #[inline]
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut from: Option<&mut Leg>,
        to: &mut Leg,
    ) -> Poll<Result<(), PumpError>> {
        if let (Some(Leg::H1(from)), Leg::H1(to), None, false) =
            (&mut from, &mut *to, &self.tampering, self.is_piecewise)
        {
            let pumped = from.poll_pump(cx, to, &mut self.capture);
            (self.passed, self.is_written) = (from.passed, from.is_body_done());
            return pumped;
        }
        while !self.is_written {
            let mut part = match (self.part.take(), &mut from) {
                (Some(part), _) => *part,
                (None, None) => Part { is_last: true, ..Part::default() },
                (None, Some(from)) => match from.poll_part(cx) {
                    Poll::Ready(Ok(part)) if part.is_last && !pass_on_doubt(from, to) => {
                        return Poll::Ready(Err(PumpError::Read(ReadError::Closed)));
                    }
                    Poll::Ready(Ok(part)) => self.note(part),
                    waiting_or_failed => {
                        ready!(to.poll_flush(cx))?;
                        return waiting_or_failed.map_ok(drop).map_err(PumpError::Read);
                    }
                },
            };
            let written = self.poll_write(cx, &mut part, to);
            if !matches!(written, Poll::Ready(Ok(()))) {
                self.part = Some(Box::new(part));
                return written;
            }
        }
        to.poll_flush(cx).map_err(Into::into)
    }

    /// Reads the rest of the body and keeps none of it.
    pub fn poll_skip(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Leg,
    ) -> Poll<Result<(), ReadError>> {
        if let Some(part) = self.part.take() {
            (self.passed, self.is_written) = (self.passed + part.data.len() as u64, part.is_last);
        }
        self.tampering = None;
        while !self.is_written {
            let part = self.note(ready!(from.poll_part(cx))?);
            self.passed += part.data.len() as u64;
            self.is_written = part.is_last;
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn note(&mut self, part: Part) -> Part {
        if let Some(capture) = &mut self.capture {
            capture.add(&part.data);
        }
        self.is_piecewise = true;
        self.grpc_code = part.trailers.as_ref().and_then(grpc::code);
        if let Some(tampering) = &mut self.tampering {
            // A copy is freed only by the body's end, so pushing back on it could deadlock.
            tampering.copy.take_if(|(copy, limit)| {
                !part.data.is_empty() && copy.len() + part.data.len() > budget::cap(*limit)
            });
            if let Some((copy, _)) = &mut tampering.copy {
                copy.extend(&part.data);
                tampering.copied_trailers.clone_from(&part.trailers);
            }
        }
        part
    }

    #[inline]
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        part: &mut Part,
        to: &mut Leg,
    ) -> Poll<Result<(), PumpError>> {
        while !part.data.is_empty() {
            let wanted = match &mut self.tampering {
                Some(tampering) => {
                    ready!(tampering.poll_allow(cx, to, self.passed, part.data.len()))?
                }
                None => part.data.len(),
            };
            let count = ready!(to.poll_room(cx, wanted, part.is_last && self.tampering.is_none()))?;
            self.tampering
                .iter_mut()
                .for_each(|tampering| tampering.granted = tampering.granted.saturating_sub(count));
            let ends = count == part.data.len() && part.is_last && part.trailers.is_none();
            to.write_data(part.data.split_to(count), ends)?;
            self.passed += count as u64;
        }
        if part.is_last {
            to.write_end(part.trailers.take())?;
            self.is_written = true;
            // Their hits have run their course.
            self.tampering.iter_mut().for_each(|tampering| tampering.shapers.clear());
        }
        Poll::Ready(Ok(()))
    }
}

/// A body that ends with its connection is whole only if TLS says so. Where it did not, this passes
/// the doubt on, or says that `to` has no way to express it.
#[inline]
fn pass_on_doubt(from: &Leg, to: &mut Leg) -> bool {
    match (from, to) {
        (Leg::H1(from), Leg::H1(to)) if from.ended_by_close => {
            to.transport.end_like(&from.transport)
        }
        (Leg::H1(from), Leg::H2(_)) if from.ended_by_close => {
            return !from.transport.lacks_goodbye();
        }
        _ => {}
    }
    true
}

impl Tampering {
    /// How many of the `available` bytes that follow the first `passed` may go now.
    fn poll_allow(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut Leg,
        passed: u64,
        mut available: usize,
    ) -> Poll<Result<usize, PumpError>> {
        if let Some((limit, claim)) =
            self.truncate_after.as_ref().filter(|(_, claim)| claim.fault.is_live())
        {
            if passed >= *limit {
                ready!(to.poll_flush(cx))?;
                claim.land();
                return Poll::Ready(Err(PumpError::Truncated));
            }
            available = available.min(usize::try_from(limit - passed).unwrap_or(usize::MAX));
        }
        if self.shapers.is_empty() {
            return Poll::Ready(Ok(available));
        }
        let terms = Terms { paces: &self.paces, allowance: &self.allowance, is_tcp: false };
        let faults = || {
            self.shapers
                .iter()
                .filter(|claim| claim.land())
                .map(|claim| claim.fault.clone())
                .collect()
        };
        while self.granted == 0 {
            // Each piece leaves by itself.
            ready!(to.poll_flush(cx))?;
            match self.shaper.allow(faults, available, &terms, now()) {
                Ok(count) => self.granted = count,
                Err(due) => ready!(self.timer.poll_until(cx, due)),
            }
        }
        Poll::Ready(Ok(self.granted.min(available)))
    }
}

impl From<Gone> for PumpError {
    fn from(Gone: Gone) -> Self {
        Self::Write
    }
}
