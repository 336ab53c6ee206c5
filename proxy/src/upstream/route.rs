//! How to reach one server.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::{Protocol, ProxyPolicy, ProxyProtocol, UpstreamPolicy};
use brownout_policy::tls::ClientTls;

use super::addresses::{ResolvedAddresses, Resolver};
use crate::codec::http::error::HeadError;
use crate::codec::http::message::Request;
use crate::codec::http2::fields::HeaderBlock;
use crate::codec::http2::head::RequestHead;
use crate::codec::proxy_protocol::encode_header;
use crate::transport::tls::TlsConnector;
use crate::transport::tls::negotiated::NegotiatedTls;

/// A server's addresses, protocol and TLS settings. Every thread that connects to it has a clone.
#[derive(Clone)]
pub struct Route {
    pub(super) addresses: ResolvedAddresses,
    /// It is set if TLS starts with a connection's first byte.
    pub(super) tls: Option<TlsConnector>,
    negotiated_tls: Option<Arc<NegotiatedTls>>,
    pub(crate) protocol: Protocol,
    pub(super) endpoint: Endpoint,
    /// The value for `Host`.
    pub(super) host: String,
    pub(super) connect_timeout: Duration,
    pub(super) max_head_bytes: usize,
    pub(super) refuses_link_local: bool,
    rewrites_host: bool,
    /// The PROXY header that starts each connection.
    pub(super) proxy_header: Option<Arc<[u8]>>,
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
        let (mut connector, mut negotiated_tls) = (None, None);
        if protocol.negotiates_tls() {
            negotiated_tls =
                Some(NegotiatedTls::new(tls, endpoint, protocol).map_err(io::Error::other)?);
        } else if let Some(tls) = tls {
            connector = Some(TlsConnector::new(tls, endpoint, protocol).map_err(io::Error::other)?);
        }
        Ok(Self {
            tls: connector,
            negotiated_tls: negotiated_tls.map(Arc::new),
            addresses: ResolvedAddresses::start_resolving(endpoint, resolver)?,
            protocol,
            host: endpoint.host_header(tls.is_some()),
            connect_timeout,
            max_head_bytes,
            refuses_link_local: false,
            endpoint: endpoint.clone(),
            rewrites_host: false,
            proxy_header: None,
        })
    }

    /// Each connection starts with a PROXY header, which says that it is our own.
    pub fn with_proxy_header(self, version: Option<ProxyProtocol>) -> Self {
        Self { proxy_header: version.map(|version| encode_header(version, None).into()), ..self }
    }

    /// The route to one entry in the list of a proxy's upstream.
    pub(super) fn for_proxy(
        policy: &ProxyPolicy,
        upstream: &UpstreamPolicy,
        endpoint: &Endpoint,
        resolver: &Resolver,
    ) -> io::Result<Self> {
        let limits = (policy.limits.connect_timeout, policy.limits.max_head_bytes);
        let route =
            Self::new(endpoint, upstream.protocol, upstream.tls.as_ref(), resolver, limits)?;
        let route = route.with_proxy_header(upstream.send_proxy_protocol);
        Ok(Self {
            refuses_link_local: policy.refuses_link_local,
            rewrites_host: upstream.rewrite_host,
            ..route
        })
    }

    /// This route, to another node of the same cluster. The server chose that address, and not the
    /// policy, so a link-local one is refused.
    pub(crate) fn to_node(
        &self,
        policy: &ProxyPolicy,
        node: &Endpoint,
        addresses: ResolvedAddresses,
    ) -> Self {
        let has_fixed_name =
            policy.upstream.tls.as_ref().is_some_and(|tls| tls.server_name.is_some());
        let tls = self
            .tls
            .as_ref()
            .map(|tls| if has_fixed_name { tls.clone() } else { tls.for_host(&node.host) });
        Self { addresses, tls, endpoint: node.clone(), refuses_link_local: true, ..self.clone() }
    }

    /// The route of one captured connection.
    pub(crate) fn for_connection(
        policy: &ProxyPolicy,
        destination: SocketAddr,
        tls: Option<TlsConnector>,
        negotiated_tls: Option<Arc<NegotiatedTls>>,
    ) -> Self {
        Self {
            addresses: ResolvedAddresses::fixed(destination),
            host: Endpoint::from(destination).host_header(tls.is_some()),
            endpoint: destination.into(),
            rewrites_host: false,
            proxy_header: None,
            tls,
            negotiated_tls,
            protocol: policy.protocol,
            connect_timeout: policy.limits.connect_timeout,
            max_head_bytes: policy.limits.max_head_bytes,
            refuses_link_local: false,
        }
    }

    /// `None` unless TLS starts with a request inside the protocol.
    pub(crate) fn negotiated_tls(&self) -> Option<&NegotiatedTls> {
        self.negotiated_tls.as_deref()
    }

    /// The head to send in place of a relayed one. `None` if that suits the server as it is.
    #[inline]
    pub(crate) fn readdress(&self, head: &RequestHead<'_>) -> Option<HeaderBlock> {
        let rewrite_host = self.rewrites_host;
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let is_suitable =
            head.scheme == scheme.as_bytes() && head.authority.is_some() && !rewrite_host;
        (!is_suitable).then(|| head.readdressed(scheme, &self.host, rewrite_host))
    }

    /// Translates a request to the server's version of HTTP.
    #[inline]
    pub(crate) fn adapt(&self, request: &mut Request) -> Result<(), HeadError> {
        request.adapt(self.protocol.is_http_2(), self.tls.is_some(), &self.host, self.rewrites_host)
    }
}
