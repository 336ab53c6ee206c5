//! How each protocol carries an exchange's id and its two bodies. It shares nothing with the codecs.

use super::plan::{Plan, Traffic};
use crate::simulation::peer::{End, Peer};
use crate::simulation::wire::{amqp, kafka, mongodb, mysql};

const POSTGRES_STARTUP: &[u8] = b"\0\0\0\x10\0\x03\0\0user\0a\0\0";
/// A successful login, and ReadyForQuery.
const POSTGRES_WELCOME: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";
const POSTGRES_ERROR: &[u8] = b"E\0\0\0\x0cC42601\0\0Z\0\0\0\x05I";

/// The start of a response. `body` holds what arrived, even if the response was then cut.
#[derive(Default)]
pub struct Reply {
    /// The exchange that it names, where responses can overtake each other.
    pub id: Option<usize>,
    pub is_error: bool,
    pub body: Vec<u8>,
}

/// An exchange's id travels as its method or command, which is what a record keeps of it.
pub fn name_of(id: usize) -> String {
    format!("X{}", char::from(b'A' + id as u8))
}

pub fn id_of(name: &str) -> usize {
    assert!(name.len() == 2 && name.starts_with('X'), "{name:?} names no exchange");
    usize::from(name.as_bytes()[1] - b'A')
}

/// What the server and the client send in turn to open a connection.
pub fn opening(traffic: Traffic) -> [Vec<u8>; 3] {
    match traffic {
        Traffic::Postgres => [&[], POSTGRES_STARTUP, POSTGRES_WELCOME].map(Vec::from),
        Traffic::Mysql => mysql::login(),
        Traffic::Amqp => {
            let [requests, replies] = amqp::opening();
            [Vec::new(), requests, replies]
        }
        _ => Default::default(),
    }
}

/// The server's response to a command that the proxy sent in a request's place.
pub fn response_to_substitute(traffic: Traffic) -> Vec<u8> {
    match traffic {
        Traffic::Mysql => mysql::packets(1, &[mysql::OK]),
        _ => POSTGRES_ERROR.into(),
    }
}

pub fn encode_request(traffic: Traffic, id: usize, body: &[u8], is_streamed: bool) -> Vec<u8> {
    let name = name_of(id);
    match traffic {
        Traffic::Redis => {
            [b"*2\r\n", &bulk_string(name.as_bytes())[..], &bulk_string(body)].concat()
        }
        // The body sits in a quoted string, so that it is never taken for SQL.
        Traffic::Postgres => {
            postgres_message(b'Q', &[b"SELECT $", name.as_bytes(), b"$", body, b"\0"].concat())
        }
        Traffic::Mysql => mysql::query(&[b"SELECT '", name.as_bytes(), body].concat()),
        Traffic::Amqp => amqp::publish(&name, body),
        Traffic::Kafka if is_streamed => kafka::produce(id, body),
        Traffic::Kafka => kafka::fetch(id),
        Traffic::Mongodb => mongodb::request(id + 1, &mongodb::with_data(&name, body)),
        _ => http_message(&format!("{name} / HTTP/1.1\r\nHost: a"), body, is_streamed),
    }
}

/// `number` counts the requests that the server has had on this connection.
pub fn encode_response(
    traffic: Traffic,
    id: usize,
    number: u64,
    body: &[u8],
    is_streamed: bool,
) -> Vec<u8> {
    match traffic {
        Traffic::Mysql => mysql::result(body),
        Traffic::Amqp => amqp::settle(amqp::ACK, number, is_streamed.into()),
        Traffic::Kafka if is_streamed => kafka::produced(id),
        Traffic::Kafka => kafka::fetched(id, body),
        Traffic::Mongodb => mongodb::reply(id + 1, &mongodb::with_data("ok", body)),
        Traffic::Redis => bulk_string(body),
        Traffic::Postgres => [
            postgres_message(b'D', body),
            postgres_message(b'C', b"SELECT 1\0"),
            postgres_message(b'Z', b"I"),
        ]
        .concat(),
        _ => http_message("HTTP/1.1 200 OK", body, is_streamed),
    }
}

/// Returns the id and the body, or `None` for a command that the proxy sent in a request's place.
pub async fn read_request(
    traffic: Traffic,
    peer: &mut Peer,
) -> Result<Option<(usize, Vec<u8>)>, End> {
    let mut body = Vec::new();
    let name = match traffic {
        Traffic::Redis => {
            assert_eq!(peer.read_until("\n").await?, "*2\r\n");
            let mut name = Vec::new();
            for string in [&mut name, &mut body] {
                let line = peer.read_until("\n").await?;
                read_sized(peer, line[1..].trim_end().parse().unwrap(), string).await?;
                assert_eq!(peer.read_exact(2).await?, b"\r\n");
            }
            String::from_utf8(name).unwrap()
        }
        Traffic::Postgres => {
            // The proxy sends a Flush before it cuts a pipeline.
            while read_postgres_message(peer, &mut body).await? == b'H' {}
            if body == b"brownout_injected_error\0" {
                return Ok(None);
            }
            assert_eq!(body.pop(), Some(0));
            String::from_utf8(body.drain(.."SELECT $XA$".len()).collect()).unwrap()[8..10].into()
        }
        Traffic::Mysql => {
            let mut query = mysql::read_payload(peer).await?;
            if query == mysql::ROLL_BACK {
                return Ok(None);
            }
            body = query.split_off(b"\x03SELECT 'XA".len());
            String::from_utf8(query.split_off(query.len() - 2)).unwrap()
        }
        Traffic::Amqp => {
            return amqp::read_publish(peer).await.map(|(key, body)| Some((id_of(&key), body)));
        }
        Traffic::Kafka => return kafka::read_request(peer).await.map(Some),
        Traffic::Mongodb => {
            let (id, command) = mongodb::read_message(peer).await?;
            return Ok(Some((id - 1, command.get_binary("data").unwrap().bytes.into())));
        }
        _ => read_http_message(peer, &mut body).await?[..2].into(),
    };
    Ok(Some((id_of(&name), body)))
}

