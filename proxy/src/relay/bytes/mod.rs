//! Relays a connection as bytes: that of a `tcp` proxy, an HTTP connection after an upgrade, or a
//! database connection that cannot be decoded.

mod duplex;
mod flow;

use std::future::poll_fn;
use std::rc::Rc;

use brownout_policy::measure::Failure;
use duplex::{ConnectionEnd, DuplexRelay};

use super::close::{cut_connections, reset_both};
use super::proxy::Proxy;
use crate::engine::connection_faults::ConnectionFaults;
use crate::io::now;
use crate::transport::connection::Transport;
use crate::upstream::lease::ReplicaLease;

/// Serves one connection of a `tcp` proxy until it closes.
pub(crate) async fn serve_bytes(proxy: &Rc<Proxy>, mut client: Box<Transport>) {
    let (mut faults, began) = (ConnectionFaults::default(), now());
    let mut replica = proxy.replica_for(&client);
    if faults.refresh(&proxy.faults, || replica.peers(client.client_ip())).is_some() {
        proxy.meters_for(&replica).count_refusal(Failure::Fault, began);
        return client.reset_on_close();
    }
    let Ok(mut upstream) =
        Box::pin(dial_and_count(proxy, &mut replica, &client, &mut faults)).await
    else {
        return client.reset_on_close();
    };
    let mut relay = DuplexRelay::new(proxy, Some((&mut faults, &replica)));
    let end = poll_fn(|cx| relay.poll(cx, &mut client, &mut upstream)).await;
    drop(relay);
    proxy.meters_for(&replica).end_connection(began, end.failure(), faults.was_slowed(), now());
    drop(faults);
    match end {
        ConnectionEnd::Closed => {}
        ConnectionEnd::Cut(cut) => {
            Box::pin(cut_connections(proxy, cut, client, &mut upstream)).await
        }
        // A stream that was cut short must never look whole, so both peers get a reset.
        ConnectionEnd::Reset { .. } | ConnectionEnd::Interrupted(_) => {
            reset_both(&mut client, &mut upstream)
        }
    }
}

/// Relays the rest of a connection with no record, and with no fault but one that resets every connection.
pub(super) async fn tunnel(proxy: &Proxy, client: &mut Transport, upstream: &mut Transport) {
    let mut relay = DuplexRelay::new(proxy, None);
    if poll_fn(|cx| relay.poll(cx, client, upstream)).await != ConnectionEnd::Closed {
        reset_both(client, upstream);
    }
}

async fn dial_and_count(
    proxy: &Proxy,
    replica: &mut ReplicaLease,
    client: &Transport,
    faults: &mut ConnectionFaults,
) -> Result<Transport, Failure> {
    let (tickets, first_choice) = (proxy.meters.begin_connecting(now()), replica.replica.clone());
    let dialed = proxy.dial_upstream(replica, client).await;
    if !Rc::ptr_eq(&first_choice, &replica.replica) {
        faults.forget_replica_faults();
    }
    proxy.meters_for(replica).end_connecting(tickets, dialed.as_ref().err().copied(), now());
    dialed
}
