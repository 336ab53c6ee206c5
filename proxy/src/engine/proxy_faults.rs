//! The faults that are live on one proxy of one shard, and the choice of which hit a request.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::Gate;
use brownout_policy::fault::{
    Candidate, CertificateProblem, Fault, Peers, RequestView, decide_among,
};

use super::behavior::{Behavior, CutPoint};
use super::exchange_faults::ExchangeFaults;
use super::fault::{FrontRequestScope, ShardFault};
use super::shard_faults::ShardFaults;

pub(crate) struct ProxyFaults {
    shard: Rc<ShardFaults>,
    live: RefCell<Vec<ShardFault>>,
    /// Rises whenever `live` changes, so that a connection can cheaply tell when to look again.
    generation: Cell<u64>,
    max_latency: Cell<Duration>,
}

impl ProxyFaults {
    pub fn new(shard: Rc<ShardFaults>, max_latency: Duration) -> Self {
        let (live, generation) = Default::default();
        Self { shard, live, generation, max_latency: Cell::new(max_latency) }
    }

    /// The most time that faults may add to one exchange.
    #[inline]
    pub fn max_latency(&self) -> Duration {
        self.max_latency.get()
    }

    pub fn set_max_latency(&self, max_latency: Duration) {
        self.max_latency.set(max_latency);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.live.borrow().is_empty()
    }

    /// Whether a fault is past its end, and the shard has not yet had its turn to remove it.
    #[inline]
    pub fn has_overdue_fault(&self, now: Moment) -> bool {
        now >= self.shard.next_expiry()
            && self.live.borrow().iter().any(|fault| !self.shard.is_live_at(fault, now))
    }

    /// Returns whether that changed anything.
    pub fn set_live(&self, faults: Vec<ShardFault>) -> bool {
        let new_ids = faults.iter().map(ShardFault::id);
        if new_ids.eq(self.live.borrow().iter().map(ShardFault::id)) {
            return false;
        }
        self.live.replace(faults);
        self.generation.update(|generation| generation + 1);
        true
    }

    pub fn end_all(&self) {
        self.live.borrow().iter().for_each(ShardFault::end);
        self.set_live(Vec::new());
    }

    /// Draws the faults for one HTTP request. `None` if it passes untouched.
    #[inline]
    pub fn draw_for_request(
        &self,
        request: &impl RequestView,
        peers: &Peers<'_>,
        now: Moment,
    ) -> Option<Box<ExchangeFaults>> {
        let applies = |fault: &Fault| {
            Behavior::of(&fault.effect).acts_on_traffic(request.method() == "GET")
                && fault.matcher.matches(request, peers)
        };
        self.draw_among(applies, now)
    }

    /// Draws what is to be wrong with the certificate of one TLS handshake, and counts the hit.
    pub fn draw_for_handshake(
        &self,
        client: Option<IpAddr>,
        now: Moment,
    ) -> Option<CertificateProblem> {
        let peers = Peers { client, ..Peers::default() };
        let applies = |fault: &Fault| {
            fault.effect.kind().hits_handshakes() && fault.matcher.matches_connection(&peers)
        };
        let mut drawn = self.draw_among(applies, now)?;
        let Behavior::ShowCertificate(problem) = drawn.breaking_fault()?.behavior() else {
            return None;
        };
        drawn.record_breaking_hit().then_some(problem)
    }

    /// What becomes of new connections.
    pub fn gate(&self, now: Moment) -> Gate {
        Gate::strictest(self.live.borrow().iter().map(|fault| fault.shared().gate(now)))
    }

    /// This many more connections have met the gate.
    pub fn count_connect_hits(&self, hits: u64, now: Moment) {
        for fault in
            self.live.borrow().iter().filter(|fault| fault.shared().gate(now) != Gate::Open)
        {
            fault.shared().count_connect_hits(hits);
        }
    }

    /// Draws one request's faults from those that `applies` accepts.
    #[inline]
    pub(super) fn draw_among(
        &self,
        applies: impl Fn(&Fault) -> bool,
        now: Moment,
    ) -> Option<Box<ExchangeFaults>> {
        let live = self.live.borrow();
        if live.is_empty() {
            return None;
        }
        let decision = if self.has_overdue_fault(now) {
            let unexpired = live.iter().filter(|fault| self.shard.is_live_at(fault, now));
            decide_among(&Vec::from_iter(unexpired.cloned()), applies, &mut self.random())
        } else {
            decide_among(&live, applies, &mut self.random())
        };
        if decision.is_empty() {
            return None;
        }
        Some(Box::new(ExchangeFaults::new(decision, self.max_latency())))
    }

    /// Call this for each HTTP request, after its own faults are drawn.
    #[inline]
    pub fn open_scope(&self, request: &impl RequestView) -> Option<Box<FrontRequestScope>> {
        self.shard.open_scope(request)
    }

    /// Whether a live fault wants every connection reset.
    pub fn cuts_all_connections(&self) -> bool {
        self.live.borrow().iter().any(is_cut_of_all_connections)
    }

    /// A connection has ended. That is a hit for each live fault which resets them all.
    pub fn record_connection_cut(&self) {
        for fault in self.live.borrow().iter().filter(|fault| is_cut_of_all_connections(fault)) {
            if let Some(claim) = fault.claim() {
                claim.record_hit();
            }
        }
    }

    #[inline]
    pub(super) fn generation(&self) -> u64 {
        self.generation.get()
    }

    pub(super) fn live(&self) -> Ref<'_, Vec<ShardFault>> {
        self.live.borrow()
    }

    #[inline]
    pub(super) fn random(&self) -> RefMut<'_, fastrand::Rng> {
        self.shard.random.borrow_mut()
    }
}

fn is_cut_of_all_connections(fault: &ShardFault) -> bool {
    fault.behavior() == Behavior::Cut(CutPoint::AllConnections)
}