/// `oldest` is the first exchange that is waiting, and `first` that of the connection.
pub async fn read_response(
    plan: &Plan,
    peer: &mut Peer,
    [first, oldest]: [usize; 2],
    reply: &mut Reply,
) -> Result<(), End> {
    let mut set_body = |body: Option<Vec<u8>>| {
        (reply.is_error, reply.body) = (body.is_none(), body.unwrap_or_default())
    };
    match plan.traffic {
        Traffic::Mysql => set_body(mysql::read_result(peer).await?),
        Traffic::Kafka => {
            set_body(kafka::read_response(peer, oldest, plan.exchanges[oldest].is_streamed).await?)
        }
        Traffic::Amqp => {
            let (number, is_refused) = amqp::read_confirm(peer).await?;
            (reply.id, reply.is_error) = (Some(first + number - 1), is_refused);
        }
        Traffic::Mongodb => {
            let (id, fields) = mongodb::read_message(peer).await?;
            set_body(fields.get_binary("data").ok().map(|data| data.bytes.into()));
            reply.id = Some(id - 1);
        }
        Traffic::Redis => {
            let line = peer.read_until("\n").await?;
            reply.is_error = line == "-LOADING brownout: injected error\r\n";
            if !reply.is_error {
                read_sized(peer, line[1..].trim_end().parse().unwrap(), &mut reply.body).await?;
                assert_eq!(peer.read_exact(2).await?, b"\r\n");
            }
        }
        Traffic::Postgres => loop {
            let mut contents = Vec::new();
            match read_postgres_message(peer, &mut contents).await? {
                b'D' => reply.body = contents,
                b'E' => {
                    assert!(
                        String::from_utf8(contents).unwrap().contains("brownout: injected error")
                    );
                    reply.is_error = true;
                }
                b'C' => assert_eq!(contents, b"SELECT 1\0"),
                kind => break assert_eq!((kind, &contents[..]), (b'Z', &b"I"[..])),
            }
        },
        _ => {
            let head = peer.read_until("\r\n\r\n").await?;
            reply.is_error = head.starts_with("HTTP/1.1 503");
            assert!(reply.is_error || head.starts_with("HTTP/1.1 200"), "{head}");
            read_http_body(peer, &head, &mut reply.body).await?;
        }
    }
    Ok(())
}

fn bulk_string(bytes: &[u8]) -> Vec<u8> {
    [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

fn postgres_message(kind: u8, contents: &[u8]) -> Vec<u8> {
    [&[kind][..], &(contents.len() as u32 + 4).to_be_bytes(), contents].concat()
}

fn http_message(start: &str, body: &[u8], is_chunked: bool) -> Vec<u8> {
    if !is_chunked {
        return [format!("{start}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
            .concat();
    }
    let mut message = format!("{start}\r\nTransfer-Encoding: chunked\r\n\r\n").into_bytes();
    for chunk in body.chunks(body.len() / 3 + 1).chain([&[][..]]) {
        message.extend_from_slice(
            &[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat(),
        );
    }
    message
}

async fn read_postgres_message(peer: &mut Peer, contents: &mut Vec<u8>) -> Result<u8, End> {
    let header = peer.read_exact(5).await?;
    let length = u32::from_be_bytes(header[1..].try_into().unwrap());
    read_sized(peer, length as usize - 4, contents).await?;
    Ok(header[0])
}

async fn read_http_message(peer: &mut Peer, body: &mut Vec<u8>) -> Result<String, End> {
    let head = peer.read_until("\r\n\r\n").await?;
    read_http_body(peer, &head, body).await?;
    Ok(head)
}

async fn read_http_body(peer: &mut Peer, head: &str, body: &mut Vec<u8>) -> Result<(), End> {
    let head = head.to_lowercase();
    if let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length: ")) {
        return read_sized(peer, length.parse().unwrap(), body).await;
    }
    assert!(head.contains("transfer-encoding: chunked"), "{head}");
    loop {
        let size = usize::from_str_radix(peer.read_until("\n").await?.trim_end(), 16).unwrap();
        read_sized(peer, size, body).await?;
        assert_eq!(peer.read_exact(2).await?, b"\r\n");
        if size == 0 {
            return Ok(());
        }
    }
}

/// Appends `length` bytes, or as many as came before the end.
async fn read_sized(peer: &mut Peer, length: usize, into: &mut Vec<u8>) -> Result<(), End> {
    let read = peer.read_exact(length).await;
    into.extend_from_slice(read.as_ref().unwrap_or(&peer.unread));
    read.map(drop)
}
