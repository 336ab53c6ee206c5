//! The start of a PostgreSQL connection, which settles TLS with the client and with the upstream.
//!
//! `sslmode=prefer` and `sslmode=require` send the same bytes, so declining TLS would break the
//! second. With no TLS keys in the policy we therefore respond as the server does, and terminate
//! the client's TLS with a self-signed certificate, which neither mode checks.

mod login;
mod negotiation;
mod opening;

use std::time::Duration;

use negotiation::{Negotiated, Negotiation, NoSession, UpstreamTls};

use super::bytes::tunnel;
use super::capture_hooks::CaptureEvent;
use super::close::close_lingering;
use super::proxy::Proxy;
use crate::io::now;
use crate::transport::connection::Transport;
use crate::transport::tls::postgres::PostgresTls;

const LINGER: Duration = Duration::from_secs(1);

/// Returns `None` once a connection that gets no session is over. It may replace `upstream` with a
/// new connection.
pub(super) async fn negotiate(
    proxy: &Proxy,
    tls: &PostgresTls,
    client: &mut Transport,
    upstream: &mut Transport,
) -> Option<Negotiated> {
    let mut negotiation =
        Negotiation { proxy, tls, client, upstream, upstream_tls: UpstreamTls::NotRequested };
    match proxy.lifecycle.unless_interrupted(opening::handle_openings(&mut negotiation)).await {
        Ok(Ok(negotiated)) => return Some(negotiated),
        Ok(Err(NoSession::PassThrough(why))) => {
            proxy.meters.count_unfollowed(why);
            proxy.note_capture_event(CaptureEvent::TlsPassedThrough);
            tunnel(proxy, client, upstream).await;
        }
        Ok(Err(NoSession::RelayRefusal)) => tunnel(proxy, client, upstream).await,
        Ok(Err(NoSession::Refuse(error))) => {
            client.write(&error.to_bytes());
            close_lingering(proxy, client, LINGER).await;
        }
        Ok(Err(NoSession::UpstreamFailed(cause))) => {
            proxy.meters.count_failed_dial(cause, now());
            client.reset_on_close();
        }
        Ok(Err(NoSession::Close)) => close_lingering(proxy, client, LINGER).await,
        Err(_) => {
            client.reset_on_close();
            upstream.reset_on_close();
        }
    }
    None
}
