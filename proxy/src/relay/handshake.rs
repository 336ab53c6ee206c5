//! What the protocols that start TLS in the midst of their login have in common.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::measure::Failure;

use super::bytes::tunnel;
use super::capture_hooks::CaptureEvent;
use super::close::{close_lingering, reset_both};
use super::proxy::Proxy;
use crate::io::now;
use crate::transport::connection::Transport;

const LINGER: Duration = Duration::from_secs(1);

/// The connection is ready for a session. Any other bytes that were read are still in the two
/// connections' input.
#[derive(Default)]
pub(super) struct Negotiated {
    /// The client's login request, if it has already been sent to the upstream.
    pub login: Option<Vec<u8>>,
    /// The upstream's last response to that, if the client has had it.
    pub response: Option<Vec<u8>>,
}

/// Why a connection gets no decoded session, and what happens to it instead.
pub(super) enum NoSession {
    /// The rest passes as bytes, and is counted with this reason.
    PassThrough(&'static str),
    /// The upstream has refused the connection, and the rest of its error passes as bytes.
    RelayRefusal,
    /// The client gets this encoded error.
    Refuse(Vec<u8>),
    /// The upstream failed the connection in this way, or could not be reached.
    UpstreamFailed(Failure),
    Close,
}

/// Serves a connection that gets no session to its end. `why` is `None` if the proxy was interrupted.
pub(super) async fn end_without_session(
    proxy: &Proxy,
    why: Option<NoSession>,
    client: &mut Transport,
    upstream: &mut Transport,
) {
    match why {
        Some(NoSession::PassThrough(why)) => {
            proxy.meters.count_unfollowed(why);
            proxy.note_capture_event(CaptureEvent::TlsPassedThrough);
            tunnel(proxy, client, upstream).await;
        }
        Some(NoSession::RelayRefusal) => tunnel(proxy, client, upstream).await,
        Some(NoSession::Refuse(error)) => {
            client.write(&error);
            close_lingering(proxy, client, LINGER).await;
        }
        Some(NoSession::UpstreamFailed(cause)) => {
            proxy.meters.count_failed_dial(cause, now());
            client.reset_on_close();
        }
        Some(NoSession::Close) => close_lingering(proxy, client, LINGER).await,
        None => reset_both(client, upstream),
    }
}

/// Reads until `parse` has enough, and consumes nothing. `None` if the peer ends first.
pub(super) fn poll_parse<T>(
    cx: &mut Context<'_>,
    from: &mut Transport,
    parse: fn(&[u8]) -> Option<T>,
) -> Poll<Option<T>> {
    loop {
        if let Some(parsed) = parse(from.input()) {
            return Poll::Ready(Some(parsed));
        }
        if !matches!(ready!(from.poll_fill(cx)), Ok(1..)) {
            return Poll::Ready(None);
        }
    }
}
