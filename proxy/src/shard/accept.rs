//! Accepts clients, and gives each connection a task that runs its protocol's relay.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::address::Endpoint;
use brownout_policy::measure::Failure;
use brownout_policy::policy_file::{Protocol, ProxyPolicy};

use super::command::ShardCommand;
use super::hosted::HostedProxy;
use super::nodes::{NODE_RETENTION, Node, NodeListener};
use crate::codec::cluster::{AddressMap, NodeAddresses};
use crate::codec::framed::Codec;
use crate::io::{AcceptedSocket, Listener, Socket, now, sleep_until, spawn, until, yield_now};
use crate::relay::bytes::serve_bytes;
use crate::relay::captured::{CapturedConnection, open_captured};
use crate::relay::close::close_lingering;
use crate::relay::framed::serve_framed;
use crate::relay::http::serve_http;
use crate::relay::proxy::Proxy;
use crate::transport::connection::Transport;
use crate::transport::error::describe_tls_error;

/// After an error such as a lack of descriptors, clients wait this long in the kernel's backlog.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const ACCEPTS_PER_TURN: u64 = 32;
/// How long a client gets to read the alert that explains a failed TLS handshake.
const LINGER_AFTER_TLS_ERROR: Duration = Duration::from_secs(1);

/// Counts as one of the proxy's `max_connections` until it is dropped.
struct ConnectionPermit {
    hosted: Rc<HostedProxy>,
    /// The hosted proxy, or the one that was made for a captured connection or for a node.
    proxy: Rc<Proxy>,
}

/// Gives one client the addresses by which it reaches the nodes of the cluster through this proxy.
struct ClientAddressMap {
    hosted: Rc<HostedProxy>,
    /// The node that the client is connected to, unless that is the upstream itself.
    node: Option<Arc<Node>>,
    advertised_host: String,
}

/// Runs until the proxy stops listening. `node` is set if this is the listener of a cluster's node.
pub(super) async fn accept_clients(
    first_version: Rc<HostedProxy>,
    mut listener: Listener,
    node: Option<Arc<Node>>,
) {
    let _registration = first_version.proxy.lifecycle.register_task().await;
    for attempt in 1.. {
        let accepting = poll_fn(|cx| {
            if !first_version.is_listening() {
                return Poll::Ready(None);
            }
            if first_version.proxy.must_await_expiry() {
                return Poll::Pending;
            }
            listener.poll_accept(cx).map(Some)
        });
        let accepted = match &node {
            None => accepting.await,
            Some(node) => match until(now() + NODE_RETENTION, accepting).await {
                Some(accepted) if node.belongs_to(first_version.newest().proxy.policy()) => {
                    accepted
                }
                None if !node.is_unused() => continue,
                _ => None,
            },
        };
        let hosted = first_version.newest();
        match accepted {
            Some(Ok((client, address))) if hosted.proxy.policy().allows(address.ip()) => {
                assign_to_shard(&hosted, client, node.clone())
            }
            Some(Ok((disallowed, _))) => Socket::from(disallowed).reset(),
            Some(Err(error)) => {
                hosted
                    .proxy
                    .meters
                    .report_problem(&format_args!("cannot accept a caller: {error}"));
                sleep_until(now() + PAUSE_AFTER_ERROR).await;
            }
            None => break,
        }
        if attempt % ACCEPTS_PER_TURN == 0 {
            yield_now().await;
        }
    }
    if let Some(node) = node {
        first_version.nodes.remove(&node);
    }
}

fn assign_to_shard(hosted: &Rc<HostedProxy>, client: AcceptedSocket, node: Option<Arc<Node>>) {
    let shard = hosted.balancer.assign(hosted.shard);
    if shard == hosted.shard {
        serve_client(hosted, client, node);
    } else if let Some(mailbox) = hosted.shards[shard].upgrade() {
        mailbox.send(ShardCommand::Adopt { balancer: hosted.balancer.clone(), client, node });
    } else {
        // The data plane is shutting down.
        hosted.balancer.unassign(shard);
        Socket::from(client).reset();
    }
}

