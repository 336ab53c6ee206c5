//! The faults on one HTTP body, which pace it or cut it short.

use std::rc::Rc;

use brownout_policy::Moment;

use super::action::{Cut, StreamAction};
use super::fault::HitClaim;
use super::pacer::{ConnectionRates, Pacer, Pacing};

pub(crate) struct BodyFaults {
    pacing: Option<Pacing>,
    pacer: Pacer,
    rates: Rc<ConnectionRates>,
    /// The body is cut after this many bytes.
    cut: Option<(u64, HitClaim)>,
    /// Bytes that the pacer has released, and that are waiting for room at the receiver.
    released_bytes: usize,
}

impl BodyFaults {
    pub(super) fn new(
        pacing: Option<Pacing>,
        rates: Rc<ConnectionRates>,
        cut: Option<(u64, HitClaim)>,
    ) -> Self {
        Self { pacing, pacer: Pacer::default(), rates, cut, released_bytes: 0 }
    }

    /// Whether earlier bytes must leave before [`Self::next`] is asked. Each paced piece travels
    /// alone, and a cut would discard what is still queued.
    pub fn needs_flush(&self, forwarded_bytes: u64) -> bool {
        self.bytes_before_cut(forwarded_bytes) == 0
            || (self.pacing.is_some() && self.released_bytes == 0)
    }

    /// What to do with the `available` bytes that follow the first `forwarded_bytes`.
    pub fn next(&mut self, forwarded_bytes: u64, available: usize, now: Moment) -> StreamAction {
        let before_cut = self.bytes_before_cut(forwarded_bytes);
        if let (0, Some((_, claim))) = (before_cut, &self.cut) {
            claim.record_hit();
            return StreamAction::Cut(Cut::ResetClient);
        }
        let available = before_cut.min(available as u64) as usize;
        let Some(pacing) = &self.pacing else { return StreamAction::Forward(available) };
        if self.released_bytes == 0 {
            match self.pacer.next(pacing, &self.rates, available, now) {
                StreamAction::Forward(count) => self.released_bytes = count,
                other => return other,
            }
        }
        StreamAction::Forward(self.released_bytes.min(available))
    }

    pub fn note_forwarded(&mut self, count: usize) {
        self.released_bytes = self.released_bytes.saturating_sub(count);
    }

    /// The whole body has passed, so the hits that paced it are finished.
    pub fn finish(&mut self) {
        self.pacing = None;
    }

    pub fn is_waiting(&self) -> bool {
        self.pacer.is_waiting()
    }

    fn bytes_before_cut(&self, forwarded_bytes: u64) -> u64 {
        match &self.cut {
            Some((limit, claim)) if claim.fault.is_live() => limit.saturating_sub(forwarded_bytes),
            _ => u64::MAX,
        }
    }
}
