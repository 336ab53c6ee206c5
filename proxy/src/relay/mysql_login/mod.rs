//! The login of a MySQL connection, which settles the capabilities and TLS on both sides.
//!
//! With no TLS keys in the policy, the client is offered TLS exactly if the server offers it, and
//! both connections have it or neither. The client is then shown a self-signed certificate, which
//! the default modes do not check.

mod peers;
mod tls;

use brownout_policy::measure::Failure;
use peers::{NOT_MYSQL, Peers, Received};
use tls::LoginTls;

use super::handshake::{Negotiated, NoSession};
use super::proxy::Proxy;
use crate::codec::mysql::login::{Greeting, LoginRequest};
use crate::codec::mysql::packet::{ERROR, OK, encode_packet};
use crate::io::now;
use crate::transport::connection::Transport;
use crate::transport::tls::mysql_password::{PasswordKey, encrypt};
use crate::transport::tls::negotiated::NegotiatedTls;

/// The server wants another method, and gives its name and a new scramble.
const SWITCH_METHOD: u8 = 0xfe;
const MORE_DATA: u8 = 1;
/// `caching_sha2_password` has not cached this user, and wants the password itself.
const SEND_PASSWORD: &[u8] = &[MORE_DATA, 4];
const REQUEST_PUBLIC_KEY: &[u8] = &[2];
const SCRAMBLE_BYTES: usize = 20;

pub(super) async fn log_in(
    proxy: &Proxy,
    tls: &NegotiatedTls,
    client: &mut Transport,
    upstream: &mut Transport,
) -> Result<Negotiated, NoSession> {
    let (mut peers, login_tls) = (Peers::new(client, upstream), LoginTls { proxy, tls });
    let (greeting, has_upstream_tls) = relay_greeting(&mut peers, &login_tls).await?;
    let request = read_login_request(&mut peers, &login_tls, has_upstream_tls).await?;
    peers.upstream.send(&request.payload(peers.upstream.transport.is_tls()));

    let response =
        relay_password(&mut peers, greeting.scramble(), tls.password_key.as_ref()).await?;
    if response.first() == Some(&ERROR) {
        proxy.meters.count_upstream_refusal(Failure::Status, now());
        return Err(NoSession::RelayRefusal);
    }
    if request.is_unfollowed() {
        return Err(NoSession::PassThrough(
            "it is compressed, or leaves out the columns of its results",
        ));
    }
    let login = encode_packet(1, &request.agreed_payload(&greeting));
    Ok(Negotiated { login: Some(login), response: Some(encode_packet(2, &response)) })
}

/// Returns the greeting as the client gets it, and whether the server has TLS.
async fn relay_greeting(
    peers: &mut Peers<'_>,
    tls: &LoginTls<'_>,
) -> Result<(Greeting, bool), NoSession> {
    let packet = peers.peek_greeting().await?;
    if packet.is_error() {
        tls.proxy.meters.count_upstream_refusal(Failure::Status, now());
        return Err(NoSession::RelayRefusal);
    }
    let mut greeting = Greeting::parse(&packet).ok_or(NOT_MYSQL)?;
    peers.upstream.take(packet);
    let (policy, has_upstream_tls) = (tls.proxy.policy(), greeting.offers_tls());
    if policy.upstream.tls.is_some() && !has_upstream_tls {
        let why = tls.report_upstream("has TLS turned off, and `upstream_tls` asks for it");
        return Err(peers.client.refusal(&why));
    }
    greeting.restrict(has_upstream_tls || policy.tls.is_some());
    peers.client.send(greeting.payload());
    Ok((greeting, has_upstream_tls))
}

/// Starts TLS wherever it is wanted, and returns the request that has the user's name.
async fn read_login_request(
    peers: &mut Peers<'_>,
    tls: &LoginTls<'_>,
    has_upstream_tls: bool,
) -> Result<LoginRequest, NoSession> {
    let packet = peers.peek_client().await?;
    let mut request = LoginRequest::parse(&packet.payload).ok_or(NOT_MYSQL)?;
    let wants_tls = request.is_tls_request();
    if let Some(why) = tls.why_passed_through().filter(|_| wants_tls) {
        return Err(NoSession::PassThrough(why));
    }
    peers.client.take(packet);
    let policy = tls.proxy.policy();
    if !wants_tls && policy.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()) {
        return Err(peers
            .client
            .refusal("the proxy's `client_ca` asks for TLS with a certificate"));
    }
    let mut secured = Ok(());
    if has_upstream_tls && (wants_tls || policy.upstream.tls.is_some()) {
        secured = tls.secure_upstream(peers, &request).await;
    }
    if wants_tls {
        request = tls.accept_client(peers, secured.is_ok()).await?;
    }
    secured.map_err(|why| peers.client.refusal(&why))?;
    Ok(request)
}

/// Relays the rest of the login. Returns the server's OK or ERR, which the client has been sent.
async fn relay_password(
    peers: &mut Peers<'_>,
    mut scramble: Vec<u8>,
    key: Option<&PasswordKey>,
) -> Result<Vec<u8>, NoSession> {
    let has_tls = [&peers.client, &peers.upstream].map(|peer| peer.transport.is_tls());
    // A password that came inside TLS waits here for the server's public key.
    let mut password: Option<Vec<u8>> = None;
    loop {
        let payload = match peers.peek().await? {
            Received::FromUpstream(packet) => peers.upstream.take(packet),
            Received::FromClient(packet) => {
                let payload = peers.client.take(packet);
                peers.upstream.send(&payload);
                continue;
            }
        };
        if let (Some(password), [MORE_DATA, public_key @ ..]) = (password.take(), &payload[..]) {
            let encrypted = encrypt(&password, &scramble, public_key);
            peers.upstream.send(
                &encrypted.ok_or_else(|| {
                    peers.client.refusal("the server's public key cannot be used")
                })?,
            );
            continue;
        }
        peers.client.send(&payload);
        match (&payload[..], has_tls, key) {
            ([OK | ERROR, ..], ..) => return Ok(payload),
            ([SWITCH_METHOD, method @ ..], ..) => {
                let data = method.splitn(2, |byte| *byte == 0).nth(1).unwrap_or_default();
                scramble = data.iter().copied().take(SCRAMBLE_BYTES).collect();
            }
            (SEND_PASSWORD, [true, false], _) => {
                password = Some(peers.read_client().await?);
                peers.upstream.send(REQUEST_PUBLIC_KEY);
            }
            (SEND_PASSWORD, [false, true], Some(key)) => {
                let password = read_encrypted_password(peers, key, &scramble).await?;
                peers.upstream.send(&password);
            }
            _ => {}
        }
    }
}

async fn read_encrypted_password(
    peers: &mut Peers<'_>,
    key: &PasswordKey,
    scramble: &[u8],
) -> Result<Vec<u8>, NoSession> {
    let mut payload = peers.read_client().await?;
    if payload == REQUEST_PUBLIC_KEY {
        peers.client.send(&[&[MORE_DATA], &key.public_pem[..]].concat());
        payload = peers.read_client().await?;
    }
    let why =
        "the client has its own copy of the server's public key, so it has to connect with TLS";
    key.decrypt(&payload, scramble).ok_or_else(|| peers.client.refusal(why))
}
