//! The start of a PostgreSQL connection, which settles TLS with the client and with the upstream.
//!
//! `sslmode=prefer` and `sslmode=require` send the same bytes, so declining TLS would break the
//! second. With no TLS keys in the policy we therefore respond as the server does, and terminate
//! the client's TLS with a self-signed certificate, which neither mode checks.

mod login;
mod negotiation;
mod opening;

use negotiation::{Negotiation, UpstreamTls};

use super::handshake::{Negotiated, NoSession};
use super::proxy::Proxy;
use crate::transport::connection::Transport;
use crate::transport::tls::negotiated::NegotiatedTls;
use crate::upstream::lease::ReplicaLease;

/// It may replace `upstream` with a new connection.
pub(super) async fn negotiate(
    proxy: &Proxy,
    replica: &ReplicaLease,
    tls: &NegotiatedTls,
    client: &mut Transport,
    upstream: &mut Transport,
) -> Result<Negotiated, NoSession> {
    let mut negotiation = Negotiation {
        proxy,
        replica,
        tls,
        client,
        upstream,
        upstream_tls: UpstreamTls::NotRequested,
    };
    opening::handle_openings(&mut negotiation).await
}
