//! Proxying a database command by command. A [`Dialect`] finds where messages end and which
//! answer is whose; everything else is the same for all of them.

mod answers;
mod dialect;
#[cfg(feature = "harness")]
pub mod harness;
mod lane;
mod postgres;
mod redis;
mod requests;
mod session;

use std::future::poll_fn;

use brownout_policy::measure::Failure;
use dialect::Dialect;
pub(crate) use postgres::Postgres;
pub(crate) use redis::Redis;
use session::{Exit, Session};

use crate::io::{now, until};
use crate::shard::Proxy;
use crate::tcp;
use crate::transport::Transport;

/// One connection, to its close.
pub(crate) async fn serve<D: Dialect>(proxy: &Proxy, mut caller: Box<Transport>) {
    let mut upstream = match Box::pin(tcp::connect(proxy)).await {
        Ok(upstream) => upstream,
        Err(cause) => {
            let count = if cause == Failure::Unreachable {
                Proxy::count_upstream_refusal
            } else {
                Proxy::count_refusal
            };
            count(proxy, cause);
            return caller.reset_on_close();
        }
    };
    let mut session = Session::<D>::new(proxy);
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

/// The answers that came before the cut still arrive.
async fn cut(proxy: &Proxy, mut caller: Box<Transport>, upstream: &mut Transport) {
    until(now() + proxy.max_latency(), poll_fn(|cx| caller.poll_flush(cx))).await;
    tcp::cut_caller_alone(proxy, caller, upstream).await;
}
