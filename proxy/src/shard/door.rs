//! How many callers a port has on each shard, and which shard is to take the next.
//!
//! The kernel picks a listener by hash. That is even over thousands of connections, but the few
//! long-lived ones of a gRPC client can all land on one shard.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::Command;
use crate::io::{Accepted, Mailbox};

/// Shared by all shards, and by all versions of a proxy.
pub(crate) struct Door {
    pub address: SocketAddr,
    total: AtomicUsize,
    is_on_every_shard: AtomicBool,
    /// A shard ends when its mailbox is dropped, which this must not prevent.
    shards: Box<[(AtomicUsize, Weak<Mailbox<Command>>)]>,
}

impl Door {
    pub fn new(address: SocketAddr, shards: &[Arc<Mailbox<Command>>]) -> Self {
        let shards = shards.iter().map(|shard| (0.into(), Arc::downgrade(shard))).collect();
        Self { address, total: 0.into(), is_on_every_shard: false.into(), shards }
    }

    /// Every shard has confirmed the proxy, so callers may be handed over.
    pub fn open_wide(&self) {
        self.is_on_every_shard.store(true, Relaxed);
    }

    pub fn callers(&self) -> impl Iterator<Item = usize> {
        self.shards.iter().map(|(callers, _)| callers.load(Relaxed))
    }

    /// Counts a caller that `shard` has accepted, and returns it unless another shard is to serve it.
    pub fn assign(self: &Arc<Self>, shard: usize, caller: Accepted) -> Option<Accepted> {
        let own = self.shards[shard].0.load(Relaxed);
        let relief = relief(own, self.callers())
            .filter(|_| self.is_on_every_shard.load(Relaxed))
            .and_then(|other| Some((other, self.shards[other].1.upgrade()?)));
        self.shards[relief.as_ref().map_or(shard, |(other, _)| *other)].0.fetch_add(1, Relaxed);
        let Some((_, mailbox)) = relief else { return Some(caller) };
        mailbox.send(Command::Adopt { door: self.clone(), caller });
        None
    }

    /// Returns how many callers were being served before this one.
    pub fn enter(&self) -> usize {
        self.total.fetch_add(1, Relaxed)
    }

    pub fn leave(&self, shard: usize) {
        self.total.fetch_sub(1, Relaxed);
        self.unassign(shard);
    }

    pub fn unassign(&self, shard: usize) {
        self.shards[shard].0.fetch_sub(1, Relaxed);
    }
}

/// The emptiest shard, if it has clearly fewer callers. Handing over wakes it, so an eighth is let pass.
fn relief(own: usize, all: impl Iterator<Item = usize>) -> Option<usize> {
    let (shard, fewest) = all.enumerate().min_by_key(|(_, callers)| *callers)?;
    (own > fewest + fewest / 8).then_some(shard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_moves_only_to_a_shard_with_clearly_fewer() {
        let from_first = |all: &[usize]| relief(all[0], all.iter().copied());
        assert_eq!(from_first(&[5]), None);
        assert_eq!(from_first(&[2, 2]), None);
        assert_eq!(from_first(&[2, 2, 1]), Some(2));
        assert_eq!(from_first(&[90, 80]), None);
        assert_eq!(from_first(&[91, 80]), Some(1));
    }
}
