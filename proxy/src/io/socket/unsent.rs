//! Limits the unsent bytes that the kernel holds for a peer that is not reading.
//!
//! By default the kernel queues 4 MiB for each such peer. A few hundred of them put the whole
//! machine's TCP under memory pressure, and it then drops the packets of every other connection.

use std::cell::Cell;
use std::os::fd::AsFd;

/// Every socket starts with this.
pub(super) const DEFAULT_UNSENT_BYTES: u32 = 1 << 20;
const MIN_UNSENT_BYTES: u32 = 16 << 10;
/// This total is divided among a thread's sockets that carry bulk data.
const SHARED_UNSENT_BYTES: u32 = 128 << 20;
/// The limit for a long transfer, which is the kernel's default. With a shorter queue, more segments
/// are sent from within our own calls, which on loopback costs the shard a fifth more CPU.
const RAISED_UNSENT_BYTES: u32 = 4 << 20;
/// How many of a thread's sockets may have the raised limit at once.
const MAX_RAISED_SOCKETS: u32 = 16;

thread_local! {
    static BULK_SOCKETS: Cell<u32> = const { Cell::new(0) };
    static RAISED_SOCKETS: Cell<u32> = const { Cell::new(0) };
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
            self.0 = DEFAULT_UNSENT_BYTES.ilog2() as u8;
        }
        let share = limit_per_socket(BULK_SOCKETS.get());
        if share != 1 << self.0 && !self.is_raised() {
            self.0 = share.ilog2() as u8;
            set_limit(socket, share);
        }
    }

    /// The socket keeps the raised limit until it closes, since the kernel may hold that much
    /// until then.
    pub fn raise_for_long_transfer(&mut self, socket: impl AsFd) {
        self.update(&socket);
        if !self.is_raised() && RAISED_SOCKETS.get() < MAX_RAISED_SOCKETS {
            RAISED_SOCKETS.set(RAISED_SOCKETS.get() + 1);
            self.0 = RAISED_UNSENT_BYTES.ilog2() as u8;
            set_limit(socket, RAISED_UNSENT_BYTES);
        }
    }

    #[inline]
    fn is_raised(&self) -> bool {
        1 << self.0 == RAISED_UNSENT_BYTES
    }
}

impl Drop for UnsentLimit {
    fn drop(&mut self) {
        if self.0 != 0 {
            BULK_SOCKETS.set(BULK_SOCKETS.get() - 1);
        }
        if self.is_raised() {
            RAISED_SOCKETS.set(RAISED_SOCKETS.get() - 1);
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
    (SHARED_UNSENT_BYTES / sockets.next_power_of_two())
        .clamp(MIN_UNSENT_BYTES, DEFAULT_UNSENT_BYTES)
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
        assert_eq!(socket.tcp_notsent_lowat().unwrap(), DEFAULT_UNSENT_BYTES);
    }

    #[test]
    fn only_a_few_long_transfers_have_the_raised_limit_at_once() {
        let mut transfers = Vec::from_iter((0..=MAX_RAISED_SOCKETS).map(|_| {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            set_limit(&socket, DEFAULT_UNSENT_BYTES);
            (UnsentLimit::default(), socket)
        }));
        let limits_after_a_splice = |transfers: &mut [(UnsentLimit, Socket)]| {
            Vec::from_iter(transfers.iter_mut().map(|(limit, socket)| {
                limit.raise_for_long_transfer(&*socket);
                limit.update(&*socket);
                socket.tcp_notsent_lowat().unwrap()
            }))
        };
        let raised = [RAISED_UNSENT_BYTES; MAX_RAISED_SOCKETS as usize];
        assert_eq!(
            limits_after_a_splice(&mut transfers),
            [&raised[..], &[DEFAULT_UNSENT_BYTES]].concat()
        );
        transfers.remove(0);
        assert_eq!(limits_after_a_splice(&mut transfers), raised);
    }
}
