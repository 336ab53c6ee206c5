//! A proxy together with what its shard needs in order to accept connections for it.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::balancer::ConnectionBalancer;
use super::command::ShardMailboxes;
use super::nodes::NodeRegistry;
use crate::engine::fault::ProxyId;
use crate::relay::lifecycle::Phase;
use crate::relay::proxy::Proxy;
use crate::transport::tls::negotiated::NegotiatedTls;

/// After a reload, the old version stays for as long as it has open connections.
pub(super) struct HostedProxy {
    pub proxy: Rc<Proxy>,
    pub balancer: Arc<ConnectionBalancer>,
    /// The index of the shard that hosts it.
    pub shard: usize,
    pub shards: ShardMailboxes,
    pub nodes: Arc<NodeRegistry>,
    /// What the captured PostgreSQL or MySQL connections of this proxy share.
    pub captured_tls: OnceCell<Option<Arc<NegotiatedTls>>>,
    is_listening: Cell<bool>,
    /// The newest version, once a reload has replaced this one.
    successor: RefCell<Option<Rc<HostedProxy>>>,
}

impl HostedProxy {
    pub fn new(
        proxy: Proxy,
        balancer: Arc<ConnectionBalancer>,
        shard: usize,
        shards: ShardMailboxes,
        nodes: Arc<NodeRegistry>,
    ) -> Rc<Self> {
        let (is_listening, successor) = (Cell::new(true), RefCell::default());
        let (proxy, captured_tls) = (Rc::new(proxy), OnceCell::new());
        Rc::new(Self {
            proxy,
            balancer,
            shard,
            shards,
            nodes,
            captured_tls,
            is_listening,
            successor,
        })
    }

    pub fn id(&self) -> ProxyId {
        self.proxy.config.id
    }

    #[inline]
    pub fn newest(self: &Rc<Self>) -> Rc<Self> {
        self.successor.borrow().as_ref().unwrap_or(self).clone()
    }

    pub fn set_successor(&self, successor: &Rc<Self>) {
        self.proxy.set_successor(&successor.proxy);
        self.successor.replace(Some(successor.clone()));
    }

    pub fn is_listening(&self) -> bool {
        self.is_listening.get() && self.proxy.lifecycle.phase() == Phase::Serving
    }

    pub fn is_replaced(&self) -> bool {
        self.successor.borrow().is_some()
    }

    pub fn stop_listening(&self) {
        self.is_listening.set(false);
        self.proxy.lifecycle.wake_tasks();
    }

    /// Whether it has served its last connection, and so can be dropped.
    pub fn is_finished(self: &Rc<Self>) -> bool {
        let is_unused = Rc::strong_count(self) == 1 && Rc::strong_count(&self.proxy) == 1;
        is_unused && (!self.is_listening.get() || self.is_replaced())
    }
}
