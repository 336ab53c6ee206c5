//! One shard's idle HTTP/1.1 connections to one upstream.

use std::cell::RefCell;
use std::task::{Context, Waker};
use std::time::Duration;

use brownout_policy::Moment;

use crate::transport::http1::Http1Connection;

/// The most idle connections. One that is returned to a full pool is closed.
const MAX_IDLE_CONNECTIONS: usize = 1024;
const JUST_USED_WITHIN: Duration = Duration::from_millis(2);
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The most recently used connection is reused first, so spare ones grow old and are closed.
#[derive(Default)]
pub(crate) struct Http1Pool(RefCell<Vec<(Box<Http1Connection>, Moment)>>);

impl Http1Pool {
    /// Takes an idle connection. With `must_be_open`, a system call checks that the server has not
    /// closed it.
    #[inline]
    pub fn take(&self, cx: &mut Context<'_>, must_be_open: bool) -> Option<Box<Http1Connection>> {
        let mut idle = self.0.borrow_mut();
        loop {
            let (mut connection, _) = idle.pop()?;
            if connection.transport.is_open_and_idle(cx, must_be_open) {
                return Some(connection);
            }
        }
    }

    /// Whether the connection that `take` would try first was in use a moment ago.
    pub fn has_just_used_connection(&self, now: Moment) -> bool {
        self.0.borrow().last().is_some_and(|(_, since)| now.since(*since) < JUST_USED_WITHIN)
    }

    #[inline]
    pub fn put(&self, connection: Box<Http1Connection>, now: Moment) {
        let mut idle = self.0.borrow_mut();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push((connection, now));
        }
    }

    /// Closes connections that have been idle too long, or that the upstream has closed.
    pub fn sweep(&self, now: Moment) {
        let mut cx = Context::from_waker(Waker::noop());
        self.0.borrow_mut().retain_mut(|(connection, since)| {
            now.since(*since) < IDLE_TIMEOUT
                && connection.transport.is_open_and_idle(&mut cx, false)
        });
    }
}
