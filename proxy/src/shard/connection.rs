//! Gives each connection a task that runs its protocol's relay.

use std::rc::Rc;

use brownout_policy::measure::Failure;
use brownout_policy::policy_file::Protocol;

use super::hosted::HostedProxy;
use crate::codec::cluster::NodeAddresses;
use crate::codec::framed::Codec;
use crate::io::{Socket, now, spawn};
use crate::relay::bytes::serve_bytes;
use crate::relay::captured::{CapturedConnection, open_captured};

use crate::relay::framed::serve_framed;
use crate::relay::http::serve_http;
use crate::relay::opening::open_connection;
use crate::relay::proxy::Proxy;
use crate::transport::connection::Transport;

/// Counts as one of the proxy's `max_connections` until it is dropped.
pub(super) struct ConnectionPermit {
    hosted: Rc<HostedProxy>,
    /// The hosted proxy, or the one that was made for a captured connection or for a node.
    pub proxy: Rc<Proxy>,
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
        pub(super) fn spawn_relay_for_protocol(
            permit: ConnectionPermit,
            client: Box<Transport>,
            addresses: NodeAddresses,
        ) {
            match permit.proxy.policy().protocol {
                Protocol::Http | Protocol::Http2 | Protocol::Grpc => {
                    spawn_relay(permit, client, serve_http)
                }
                Protocol::Tcp => spawn_relay(permit, client, serve_bytes),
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
        let starts_plainly =
            proxy.config.acceptor.is_none() && !proxy.policy().accept_proxy_protocol;
        if starts_plainly || Box::pin(open_connection(proxy, &mut client)).await {
            relay(proxy, client).await;
        }
    });
}

impl ConnectionPermit {
    /// `None` if the connection has to be reset, which this counts.
    pub fn acquire(hosted: &Rc<HostedProxy>) -> Option<Self> {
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