/// Starts the task for a client that has been assigned to this shard.
pub(super) fn serve_client(
    hosted: &Rc<HostedProxy>,
    client: AcceptedSocket,
    node: Option<Arc<Node>>,
) {
    let client = Socket::from(client);
    let Some(mut permit) = ConnectionPermit::acquire(hosted) else { return client.reset() };
    let proxy = &hosted.proxy;
    if let Some(node) = &node {
        node.note_use();
        let route =
            proxy.config.route.to_node(proxy.policy(), &node.endpoint, node.addresses.clone());
        permit.proxy = Rc::new(proxy.for_node(route));
    }
    let mut addresses = NodeAddresses::default();
    if proxy.policy().protocol.names_nodes() {
        let advertised_host = advertised_host(proxy.policy(), &client);
        addresses.0 =
            Some(Rc::new(ClientAddressMap { hosted: hosted.clone(), node, advertised_host }));
    }
    // The transport is boxed so that the task holds it only once, however it is passed along.
    spawn_relay_for_protocol(permit, Box::new(Transport::plain(client)), addresses);
}

fn advertised_host(policy: &ProxyPolicy, client: &Socket) -> String {
    let listen = Some(policy.listen).filter(|listen| !listen.ip().is_unspecified());
    let dialled = || listen.or_else(|| client.local_address()).unwrap_or(policy.listen);
    policy.advertise.clone().unwrap_or_else(|| dialled().ip().to_canonical().to_string())
}

impl AddressMap for ClientAddressMap {
    fn advertised(&self, host: &str, port: u16) -> Option<Endpoint> {
        let hosted = self.hosted.newest();
        let (proxy, policy) = (&hosted.proxy, hosted.proxy.policy());
        // After a reload, this connection may lead to a cluster that the proxy no longer stands for.
        if !hosted.is_listening() || policy.upstream != self.hosted.proxy.policy().upstream {
            return None;
        }
        let own = self.node.as_ref().map_or(&policy.upstream, |node| &node.endpoint);
        let host = match host {
            "" => own.host.clone(),
            // Redis says this of a node whose name it does not know.
            "?" => return None,
            _ => host.to_ascii_lowercase(),
        };
        let endpoint = Endpoint { host, port };
        let listening_port = match endpoint == policy.upstream {
            true => Ok(NodeListener::Known(hosted.balancer.address.port())),
            false => hosted.nodes.listener_for(hosted.id(), policy, endpoint),
        };
        let port = match listening_port {
            Ok(NodeListener::Unchanged) => return None,
            Ok(NodeListener::Known(port)) => port,
            Ok(NodeListener::New(node, listener)) => {
                let port = node.listen.port();
                spawn(accept_clients(hosted.clone(), Listener::new(listener), Some(node)));
                port
            }
            Err(error) => {
                proxy.meters.report_problem(&format_args!(
                    "callers go around the proxy to one of the cluster's nodes, because {error}"
                ));
                return None;
            }
        };
        Some(Endpoint { host: self.advertised_host.clone(), port })
    }
}

/// Starts a task that learns a captured connection's protocol, and then starts that protocol's relay.
pub(super) fn serve_captured(hosted: &Rc<HostedProxy>, connection: CapturedConnection) {
    hosted.balancer.assign(hosted.shard);
    let Some(mut permit) = ConnectionPermit::acquire(hosted) else {
        return Socket::from(connection.client).reset();
    };
    spawn(async move {
        let hosted = permit.hosted.clone();
        let _registration = hosted.proxy.lifecycle.register_task().await;
        let opened = open_captured(&hosted.proxy, &hosted.captured_tls, connection).await;
        if let Some((proxy, client)) = opened {
            permit.proxy = Rc::new(proxy);
            spawn_relay_for_protocol(permit, client, NodeAddresses::default());
        }
    });
}

