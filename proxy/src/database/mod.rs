//! Proxying a database command by command. A [`Dialect`] finds where messages end and which
//! answer is whose; everything else is the same for all of them.

mod answers;
mod backlog;
mod dialect;
#[cfg(feature = "harness")]
pub mod harness;
mod lane;
mod negotiation;
mod postgres;
mod redis;
mod requests;
mod session;

use std::future::poll_fn;

use brownout_policy::measure::Failure;
use dialect::{Dialect, Sent};
pub(crate) use postgres::Postgres;
pub(crate) use redis::Redis;
use session::{Exit, Pending, Session};

use crate::io::{now, until};
use crate::shard::Proxy;
use crate::tcp;
use crate::transport::Transport;

/// One connection, to its close.
pub(crate) async fn serve<D: Dialect>(proxy: &Proxy, mut caller: Box<Transport>) {
    let mut upstream = match Box::pin(tcp::connect(proxy)).await {
        Ok(upstream) => upstream,
        Err(cause) => {
            count_failed_connection(proxy, cause);
            return caller.reset_on_close();
        }
    };
    let mut startup = None;
    if let Some(tls) = proxy.upstream.route().postgres_tls() {
        match Box::pin(negotiation::negotiate(proxy, tls, &mut caller, &mut upstream)).await {
            Some(negotiated) => startup = negotiated.startup,
            None => return,
        }
    }
    let mut session = Session::<D>::new(proxy);
    if let Some(startup) = startup {
        resume_login(&mut session, &startup);
    }
    let exit = poll_fn(|cx| session.poll(cx, &mut caller, &mut upstream)).await;
    drop(session);
    match exit {
        Exit::Tunnel => Box::pin(tcp::tunnel(proxy, &mut caller, &mut upstream)).await,
        Exit::Cut => Box::pin(cut(proxy, caller, &mut upstream)).await,
        Exit::Close => Box::pin(tcp::close_both(proxy, &mut caller, &mut upstream)).await,
        Exit::Reset(_) => {
            caller.reset_on_close();
            upstream.reset_on_close();
        }
    }
}

/// Leaves the session as if it had passed this startup message on itself.
fn resume_login<D: Dialect>(session: &mut Session<'_, D>, startup: &[u8]) {
    if let Sent::Aside { expect: Some(expect), .. } = session.dialect.sent(startup, false) {
        session.pending.push_back(Pending::new(expect, None));
    }
}

fn count_failed_connection(proxy: &Proxy, cause: Failure) {
    if cause == Failure::Unreachable {
        proxy.count_upstream_refusal(cause);
    } else {
        proxy.count_refusal(cause);
    }
}

/// The answers that came before the cut still arrive.
async fn cut(proxy: &Proxy, mut caller: Box<Transport>, upstream: &mut Transport) {
    until(now() + proxy.max_latency(), poll_fn(|cx| caller.poll_flush(cx))).await;
    tcp::cut_caller_alone(proxy, caller, upstream).await;
}
