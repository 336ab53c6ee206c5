//! Signs in to MySQL or MariaDB, with `mysql_native_password` or `caching_sha2_password`.

use aws_lc_rs::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

use super::mysql::parse_error;
use super::session::{DatabaseLogin, fill, protocol_violation, start_tls, wants_tls};
use crate::codec::mysql::login::{CONNECT_WITH_DATABASE, Greeting, LoginPacket, PROTOCOL_41, TLS};
use crate::codec::mysql::packet::{OK, encode_packet};
use crate::transport::connection::Transport;
use crate::transport::tls::mysql_password::encrypt;
use crate::upstream::client::FetchError;
use crate::upstream::route::Route;

/// Long passwords, transactions, the secure login, several statements and results, and plugins.
const CAPABILITIES: u32 =
    1 | PROTOCOL_41 | 1 << 13 | 1 << 15 | 1 << 16 | 1 << 17 | 1 << 18 | 1 << 19;
const MAX_PACKET_BYTES: u32 = 1 << 30;
const UTF8MB4: u8 = 45;
const NATIVE: &[u8] = b"mysql_native_password";
const CACHING_SHA2: &[u8] = b"caching_sha2_password";
const SWITCH_PLUGIN: u8 = 0xfe;
const MORE_DATA: u8 = 1;
const CACHE_HIT: u8 = 3;
const CACHE_MISS: u8 = 4;
const REQUEST_PUBLIC_KEY: u8 = 2;

pub(super) async fn log_in(
    transport: &mut Transport,
    route: &Route,
    login: &DatabaseLogin,
) -> Result<(), FetchError> {
    let greeting =
        Greeting::parse(&read_packet(transport).await?).ok_or_else(protocol_violation)?;
    let has_tls = wants_tls(login, greeting.offers_tls())?;
    let mut request = fixed_part(has_tls, login.database.is_some());
    if has_tls {
        transport.write(&encode_packet(1, &request));
        start_tls(transport, route).await?;
    }
    let (password, mut scramble) =
        (login.password.as_deref().unwrap_or_default().as_bytes(), greeting.scramble());
    let plugin = if greeting.plugin() == CACHING_SHA2 { CACHING_SHA2 } else { NATIVE };
    let proof = prove(plugin, password, &scramble)?;
    request.extend(
        [login.user.as_deref().unwrap_or("root").as_bytes(), &[0, proof.len() as u8], &proof]
            .concat(),
    );
    for text in login.database.as_deref().map(str::as_bytes).into_iter().chain([plugin]) {
        request.extend([text, &[0]].concat());
    }
    transport.write(&encode_packet(1 + u8::from(has_tls), &request));
    loop {
        let packet = read_packet(transport).await?;
        let answer = match &packet.payload[..] {
            [OK, ..] => return Ok(()),
            [SWITCH_PLUGIN, rest @ ..] => {
                let mut parts = rest.splitn(2, |byte| *byte == 0);
                let plugin = parts.next().unwrap_or_default();
                scramble = parts.next().unwrap_or_default().iter().copied().take(20).collect();
                prove(plugin, password, &scramble)?
            }
            [MORE_DATA, CACHE_HIT] => continue,
            [MORE_DATA, CACHE_MISS] if has_tls => [password, &[0]].concat(),
            [MORE_DATA, CACHE_MISS] => vec![REQUEST_PUBLIC_KEY],
            [MORE_DATA, public_key @ ..] => {
                encrypt(&[password, &[0]].concat(), &scramble, public_key)
                    .ok_or_else(protocol_violation)?
            }
            _ => return Err(protocol_violation()),
        };
        transport.write(&encode_packet(packet.sequence.wrapping_add(1), &answer));
    }
}

/// The start of a login request, which is also the whole of a request for TLS.
fn fixed_part(has_tls: bool, has_database: bool) -> Vec<u8> {
    let capabilities = CAPABILITIES
        | if has_tls { TLS } else { 0 }
        | if has_database { CONNECT_WITH_DATABASE } else { 0 };
    [&capabilities.to_le_bytes()[..], &MAX_PACKET_BYTES.to_le_bytes(), &[UTF8MB4], &[0; 23]]
        .concat()
}

/// Shows that we know the password, without sending it.
fn prove(plugin: &[u8], password: &[u8], scramble: &[u8]) -> Result<Vec<u8>, FetchError> {
    let algorithm: &'static Algorithm = match plugin {
        NATIVE => &SHA1_FOR_LEGACY_USE_ONLY,
        CACHING_SHA2 => &SHA256,
        other => {
            let name = String::from_utf8_lossy(other);
            return Err(FetchError::Unreachable(format!(
                "asks for a login by {name:.40}, which the load cannot do"
            )));
        }
    };
    if password.is_empty() {
        return Ok(Vec::new());
    }
    let once = digest(algorithm, password);
    let twice = digest(algorithm, once.as_ref());
    let salted =
        if plugin == NATIVE { [scramble, twice.as_ref()] } else { [twice.as_ref(), scramble] };
    let mask = digest(algorithm, &salted.concat());
    Ok(once.as_ref().iter().zip(mask.as_ref()).map(|(byte, mask)| byte ^ mask).collect())
}

/// An error packet ends the login.
async fn read_packet(transport: &mut Transport) -> Result<LoginPacket, FetchError> {
    let packet = loop {
        match LoginPacket::parse(transport.input()) {
            Some(packet) => break packet.ok_or_else(protocol_violation)?,
            None => fill(transport).await?,
        }
    };
    transport.consume(packet.packet_bytes());
    if packet.is_error() {
        Err(parse_error(&packet.payload).into_login_failure())
    } else {
        Ok(packet)
    }
}
