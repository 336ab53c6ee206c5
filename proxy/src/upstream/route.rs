//! How to reach one server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::{Protocol, ProxyPolicy};
use brownout_policy::tls::ClientTls;

use super::addresses::{ResolvedAddresses, Resolver};
use crate::codec::http::error::HeadError;
use crate::codec::http::message::Request;
use crate::transport::tls::TlsConnector;
use crate::transport::tls::postgres::PostgresTls;

/// A server's addresses, protocol and TLS settings. Every thread that connects to it has a clone.
#[derive(Clone)]
pub struct Route {
    pub(super) addresses: ResolvedAddresses,
    /// It is set if TLS starts with a connection's first byte.
    pub(super) tls: Option<TlsConnector>,
    postgres_tls: Option<Arc<PostgresTls>>,
    pub(super) protocol: Protocol,
    /// The value for `Host`.
    pub(super) host: String,
    pub(super) connect_timeout: Duration,
    pub(super) max_head_bytes: usize,
    pub(super) refuses_link_local: bool,
}

impl Route {
    /// Reads the TLS files, and starts resolving the name.
    pub fn new(
        endpoint: &Endpoint,
        protocol: Protocol,
        tls: Option<&ClientTls>,
        resolver: &Resolver,
        (connect_timeout, max_head_bytes): (Duration, usize),
    ) -> io::Result<Self> {
        let (mut connector, mut postgres_tls) = (None, None);
        if protocol == Protocol::Postgres {
            postgres_tls = Some(PostgresTls::new(tls, endpoint).map_err(io::Error::other)?);
        } else if let Some(tls) = tls {
            connector = Some(TlsConnector::new(tls, endpoint, protocol).map_err(io::Error::other)?);
        }
        Ok(Self {
            tls: connector,
            postgres_tls: postgres_tls.map(Arc::new),
            addresses: ResolvedAddresses::start_resolving(endpoint, resolver)?,
            protocol,
            host: endpoint.host_header(tls.is_some()),
            connect_timeout,
            max_head_bytes,
            refuses_link_local: false,
        })
    }

    /// The route to a proxy's upstream.
    pub(crate) fn for_proxy(policy: &ProxyPolicy, resolver: &Resolver) -> io::Result<Self> {
        let limits = (policy.limits.connect_timeout, policy.limits.max_head_bytes);
        let tls = policy.upstream_tls.as_ref();
        let route = Self::new(&policy.upstream, policy.protocol, tls, resolver, limits)?;
        Ok(Self { refuses_link_local: policy.refuses_link_local, ..route })
    }

    /// The route of one captured connection, whose policy names an address.
    pub(crate) fn for_connection(
        policy: &ProxyPolicy,
        tls: Option<TlsConnector>,
        postgres_tls: Option<Arc<PostgresTls>>,
    ) -> Self {
        Self {
            addresses: ResolvedAddresses::fixed(policy.upstream.literal()),
            host: policy.upstream.host_header(tls.is_some()),
            tls,
            postgres_tls,
            protocol: policy.protocol,
            connect_timeout: policy.limits.connect_timeout,
            max_head_bytes: policy.limits.max_head_bytes,
            refuses_link_local: false,
        }
    }

    /// `None` unless the server speaks PostgreSQL.
    pub(crate) fn postgres_tls(&self) -> Option<&PostgresTls> {
        self.postgres_tls.as_deref()
    }

    /// Translates a request to the server's version of HTTP.
    #[inline]
    pub(crate) fn adapt(&self, request: &mut Request, rewrite_host: bool) -> Result<(), HeadError> {
        request.adapt(self.protocol.is_http_2(), self.tls.is_some(), &self.host, rewrite_host)
    }
}
