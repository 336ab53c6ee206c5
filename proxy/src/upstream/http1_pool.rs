//! One shard's idle HTTP/1.1 connections to one upstream.

use std::cell::RefCell;
use std::task::{Context, Waker};
use std::time::Duration;

use brownout_policy::Moment;

use crate::transport::http1::Http1Connection;

/// A connection that would go past this is closed instead.
const MAX_IDLE: usize = 1024;
const FRESH: Duration = Duration::from_millis(2);
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The most recently used goes out first, so a surplus grows old and is closed.
#[derive(Default)]
pub(crate) struct Http1Pool(RefCell<Vec<(Box<Http1Connection>, Moment)>>);

impl Http1Pool {
    #[inline]
    pub fn take(&self, cx: &mut Context<'_>, certain: bool) -> Option<Box<Http1Connection>> {
        let mut idle = self.0.borrow_mut();
        loop {
            let (mut http1, _) = idle.pop()?;
            if http1.transport.is_quiet(cx, certain) {
                return Some(http1);
            }
        }
    }

    /// Whether the next to go out came back moments ago.
    pub fn has_fresh(&self, now: Moment) -> bool {
        self.0.borrow().last().is_some_and(|(_, since)| now.since(*since) < FRESH)
    }

    #[inline]
    pub fn put(&self, http1: Box<Http1Connection>, now: Moment) {
        let mut idle = self.0.borrow_mut();
        if idle.len() < MAX_IDLE {
            idle.push((http1, now));
        }
    }

    /// Closes connections that have been idle too long, or that the upstream has closed.
    pub fn sweep(&self, now: Moment) {
        let mut nobody = Context::from_waker(Waker::noop());
        self.0.borrow_mut().retain_mut(|(http1, since)| {
            now.since(*since) < IDLE_TIMEOUT && http1.transport.is_quiet(&mut nobody, false)
        });
    }
}
