//! What comes before a client's own protocol: a PROXY header, and a TLS handshake.

use std::time::Duration;

use brownout_policy::measure::Failure;

use super::close::close_lingering;
use super::proxy::Proxy;
use crate::io::{now, until};
use crate::transport::connection::Transport;
use crate::transport::error::describe_tls_error;
use crate::transport::tls::TlsAcceptor;

/// How long a client gets to read the alert that explains a failed TLS handshake.
const LINGER_AFTER_TLS_ERROR: Duration = Duration::from_secs(1);

/// Returns whether the connection goes on.
pub(crate) async fn open_connection(proxy: &Proxy, client: &mut Transport) -> bool {
    if proxy.policy().accept_proxy_protocol && !read_proxy_header(proxy, client).await {
        return false;
    }
    // PostgreSQL and MySQL negotiate TLS within their own protocols.
    match proxy.config.acceptor.as_ref().filter(|_| !proxy.policy().protocol.negotiates_tls()) {
        Some(acceptor) => accept_tls(proxy, acceptor, client).await,
        None => true,
    }
}

async fn read_proxy_header(proxy: &Proxy, client: &mut Transport) -> bool {
    let header = until(now() + proxy.policy().limits.head_timeout, client.read_proxy_header());
    if proxy.lifecycle.unless_interrupted(header).await == Ok(Some(true)) {
        return true;
    }
    if !client.input().is_empty() {
        proxy.meters.report_problem(
            &"a caller sent no valid PROXY header, which `accept_proxy_protocol` requires",
        );
    }
    client.reset_on_close();
    false
}

async fn accept_tls(proxy: &Proxy, acceptor: &TlsAcceptor, client: &mut Transport) -> bool {
    let faulted = draw_bad_certificate(proxy, acceptor, client);
    let deadline = now() + proxy.policy().limits.head_timeout;
    let handshake = until(deadline, client.start_tls(faulted.unwrap_or(acceptor).session()));
    match proxy.lifecycle.unless_interrupted(handshake).await {
        Ok(Some(Ok(()))) => return true,
        Ok(Some(Err(error))) => {
            if faulted.is_some() {
                proxy.meters.count_refusal(Failure::Fault, now());
            } else if let Some(what_it_did) = describe_tls_error(&error) {
                proxy.meters.report_problem(&format_args!("a caller {what_it_did}"));
            }
            close_lingering(proxy, client, LINGER_AFTER_TLS_ERROR).await;
        }
        Ok(None) | Err(_) => client.reset_on_close(),
    }
    false
}

fn draw_bad_certificate<'a>(
    proxy: &'a Proxy,
    real: &TlsAcceptor,
    client: &Transport,
) -> Option<&'a TlsAcceptor> {
    if proxy.faults.is_empty() {
        return None;
    }
    let problem = proxy.faults.draw_for_handshake(client.client_ip(), now())?;
    let certificates = &proxy.config.bad_certificates;
    if !certificates.can_show_only(problem) {
        proxy.meters.report_problem(
            &"the bad certificate is also untrusted; give `tls.issuer` a CA that callers trust",
        );
    }
    certificates.acceptor(real, problem)
}
