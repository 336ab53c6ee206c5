//! Limits the unsent bytes that the kernel holds for a peer that is not reading.
//!
//! By default the kernel queues 4 MiB for each such peer. A few hundred of them put the whole
//! machine's TCP under memory pressure, and it then drops the packets of every other connection.

use std::cell::Cell;
use std::os::fd::AsFd;

/// Every socket starts with this.
pub(super) const MAX_UNSENT_BYTES: u32 = 1 << 20;
const MIN_UNSENT_BYTES: u32 = 16 << 10;
/// This total is divided among a thread's sockets that carry bulk data.
const SHARED_UNSENT_BYTES: u32 = 128 << 20;

thread_local! {
    static BULK_SOCKETS: Cell<u32> = const { Cell::new(0) };
}

/// The base-2 logarithm of one socket's limit, or 0 until it has carried bulk data.
#[derive(Default)]
pub(super) struct UnsentLimit(u8);

impl UnsentLimit {
    /// Call this before a large write.
    #[inline]
    pub fn update(&mut self, socket: impl AsFd) {
        if self.0 == 0 {
            BULK_SOCKETS.set(BULK_SOCKETS.get() + 1);
            self.0 = MAX_UNSENT_BYTES.ilog2() as u8;
        }
        let share = limit_per_socket(BULK_SOCKETS.get());
        if share != 1 << self.0 {
            self.0 = share.ilog2() as u8;
            set_limit(socket, share);
        }
    }
}

impl Drop for UnsentLimit {
    fn drop(&mut self) {
        if self.0 != 0 {
            BULK_SOCKETS.set(BULK_SOCKETS.get() - 1);
        }
    }
}

/// The limit only saves memory, so a kernel that lacks the option is no error.
pub(super) fn set_limit(socket: impl AsFd, bytes: u32) {
    let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(bytes);
}

/// Each socket's share. It is a power of two, so that it seldom changes.
#[inline]
fn limit_per_socket(sockets: u32) -> u32 {
    (SHARED_UNSENT_BYTES / sockets.next_power_of_two()).clamp(MIN_UNSENT_BYTES, MAX_UNSENT_BYTES)
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Socket, Type};

    use super::*;

    #[test]
    fn the_limit_falls_while_many_sockets_carry_bulk_and_rises_when_they_close() {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let mut limits = Vec::from_iter((0..1_000).map(|_| UnsentLimit::default()));
        limits.iter_mut().for_each(|limit| limit.update(&socket));
        assert_eq!(socket.tcp_notsent_lowat().unwrap(), 128 << 10);
        limits.drain(..999);
        limits[0].update(&socket);
        assert_eq!(socket.tcp_notsent_lowat().unwrap(), MAX_UNSENT_BYTES);
    }
}
