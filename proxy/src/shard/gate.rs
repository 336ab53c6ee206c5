//! Applies the faults that act before a connection is established to one listener.

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use brownout_policy::Moment;
use brownout_policy::fault::Gate;

use crate::io::{AcceptedSocket, GatedListener, Timer, WATCH_INTERVAL, now};
use crate::relay::proxy::Proxy;

pub(super) struct FaultedListener {
    listener: GatedListener,
    /// `None` if the last change failed, and so has to be tried again.
    gate: Option<Gate>,
    next_update: Moment,
    timer: Timer,
}

impl FaultedListener {
    pub fn new(listener: GatedListener) -> Self {
        Self {
            listener,
            gate: Some(Gate::Open),
            next_update: Moment::ZERO,
            timer: Timer::default(),
        }
    }

    /// The task must be woken when the proxy's faults change.
    #[inline]
    pub fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
        proxy: &Proxy,
    ) -> Poll<io::Result<(AcceptedSocket, SocketAddr)>> {
        loop {
            // Connections that are established already come first, since closing the port would reset them.
            let accepted = self.listener.poll_accept(cx);
            if self.gate == Some(Gate::Open) && proxy.faults.is_empty() {
                return accepted;
            }
            let (now, wanted) = (now(), proxy.faults.gate(now()));
            let is_due = self.gate != Some(Gate::Open) && now >= self.next_update;
            let has_changed = self.gate.is_some_and(|gate| gate != wanted);
            if is_due || has_changed {
                self.update(proxy, wanted, now);
            } else if self.gate == Some(Gate::Open)
                || self.timer.poll_until(cx, self.next_update).is_pending()
            {
                return accepted;
            }
            if accepted.is_ready() {
                return accepted;
            }
        }
    }

    fn update(&mut self, proxy: &Proxy, gate: Gate, now: Moment) {
        self.next_update = now + WATCH_INTERVAL;
        let outcome = self.listener.set_gate(gate);
        self.gate = outcome.is_ok().then_some(gate);
        match outcome {
            Ok(hits) => proxy.faults.count_connect_hits(hits, now),
            Err(error) => proxy.meters.report_problem(&format_args!(
                "cannot change what the port does with new connections: {error}"
            )),
        }
        if self.listener.misses_clients() {
            proxy.meters.report_problem(&match gate {
                Gate::Refusing => "the kernel refuses callers unseen; to count them, give Brownout CAP_NET_RAW or use --capture",
                _ => "without CAP_NET_RAW, only callers on this machine are delayed",
            });
        }
    }
}
