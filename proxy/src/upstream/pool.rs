//! One shard's idle HTTP/1.1 connections to one upstream.

use std::cell::RefCell;
use std::task::{Context, Waker};
use std::time::Duration;

use brownout_policy::Moment;

use crate::h1::Wire;

/// A connection that would go past this is closed instead.
const MAX_IDLE: usize = 1024;
const FRESH: Duration = Duration::from_millis(2);
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The most recently used goes out first, so a surplus grows old and is closed.
#[derive(Default)]
pub(crate) struct Pool(RefCell<Vec<(Box<Wire>, Moment)>>);

impl Pool {
    #[inline]
    pub fn take(&self, cx: &mut Context<'_>, certain: bool) -> Option<Box<Wire>> {
        let mut idle = self.0.borrow_mut();
        loop {
            let (mut wire, _) = idle.pop()?;
            if wire.transport.is_quiet(cx, certain) {
                return Some(wire);
            }
        }
    }

    /// Whether the next to go out came back moments ago.
    pub fn has_fresh(&self, now: Moment) -> bool {
        self.0.borrow().last().is_some_and(|(_, since)| now.since(*since) < FRESH)
    }

    #[inline]
    pub fn put(&self, wire: Box<Wire>, now: Moment) {
        let mut idle = self.0.borrow_mut();
        if idle.len() < MAX_IDLE {
            idle.push((wire, now));
        }
    }

    /// Closes connections that have been idle too long, or that the upstream has closed.
    pub fn sweep(&self, now: Moment) {
        let mut nobody = Context::from_waker(Waker::noop());
        self.0.borrow_mut().retain_mut(|(wire, since)| {
            now.since(*since) < IDLE_TIMEOUT && wire.transport.is_quiet(&mut nobody, false)
        });
    }
}
