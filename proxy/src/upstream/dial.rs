//! Opening a connection to whichever of an upstream's addresses answers.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use brownout_policy::measure::Failure;
use rustix::io::Errno;

use super::Addresses;
use crate::io::{Socket, now, sleep_until, until};

/// Only a connection made during the very first lookup waits like this.
const LOOKUP_POLL: Duration = Duration::from_millis(1);

pub(crate) struct Dialer {
    addresses: Addresses,
    timeout: Duration,
    /// The position of the address that worked last, which is tried first.
    preferred: Cell<usize>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    #[error("its name has no address")]
    Unresolved,
    #[error("no connection within connect_timeout")]
    TimedOut,
    #[error("{0}")]
    Failed(io::Error),
    #[error("the proxy is stopping")]
    Stopped,
}

impl DialError {
    pub fn kind(&self) -> Failure {
        if self.is_local() || matches!(self, Self::Stopped) {
            Failure::Brownout
        } else {
            Failure::Unreachable
        }
    }

    /// Whether this machine ran out of something, so the upstream is not to blame.
    pub fn is_local(&self) -> bool {
        let Self::Failed(error) = self else { return false };
        matches!(
            Errno::from_io_error(error),
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM | Errno::ADDRNOTAVAIL)
        )
    }
}

impl Dialer {
    pub fn new(addresses: Addresses, timeout: Duration) -> Self {
        Self { addresses, timeout, preferred: Cell::new(0) }
    }

    /// Tries every address in turn, each with an equal part of the time that is left.
    pub async fn dial(&self) -> Result<Socket, DialError> {
        let deadline = now() + self.timeout;
        let addresses = loop {
            match self.addresses.latest() {
                Some(addresses) => break addresses,
                None if now() >= deadline => return Err(DialError::Unresolved),
                None => sleep_until(now() + LOOKUP_POLL).await,
            }
        };
        let (first, mut error) = (self.preferred.get(), DialError::Unresolved);
        for tried in 0..addresses.len() {
            let index = (first + tried) % addresses.len();
            let patience = deadline.since(now()) / (addresses.len() - tried) as u32;
            let failed = match until(now() + patience, Socket::connect(addresses[index])).await {
                Some(Ok(socket)) => {
                    self.preferred.set(index);
                    return Ok(socket);
                }
                Some(Err(error)) => DialError::Failed(error),
                None => DialError::TimedOut,
            };
            // A machine without IPv6 fails locally on one address; the other's error says more.
            if tried == 0 || !failed.is_local() {
                error = failed;
            }
        }
        self.addresses.doubt();
        Err(error)
    }
}
