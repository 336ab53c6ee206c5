//! The upstream connections of one client of the frame relay, which shares none.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use crate::transport::http2::relayed::connection::RelaySender;
use crate::upstream::connections::Upstream;
use crate::upstream::http2_pool::Http2Pool;

pub(super) type RelayPool = Rc<Http2Pool<RelaySender>>;

/// A pool for each replica that the client's requests have gone to.
pub(super) struct ClientPools {
    pools: RefCell<Vec<(Weak<Upstream>, RelayPool)>>,
    new_pool: Box<dyn Fn(&Upstream) -> RelayPool>,
}

impl ClientPools {
    pub fn new(new_pool: impl Fn(&Upstream) -> RelayPool + 'static) -> Rc<Self> {
        Rc::new(Self { pools: RefCell::default(), new_pool: Box::new(new_pool) })
    }

    #[inline]
    pub fn for_upstream(&self, upstream: &Rc<Upstream>) -> RelayPool {
        let mut pools = self.pools.borrow_mut();
        if let Some((_, pool)) =
            pools.iter().find(|(known, _)| known.as_ptr() == Rc::as_ptr(upstream))
        {
            return pool.clone();
        }
        let pool = (self.new_pool)(upstream);
        pools.retain(|(known, _)| known.strong_count() > 0);
        pools.push((Rc::downgrade(upstream), pool.clone()));
        pool
    }
}