macro_rules! define_spawn_relay_for_protocol {
    ($($variant:ident in $module:ident => $properties:expr,)*) => {
        /// A task is as large as the relay that it runs, so each protocol has a task type of its own.
        fn spawn_relay_for_protocol(
            permit: ConnectionPermit,
            client: Box<Transport>,
            addresses: NodeAddresses,
        ) {
            match permit.proxy.policy().protocol {
                Protocol::Http | Protocol::Http2 | Protocol::Grpc => {
                    spawn_relay(permit, client, serve_http)
                }
                Protocol::Tcp => {
                    spawn_relay(permit, client, async |proxy, client| serve_bytes(proxy, client).await)
                }
                $(Protocol::$variant => {
                    spawn_framed_relay::<crate::codec::$module::$variant>(permit, client, addresses)
                })*
            }
        }
    };
}

brownout_policy::with_command_protocols!(define_spawn_relay_for_protocol);

fn spawn_framed_relay<C: Codec + 'static>(
    permit: ConnectionPermit,
    client: Box<Transport>,
    addresses: NodeAddresses,
) {
    spawn_relay(permit, client, async |proxy, client| {
        serve_framed::<C>(proxy, client, addresses).await
    });
}

fn spawn_relay(
    permit: ConnectionPermit,
    mut client: Box<Transport>,
    relay: impl AsyncFnOnce(&Rc<Proxy>, Box<Transport>) + 'static,
) {
    spawn(async move {
        // The whole permit moves into the task, and not only the field that is used.
        let permit = permit;
        let proxy = &permit.proxy;
        let _registration = proxy.lifecycle.register_task().await;
        // PostgreSQL and MySQL negotiate TLS within their own protocols.
        let starts_with_tls =
            proxy.config.acceptor.is_some() && proxy.upstream.route().negotiated_tls().is_none();
        if !starts_with_tls || Box::pin(accept_tls(proxy, &mut client)).await {
            relay(proxy, client).await;
        }
    });
}

/// Returns whether the handshake succeeded.
async fn accept_tls(proxy: &Proxy, client: &mut Transport) -> bool {
    let Some(acceptor) = &proxy.config.acceptor else { return true };
    let deadline = now() + proxy.policy().limits.head_timeout;
    let handshake = until(deadline, client.start_tls(acceptor.session()));
    match proxy.lifecycle.unless_interrupted(handshake).await {
        Ok(Some(Ok(()))) => return true,
        Ok(Some(Err(error))) => {
            if let Some(what_it_did) = describe_tls_error(&error) {
                proxy.meters.report_problem(&format_args!("a caller {what_it_did}"));
            }
            close_lingering(proxy, client, LINGER_AFTER_TLS_ERROR).await;
        }
        Ok(None) | Err(_) => client.reset_on_close(),
    }
    false
}

impl ConnectionPermit {
    /// `None` if the connection has to be reset, which this counts.
    fn acquire(hosted: &Rc<HostedProxy>) -> Option<Self> {
        let proxy = &hosted.proxy;
        let is_over_limit =
            hosted.balancer.open_connection() >= proxy.policy().limits.max_connections;
        let permit = Self { hosted: hosted.clone(), proxy: proxy.clone() };
        if is_over_limit {
            proxy.meters.report_problem(&"max_connections is reached, so callers are being reset");
        }
        if let Some(cause) =
            proxy.lifecycle.interruption().or(is_over_limit.then_some(Failure::Brownout))
        {
            proxy.meters.count_refusal(cause, now());
            return None;
        }
        Some(permit)
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.hosted.balancer.close_connection(self.hosted.shard);
        if self.proxy.lifecycle.interruption() == Some(Failure::Fault) {
            self.proxy.faults.record_connection_cut();
        }
    }
}
