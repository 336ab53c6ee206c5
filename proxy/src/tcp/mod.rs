//! Carrying a connection as bytes: a `tcp` proxy's, an HTTP connection after an upgrade, or a
//! database's that cannot be followed.

mod flow;
mod linger;
mod lots;
mod relay;

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::measure::Failure;
pub(crate) use linger::{Lingering, linger};
use lots::{Cut, Lots};
use relay::{Ending, Relay};

use crate::io::now;
use crate::shard::Proxy;
use crate::transport::Transport;

/// After a cut answer the upstream gets a clean close, and this long to finish what it is sending.
const UPSTREAM_LINGER: Duration = Duration::from_secs(5);

/// One connection, to its close.
pub(crate) async fn serve(proxy: &Proxy, mut caller: Box<Transport>) {
    let (mut lots, began) = (Lots::default(), now());
    if lots.redraw(proxy).is_some() {
        proxy.count_refusal(Failure::Fault);
        return caller.reset_on_close();
    }
    let Some(mut upstream) = Box::pin(dial(proxy)).await else { return caller.reset_on_close() };
    let mut relay = Relay::new(proxy, Some(&mut lots));
    let ending = poll_fn(|cx| relay.poll(cx, &mut caller, &mut upstream)).await;
    drop(relay);
    record(proxy, ending.failure(), lots.has_landed());
    proxy.log_connection(began, ending.failure(), lots.has_landed());
    drop(lots);
    if let Ending::Cut(Cut::AnswerLost | Cut::Truncated) = ending {
        Box::pin(cut_caller_alone(proxy, caller, &mut upstream)).await;
    } else if ending == Ending::Cut(Cut::Closed) {
        Box::pin(close_both(proxy, &mut caller, &mut upstream)).await;
    } else {
        ending.close(&mut caller, &mut upstream);
    }
}

/// Carries a connection to its end, with no tallies and no fault but `restart`.
pub(crate) async fn tunnel(proxy: &Proxy, caller: &mut Transport, upstream: &mut Transport) {
    let mut relay = Relay::new(proxy, None);
    poll_fn(|cx| relay.poll(cx, caller, upstream)).await.close(caller, upstream);
}

/// Until the upstream has accepted it, a connection is neither a success nor a failure.
async fn dial(proxy: &Proxy) -> Option<Transport> {
    let tickets = proxy.meters.borrow_mut().both().map(|meter| meter.begin_untimed(now()));
    let dialed = connect(proxy).await;
    let failure = dialed.as_ref().err().copied();
    failure.inspect(|_| proxy.log_connection(now(), failure, false));
    let (meters, [for_caller, for_upstream]) = (&mut *proxy.meters.borrow_mut(), tickets);
    meters.proxy.end_connecting(for_caller, failure);
    match failure {
        None | Some(Failure::Unreachable) => meters.upstream.end_connecting(for_upstream, failure),
        Some(_) => meters.upstream.discard(for_upstream),
    }
    dialed.ok()
}

pub(crate) async fn connect(proxy: &Proxy) -> Result<Transport, Failure> {
    let dialed = proxy.unless_interrupted(proxy.upstream.dialer.dial()).await?;
    dialed
        .inspect_err(|error| proxy.note_trouble(&format_args!("the upstream {error}")))
        .map_err(|error| error.kind())
}

pub(crate) async fn cut_caller_alone(
    proxy: &Proxy,
    mut caller: Box<Transport>,
    upstream: &mut Transport,
) {
    caller.socket().let_drain(proxy.max_latency()).await;
    caller.reset_on_close();
    drop(caller);
    linger(proxy, upstream, UPSTREAM_LINGER).await;
}

pub(crate) async fn close_both(proxy: &Proxy, caller: &mut Transport, upstream: &mut Transport) {
    let mut sides = [caller, upstream].map(|side| Some((Lingering::new(UPSTREAM_LINGER), side)));
    poll_fn(|cx| {
        sides.iter_mut().for_each(|side| {
            _ = side.take_if(|(lingering, side)| lingering.poll(cx, proxy, side).is_ready())
        });
        if sides.iter().all(Option::is_none) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

fn record(proxy: &Proxy, failure: Option<Failure>, was_slowed: bool) {
    let (meters, now) = (&mut *proxy.meters.borrow_mut(), now());
    let is_upstreams = |failure: &Failure| {
        *failure == Failure::Cut || (*failure == Failure::Abandoned && !was_slowed)
    };
    meters.proxy.close_connection(now, failure);
    meters.upstream.close_connection(now, failure.filter(is_upstreams));
}
