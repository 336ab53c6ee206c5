//! Accepts clients on a proxy's own listener, and on those that it opens for a cluster's nodes.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::ProxyPolicy;

use super::command::ShardCommand;
use super::connection::{ConnectionPermit, spawn_relay_for_protocol};
use super::gate::FaultedListener;
use super::hosted::HostedProxy;
use super::nodes::{NODE_RETENTION, Node, NodeListener};
use crate::codec::cluster::{AddressMap, NodeAddresses};
use crate::io::{
    AcceptedSocket, BoundListener, GatedListener, SharedWatcher, Socket, now, sleep_until, spawn,
    until, yield_now,
};
use crate::transport::connection::Transport;

/// After an error such as a lack of descriptors, clients wait this long in the kernel's backlog.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const ACCEPTS_PER_TURN: u64 = 32;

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
    listener: BoundListener,
    node: Option<Arc<Node>>,
) {
    let watcher = if node.is_none() {
        first_version.balancer.syn_watcher.clone()
    } else {
        SharedWatcher::default()
    };
    let mut listener = FaultedListener::new(GatedListener::new(listener, watcher));
    let _registration = first_version.proxy.lifecycle.register_task().await;
    for attempt in 1.. {
        let accepting = poll_fn(|cx| {
            if !first_version.is_listening() {
                return Poll::Ready(None);
            }
            if first_version.proxy.must_await_expiry() {
                return Poll::Pending;
            }
            listener.poll_accept(cx, &first_version.newest().proxy).map(Some)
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
        let route = proxy.config.routing.first_own().to_node(
            proxy.policy(),
            &node.endpoint,
            node.addresses.clone(),
        );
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
        if !hosted.is_listening()
            || policy.upstream.endpoints != self.hosted.proxy.policy().upstream.endpoints
        {
            return None;
        }
        // The proxy's own listener stands for a node only if it leads to no other.
        let only_seed = policy.upstream.endpoints.first().filter(|_| proxy.router.is_single());
        let own =
            self.node.as_ref().map(|node| &node.endpoint).or(policy.upstream.endpoints.first());
        let host = match host {
            "" => own?.host.clone(),
            // Redis says this of a node whose name it does not know.
            "?" => return None,
            _ => host.to_ascii_lowercase(),
        };
        let endpoint = Endpoint { host, port };
        let listening_port = match Some(&endpoint) == only_seed {
            true => Ok(NodeListener::Known(hosted.balancer.address.port())),
            false => hosted.nodes.listener_for(hosted.id(), policy, endpoint),
        };
        let port = match listening_port {
            Ok(NodeListener::Unchanged) => return None,
            Ok(NodeListener::Known(port)) => port,
            Ok(NodeListener::New(node, listener)) => {
                let port = node.listen.port();
                spawn(accept_clients(hosted.clone(), listener, Some(node)));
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
