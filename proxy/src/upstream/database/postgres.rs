//! Signs in to PostgreSQL, and sends it queries.

use std::io;

use brownout_policy::scenario::Argument;
use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

use super::session::{
    DatabaseError, DatabaseLogin, MAX_READ_BYTES, Reply, TlsUse, fill_to, protocol_violation, skip,
    start_tls, wants_tls,
};
use crate::transport::connection::Transport;
use crate::upstream::client::FetchError;
use crate::upstream::route::Route;

pub(super) const TERMINATE: &[u8] = b"X\0\0\0\x04";
const HEADER_BYTES: usize = 5;
const AUTHENTICATION: u8 = b'R';
const ERROR: u8 = b'E';
const READY: u8 = b'Z';

pub(super) async fn log_in(
    transport: &mut Transport,
    route: &Route,
    login: &DatabaseLogin,
) -> Result<(), FetchError> {
    if login.tls != TlsUse::Never {
        send(transport, |message| {
            frontend::ssl_request(message);
            Ok(())
        })?;
        let is_offered = fill_to(transport, 1).await? == b"S";
        transport.consume(1);
        if wants_tls(login, is_offered)? {
            start_tls(transport, route).await?;
        }
    }
    let user = login.user.as_deref().unwrap_or("postgres");
    let parameters = [
        ("user", user),
        ("database", login.database.as_deref().unwrap_or(user)),
        ("application_name", "brownout"),
        ("client_encoding", "UTF8"),
    ];
    send(transport, |message| frontend::startup_message(parameters, message))?;
    let mut scram = None;
    loop {
        match read_message(transport).await? {
            (AUTHENTICATION, request) => {
                answer_authentication(transport, &request, user, login, &mut scram)?
            }
            (ERROR, fields) => return Err(parse_error(&fields).into_login_failure()),
            (READY, _) => return Ok(()),
            _ => {}
        }
    }
}

fn answer_authentication(
    transport: &mut Transport,
    request: &[u8],
    user: &str,
    login: &DatabaseLogin,
    scram: &mut Option<ScramSha256>,
) -> Result<(), FetchError> {
    let (kind, data) = request.split_first_chunk().ok_or_else(protocol_violation)?;
    let password = login.password.as_deref().map(str::as_bytes);
    let password = || {
        password.ok_or_else(|| {
            FetchError::Unreachable("asks for a password, and the load has none".into())
        })
    };
    let unproven = |_| FetchError::Unreachable("did not prove that it knows the password".into());
    match (u32::from_be_bytes(*kind), scram.as_mut()) {
        (0, _) => Ok(()),
        (3, _) => {
            let password = password()?;
            send(transport, |message| frontend::password_message(password, message))
        }
        (5, _) => {
            let hash = md5_hash(
                user.as_bytes(),
                password()?,
                *data.first_chunk().ok_or_else(protocol_violation)?,
            );
            send(transport, |message| frontend::password_message(hash.as_bytes(), message))
        }
        (10, _) => {
            let scram = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
            send(transport, |message| {
                frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), message)
            })
        }
        (11, Some(scram)) => {
            scram.update(data).map_err(unproven)?;
            send(transport, |message| frontend::sasl_response(scram.message(), message))
        }
        (12, Some(scram)) => scram.finish(data).map_err(unproven),
        _ => Err(FetchError::Unreachable("asks for a login other than by password".into())),
    }
}

/// The statement is unnamed, which also works through a pooler. Without parameters, the query may
/// be several statements.
#[inline]
pub(super) async fn execute(
    transport: &mut Transport,
    query: &str,
    arguments: &[Argument],
) -> Result<Reply, FetchError> {
    send(transport, |message| {
        if arguments.is_empty() {
            return frontend::query(query, message);
        }
        frontend::parse("", query, None, message)?;
        let as_text = |argument: &Argument, value: &mut BytesMut| {
            value.extend_from_slice(argument.text.as_bytes());
            Ok(IsNull::No)
        };
        frontend::bind("", "", None, arguments, as_text, None, message)
            .map_err(|_| io::ErrorKind::InvalidInput)?;
        frontend::execute("", 0, message)?;
        frontend::sync(message);
        Ok(())
    })?;
    let mut error = None;
    loop {
        match read_message(transport).await {
            Ok((ERROR, fields)) => error = Some(parse_error(&fields)),
            Ok((READY, status)) => return Ok(Reply { error, is_in_transaction: status != b"I" }),
            Ok(_) => {}
            // A fatal error is followed by the connection's end.
            Err(_) if error.is_some() => return Ok(Reply { error, is_in_transaction: true }),
            Err(cut) => return Err(cut),
        }
    }
}

#[inline]
fn send(
    transport: &mut Transport,
    encode: impl FnOnce(&mut BytesMut) -> io::Result<()>,
) -> Result<(), FetchError> {
    let mut message = BytesMut::with_capacity(256);
    encode(&mut message).map_err(|_| {
        FetchError::Local("was not asked, since a name or a value cannot be sent".into())
    })?;
    transport.write(&message);
    Ok(())
}

/// A message's type and, for the types that are read, the start of its body.
#[inline]
async fn read_message(transport: &mut Transport) -> Result<(u8, Vec<u8>), FetchError> {
    let &[kind, a, b, c, d] = fill_to(transport, HEADER_BYTES).await? else {
        return Err(protocol_violation());
    };
    let length = (u32::from_be_bytes([a, b, c, d]) as usize)
        .checked_sub(4)
        .filter(|_| kind.is_ascii_alphanumeric())
        .ok_or_else(protocol_violation)?;
    transport.consume(HEADER_BYTES);
    let kept =
        if matches!(kind, AUTHENTICATION | ERROR | READY) { length.min(MAX_READ_BYTES) } else { 0 };
    let body = fill_to(transport, kept).await?.to_vec();
    skip(transport, length).await?;
    Ok((kind, body))
}

fn parse_error(fields: &[u8]) -> DatabaseError {
    let field = |kind: u8| {
        let value = fields.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[kind]));
        String::from_utf8_lossy(value.unwrap_or_default()).into_owned()
    };
    DatabaseError { code: field(b'C'), number: None, message: field(b'M') }
}
