//! Counts a port's connections on each shard, and chooses the shard for the next one.
//!
//! The kernel picks a listener by hash. That is even over thousands of connections, but the few
//! long-lived ones of a gRPC client can all land on one shard.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::io::SharedWatcher;

/// Shared by all shards, and by all versions of a proxy.
pub(crate) struct ConnectionBalancer {
    pub address: SocketAddr,
    pub syn_watcher: SharedWatcher,
    /// The connections that are being served, which `max_connections` bounds.
    total: AtomicUsize,
    /// These include connections on their way from another shard.
    per_shard: Box<[AtomicUsize]>,
    is_handoff_enabled: AtomicBool,
}

impl ConnectionBalancer {
    pub fn new(address: SocketAddr, shards: usize) -> Self {
        let per_shard = (0..shards).map(|_| AtomicUsize::new(0)).collect();
        Self {
            address,
            syn_watcher: SharedWatcher::default(),
            total: 0.into(),
            per_shard,
            is_handoff_enabled: false.into(),
        }
    }

    /// Call this once every shard has the proxy, so that any of them can be handed a connection.
    pub fn enable_handoff(&self) {
        self.is_handoff_enabled.store(true, Relaxed);
    }

    pub fn connections_per_shard(&self) -> impl Iterator<Item = usize> {
        self.per_shard.iter().map(|connections| connections.load(Relaxed))
    }

    /// Chooses the shard to serve a connection that `accepting_shard` has accepted, and counts it there.
    pub fn assign(&self, accepting_shard: usize) -> usize {
        let mut shard = accepting_shard;
        if self.is_handoff_enabled.load(Relaxed) {
            let own_connections = self.per_shard[shard].load(Relaxed);
            shard =
                less_loaded_shard(own_connections, self.connections_per_shard()).unwrap_or(shard);
        }
        self.per_shard[shard].fetch_add(1, Relaxed);
        shard
    }

    /// Undoes [`Self::assign`].
    pub fn unassign(&self, shard: usize) {
        self.per_shard[shard].fetch_sub(1, Relaxed);
    }

    /// An assigned connection starts being served. Returns how many were being served before it.
    pub fn open_connection(&self) -> usize {
        self.total.fetch_add(1, Relaxed)
    }

    pub fn close_connection(&self, shard: usize) {
        self.total.fetch_sub(1, Relaxed);
        self.unassign(shard);
    }
}

/// The shard with the fewest connections, if it has clearly fewer than `own_connections`.
/// Moving a connection wakes the other shard, so we tolerate an imbalance of up to 1/8.
fn less_loaded_shard(
    own_connections: usize,
    per_shard: impl Iterator<Item = usize>,
) -> Option<usize> {
    let (shard, fewest) = per_shard.enumerate().min_by_key(|(_, connections)| *connections)?;
    (own_connections > fewest + fewest / 8).then_some(shard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_moves_only_to_a_shard_with_clearly_fewer() {
        let from_first = |all: &[usize]| less_loaded_shard(all[0], all.iter().copied());
        assert_eq!(from_first(&[5]), None);
        assert_eq!(from_first(&[2, 2]), None);
        assert_eq!(from_first(&[2, 2, 1]), Some(2));
        assert_eq!(from_first(&[90, 80]), None);
        assert_eq!(from_first(&[91, 80]), Some(1));
    }
}
