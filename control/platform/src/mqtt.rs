//! The background task that publishes every account's events to the operator's MQTT broker, in
//! order and at QoS 1.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, TryStreamExt};
use rumqttc::{Codec, Connect, ConnectReturnCode, Packet, Publish, QoS};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::codec::Framed;

use crate::log::Log;
use crate::replica::Leadership;
use crate::settings::Mqtt;
use crate::store::Store;
use crate::{accounts, events, secret};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const EVENTS_PER_BATCH: i64 = 50;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const BATCH_TIMEOUT: Duration = Duration::from_secs(30);
const KEEP_ALIVE_SECONDS: u16 = 60;
const MAX_PACKET_BYTES: usize = 10 << 10;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A TCP stream, with or without TLS.
trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

type BrokerConnection = Framed<Box<dyn Transport>, Codec>;

pub(crate) async fn run(store: Store, settings: Mqtt, leadership: Leadership, log: Log) {
    let mut delay = POLL_INTERVAL;
    loop {
        sleep(delay).await;
        if !leadership.leads() {
            continue;
        }
        let Err(error) = publish_pending(&store, &settings).await else {
            delay = POLL_INTERVAL;
            continue;
        };
        let is_first_failure = delay == POLL_INTERVAL;
        if is_first_failure {
            let broker = &settings.broker;
            log(format!("warning: events wait for the MQTT broker at {broker}: {error}"));
        }
        delay = (delay * 2).min(MAX_RETRY_DELAY);
    }
}

/// Publishes one batch for each account that has unpublished events.
async fn publish_pending(store: &Store, settings: &Mqtt) -> Result<()> {
    let mut reader = store.reader();
    for pending in accounts::with_unpublished_events(&mut reader).await? {
        let account = &pending.account;
        let batch =
            events::list_after(&mut reader, account, pending.last_published, EVENTS_PER_BATCH)
                .await?;
        // The batch is empty if retention deleted the events before they could be published.
        let published_up_to = batch.last().map_or(pending.last_recorded, |event| event.id);
        let mut messages = Vec::new();
        for event in batch {
            let topic = format!("{}/{account}/{}", settings.topic_prefix, event.event);
            messages.push(Publish::new(topic, QoS::AtLeastOnce, event.json));
        }
        if !messages.is_empty() {
            timeout(BATCH_TIMEOUT, send_batch(settings, messages)).await??;
        }
        let mut tx = store.begin().await?;
        accounts::mark_events_published(&mut tx, account, published_up_to).await?;
        tx.commit().await?;
    }
    Ok(())
}

/// Returns once the broker has acknowledged every message. Events are rare, so each batch has a
/// connection of its own.
async fn send_batch(settings: &Mqtt, messages: Vec<Publish>) -> Result<()> {
    let mut connection =
        timeout(CONNECT_TIMEOUT, connect(settings)).await.map_err(|_| "Network timeout")??;
    let mut unacknowledged = Vec::new();
    for (packet_id, message) in (1..).zip(messages) {
        unacknowledged.push(packet_id);
        connection.feed(Packet::Publish(Publish { pkid: packet_id, ..message })).await?;
    }
    connection.flush().await?;
    while !unacknowledged.is_empty() {
        if let Packet::PubAck(ack) = receive(&mut connection).await? {
            unacknowledged.retain(|packet_id| *packet_id != ack.pkid);
        }
    }
    let _ = connection.send(Packet::Disconnect).await;
    Ok(())
}

async fn connect(settings: &Mqtt) -> Result<BrokerConnection> {
    let mut request = Connect::new(secret::new_id("bo")?);
    request.keep_alive = KEEP_ALIVE_SECONDS;
    if let Some((user, password_file)) = &settings.login {
        let bytes = read_file(password_file)?;
        let (password, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(format!("cannot read {}: it is not UTF-8", password_file.display()).into());
        }
        request.set_login(user, password.trim());
    }
    let codec = Codec { max_incoming_size: MAX_PACKET_BYTES, max_outgoing_size: MAX_PACKET_BYTES };
    let mut connection = Framed::new(open_transport(settings).await?, codec);
    connection.send(Packet::Connect(request)).await?;
    match receive(&mut connection).await? {
        Packet::ConnAck(ack) if ack.code == ConnectReturnCode::Success => Ok(connection),
        Packet::ConnAck(ack) => {
            Err(format!("Connection refused, return code: `{:?}`", ack.code).into())
        }
        packet => Err(format!("Expected ConnAck packet, received: {packet:?}").into()),
    }
}

