//! The clients and the upstream of a `tcp` proxy.
//!
//! An exchange is one connection. The client sends its body and FIN, and once a first byte has
//! arrived the upstream does the same.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::history::{History, Outcome, Seen};
use super::plan::Plan;
use super::requests::write_with_stall;
use crate::io::simulated::executor::elapsed;
use crate::io::simulated::network::Listener;
use crate::io::{now, sleep_until, spawn, until};
use crate::simulation::peer::{End, Peer};
use crate::simulation::world::PROXY;

/// The exchanges that wait for the listener. Bytes may be lost, so a connection cannot name itself.
/// Instead clients connect one at a time, and each takes the upstream connection that its own caused.
type Turns = Rc<RefCell<VecDeque<Listener>>>;

pub fn spawn_peers(plan: &Rc<Plan>, history: &Rc<History>, listener: Listener) {
    let turns = Turns::new(RefCell::new([listener].into()));
    for client in 0..plan.clients.len() {
        let (plan, history, turns) = (plan.clone(), history.clone(), turns.clone());
        spawn(async move {
            for batch in &plan.clients[client] {
                sleep_until(now() - elapsed() + batch.not_before + Duration::from_micros(1)).await;
                run_exchange(&plan, &history, &turns, batch.ids.start).await;
            }
        });
    }
}

async fn run_exchange(plan: &Rc<Plan>, history: &History, turns: &Turns, id: usize) {
    let mut listener = loop {
        let free = turns.borrow_mut().pop_front();
        match free {
            Some(listener) => break listener,
            None => sleep_until(now() + Duration::from_micros(1)).await,
        }
    };
    let (mut client, sent) = (Peer::connect(PROXY), elapsed());
    // The proxy dials at once or never, and time passes only once it has done all that it can.
    let upstream = until(now() + Duration::from_nanos(1), Peer::accept(&mut listener)).await;
    turns.borrow_mut().push_back(listener);

    let (request, response) = (plan.request_body(id), plan.response_body(id));
    spawn_sender(plan, &client, request.clone());
    let (upstream_done, upstream_result) = crossbeam_channel::bounded(1);
    if let Some(mut upstream) = upstream {
        let (plan, response) = (plan.clone(), response.clone());
        spawn(async move {
            plan.maybe_stall().await;
            _ = upstream.fill().await;
            spawn_sender(&plan, &upstream, response);
            plan.maybe_stall().await;
            _ = upstream_done.send(upstream.read_to_end().await);
        });
    } else {
        upstream_done.send((Vec::new(), End::Reset)).unwrap();
    }
    plan.maybe_stall().await;
    let at_client = client.read_to_end().await;
    while upstream_result.is_empty() {
        sleep_until(now() + Duration::from_millis(5)).await;
    }
    let at_upstream = upstream_result.recv().unwrap();

    let seen = match [judge(&at_upstream, &request), judge(&at_client, &response)] {
        // A fault that resets only the client gives the upstream a clean close.
        [Seen::Incomplete, Seen::Cut] if request.starts_with(&at_upstream.0) => Seen::Cut,
        both if both.contains(&Seen::Incomplete) => Seen::Incomplete,
        both if both.contains(&Seen::Cut) => Seen::Cut,
        _ => Seen::Whole,
    };
    if at_upstream.0 == request {
        history.count_execution(id);
    }
    let outcome = Outcome { seen, connection: id, connected: sent, sent, ended: elapsed() };
    history.outcomes.borrow_mut().insert(id, outcome);
}

fn spawn_sender(plan: &Rc<Plan>, peer: &Peer, bytes: Vec<u8>) {
    let (plan, mut writer) = (plan.clone(), peer.writer());
    spawn(async move {
        if write_with_stall(&plan, &mut writer, &bytes).await.is_ok() {
            plan.maybe_stall().await;
            writer.endpoint.shutdown();
        }
    });
}

fn judge((received, end): &(Vec<u8>, End), sent: &[u8]) -> Seen {
    match end {
        End::Fin if received == sent => Seen::Whole,
        End::Reset if sent.starts_with(received) => Seen::Cut,
        _ => {
            let mut sent = sent.iter();
            let is_in_order = received.iter().all(|byte| sent.any(|candidate| candidate == byte));
            assert!(is_in_order, "bytes were changed, repeated or reordered");
            Seen::Incomplete
        }
    }
}
