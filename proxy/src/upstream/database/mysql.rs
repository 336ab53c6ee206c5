//! Sends MySQL queries. One with parameters is prepared once on each connection.

use brownout_policy::scenario::Argument;
use smallvec::SmallVec;

use super::session::{DatabaseError, Reply, fill, fill_to, protocol_violation};
use crate::codec::mysql::packet::{
    END_OF_ROWS, ERROR, HEADER_BYTES, MessageScanner, OK, PacketHeader, encode_packet,
};
use crate::transport::connection::Transport;
use crate::upstream::client::FetchError;

const QUERY: u8 = 3;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
pub(super) const QUIT: &[u8] = &[1, 0, 0, 0, 1];
const LONGLONG: u8 = 8;
const VAR_STRING: u8 = 0xfd;
const IN_TRANSACTION: u16 = 1;
const MORE_RESULTS: u16 = 8;
/// No error is longer, and of any other packet less is needed.
const MAX_KEPT_BYTES: usize = 600;
/// A longer payload would take several packets.
const MAX_REQUEST_BYTES: usize = 0xff_fffe;

/// Each query, with the server's id for it.
#[derive(Default)]
pub(super) struct PreparedStatements(Vec<(String, [u8; 4])>);

type PacketStart = SmallVec<[u8; 32]>;

pub(super) async fn execute(
    transport: &mut Transport,
    prepared: &mut PreparedStatements,
    query: &str,
    arguments: &[Argument],
) -> Result<Reply, FetchError> {
    if arguments.is_empty() {
        transport.write(&encode_packet(0, &[&[QUERY], query.as_bytes()].concat()));
        return read_results(transport).await;
    }
    let id = match prepared.0.iter().find(|(known, _)| known == query) {
        Some((_, id)) => *id,
        None => match Box::pin(prepare(transport, query, arguments.len())).await? {
            Ok(id) => prepared.0.push_mut((query.into(), id)).1,
            Err(error) => return Ok(Reply { error: Some(error), is_in_transaction: false }),
        },
    };
    let payload = execute_payload(id, arguments);
    if payload.len() > MAX_REQUEST_BYTES {
        return Err(FetchError::Local(
            "was not asked, since the parameters are over 16 MiB".into(),
        ));
    }
    transport.write(&encode_packet(0, &payload));
    read_results(transport).await
}

async fn prepare(
    transport: &mut Transport,
    query: &str,
    argument_count: usize,
) -> Result<Result<[u8; 4], DatabaseError>, FetchError> {
    transport.write(&encode_packet(0, &[&[PREPARE], query.as_bytes()].concat()));
    let packet = read_packet(transport).await?;
    let (id, columns, parameters) = match packet[..] {
        [ERROR, ..] => return Ok(Err(parse_error(&packet))),
        [OK, a, b, c, d, e, f, g, h, ..] => {
            ([a, b, c, d], u16::from_le_bytes([e, f]), u16::from_le_bytes([g, h]))
        }
        _ => return Err(protocol_violation()),
    };
    if usize::from(parameters) != argument_count {
        return Err(FetchError::Unreachable(format!(
            "counts {parameters} parameters in the query, and `params` has {argument_count}"
        )));
    }
    for _ in [parameters, columns].into_iter().filter(|count| *count > 0) {
        read_to_end_of_rows(transport).await?;
    }
    Ok(Ok(id))
}

fn execute_payload(id: [u8; 4], arguments: &[Argument]) -> Vec<u8> {
    // There is no cursor, one iteration, and no NULL. The types follow.
    let mut payload =
        [&[EXECUTE][..], &id, &[0, 1, 0, 0, 0], &vec![0; arguments.len().div_ceil(8)], &[1]]
            .concat();
    payload.extend(
        arguments.iter().flat_map(|argument| {
            [if argument.integer.is_some() { LONGLONG } else { VAR_STRING }, 0]
        }),
    );
    for Argument { text, integer } in arguments {
        match (integer, text.len()) {
            (Some(integer), _) => payload.extend(integer.to_le_bytes()),
            (None, length @ ..0xfb) => payload.extend([length as u8].iter().chain(text.as_bytes())),
            (None, length) => payload
                .extend([0xfe].iter().chain(&(length as u64).to_le_bytes()).chain(text.as_bytes())),
        }
    }
    payload
}

async fn read_results(transport: &mut Transport) -> Result<Reply, FetchError> {
    let mut is_first = true;
    loop {
        let mut last = read_packet(transport).await?;
        if !matches!(last[..], [OK | ERROR, ..]) {
            // The columns and the rows each end with a packet of their own.
            last = read_to_end_of_rows(transport).await?;
            if last[0] != ERROR {
                last = read_to_end_of_rows(transport).await?;
            }
        }
        let status = match &last[..] {
            // An error has no status, and an earlier statement of the query may have begun a transaction.
            [ERROR, ..] => {
                return Ok(Reply { error: Some(parse_error(&last)), is_in_transaction: !is_first });
            }
            [OK, counts @ ..] => after_integer(counts).and_then(after_integer),
            rest => rest.get(3..),
        };
        let status = u16::from_le_bytes(
            *status.and_then(<[u8]>::first_chunk).ok_or_else(protocol_violation)?,
        );
        if status & MORE_RESULTS == 0 {
            return Ok(Reply { error: None, is_in_transaction: status & IN_TRANSACTION != 0 });
        }
        is_first = false;
    }
}

/// Returns the packet that ends them, which may be an error.
async fn read_to_end_of_rows(transport: &mut Transport) -> Result<PacketStart, FetchError> {
    loop {
        let packet = read_packet(transport).await?;
        if matches!(packet[..], [ERROR, ..] | [END_OF_ROWS, _, _, _, _]) {
            return Ok(packet);
        }
    }
}

/// The start of the next message. The rest is skipped, however long it is.
async fn read_packet(transport: &mut Transport) -> Result<PacketStart, FetchError> {
    let header = PacketHeader::parse(fill_to(transport, HEADER_BYTES).await?)
        .ok_or_else(protocol_violation)?;
    let start = &fill_to(transport, HEADER_BYTES + header.payload_bytes.min(MAX_KEPT_BYTES))
        .await?[HEADER_BYTES..];
    let kept = if start.first() == Some(&ERROR) { start.len() } else { start.len().min(32) };
    let (packet, mut scanner) =
        (PacketStart::from_slice(&start[..kept]), MessageScanner::default());
    scanner.start();
    loop {
        transport.consume(scanner.advance(transport.input()));
        if scanner.is_done() {
            return Ok(packet);
        }
        fill(transport).await?;
    }
}

/// What follows a length-encoded integer.
fn after_integer(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(
        match bytes.first()? {
            0xfc => 3,
            0xfd => 4,
            0xfe => 9,
            _ => 1,
        }..,
    )
}

pub(super) fn parse_error(packet: &[u8]) -> DatabaseError {
    let number = packet
        .get(1..)
        .and_then(<[u8]>::first_chunk)
        .map(|bytes| u16::from_le_bytes(*bytes).into());
    let text = packet.get(3..).unwrap_or_default();
    let (code, message) = text
        .strip_prefix(b"#")
        .and_then(|rest| rest.split_at_checked(5))
        .unwrap_or((b"HY000", text));
    DatabaseError {
        code: String::from_utf8_lossy(code).into(),
        number,
        message: String::from_utf8_lossy(message).into(),
    }
}