async fn open_transport(settings: &Mqtt) -> Result<Box<dyn Transport>> {
    let tls = settings.ca.as_deref().map(tls_connector).transpose()?;
    let host = settings.broker.host.trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, settings.broker.port)).await;
    let stream = stream.map_err(|error| format!("I/O: {error}"))?;
    let Some(tls) = tls else { return Ok(Box::new(stream)) };
    let stream = tls.connect(ServerName::try_from(host.to_owned())?, stream).await;
    Ok(Box::new(stream.map_err(|error| format!("TLS: I/O: {error}"))?))
}

fn tls_connector(ca_file: &Path) -> Result<TlsConnector> {
    let pem = read_file(ca_file)?;
    let mut roots = RootCertStore::empty();
    let certificates: std::result::Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&pem).collect();
    let unreadable = |error| format!("cannot read {}: {error}", ca_file.display());
    roots.add_parsable_certificates(certificates.map_err(unreadable)?);
    if roots.is_empty() {
        return Err("TLS: No valid CA certificate provided".into());
    }
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

async fn receive(connection: &mut BrokerConnection) -> Result<Packet> {
    Ok(connection.try_next().await?.ok_or("Connection closed by peer abruptly")?)
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    Ok(std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

#[cfg(test)]
mod tests {
    use rumqttc::{ConnAck, Login, PubAck};
    use tokio::net::TcpListener;

    use super::*;
    use crate::settings::Settings;

    /// Accepts one client. Returns its login, and the payloads that it published before it disconnected.
    async fn broker(
        listener: TcpListener,
        code: ConnectReturnCode,
    ) -> (Option<Login>, Vec<String>) {
        let codec =
            Codec { max_incoming_size: MAX_PACKET_BYTES, max_outgoing_size: MAX_PACKET_BYTES };
        let mut client = Framed::new(listener.accept().await.unwrap().0, codec);
        let (mut login, mut payloads) = (None, Vec::new());
        loop {
            let reply = match client.try_next().await {
                Ok(Some(Packet::Connect(connect))) => {
                    login = connect.login;
                    Packet::ConnAck(ConnAck::new(code, false))
                }
                Ok(Some(Packet::Publish(message))) => {
                    payloads.push(String::from_utf8(message.payload.to_vec()).unwrap());
                    Packet::PubAck(PubAck::new(message.pkid))
                }
                _ => return (login, payloads),
            };
            client.send(reply).await.unwrap();
        }
    }

    async fn publish_two(
        password_file: &[u8],
        code: ConnectReturnCode,
    ) -> (Result<()>, (Option<Login>, Vec<String>)) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("password"), password_file).unwrap();
        let toml = format!(
            "mqtt = {{ broker = '{}', username = 'ada', password_file = 'password' }}",
            listener.local_addr().unwrap()
        );
        let settings = Settings::from_toml(toml.as_bytes(), folder.path()).unwrap().mqtt.unwrap();
        let messages = ["1", "2"].map(|payload| Publish::new("topic", QoS::AtLeastOnce, payload));
        tokio::join!(send_batch(&settings, messages.into()), broker(listener, code))
    }

    #[tokio::test]
    async fn a_batch_is_published_in_order_however_the_password_file_was_saved() {
        for file in [&b"pw\n"[..], b"\xef\xbb\xbfpw\r\n", b"\xff\xfep\0w\0\r\0\n\0"] {
            let (sent, (login, payloads)) = publish_two(file, ConnectReturnCode::Success).await;
            sent.unwrap();
            assert_eq!(login, Some(Login::new("ada", "pw")));
            assert_eq!(payloads, ["1", "2"]);
        }
    }

    #[tokio::test]
    async fn a_refused_login_fails_the_batch() {
        let (sent, (_, payloads)) = publish_two(b"pw", ConnectReturnCode::NotAuthorized).await;
        assert!(sent.unwrap_err().to_string().contains("NotAuthorized"));
        assert!(payloads.is_empty());
    }
}
