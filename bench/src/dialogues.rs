//! The bytes of one small exchange in each protocol.

use bson::{RawDocumentBuf, rawdoc};

use crate::contender::TrafficKind;

/// The placeholder for a request's serial number.
pub const SERIAL_PLACEHOLDER: &str = "############";

#[derive(Default)]
pub struct Dialogue {
    /// What the server and the client send in turn to open a connection.
    pub opening: [Vec<u8>; 3],
    pub request: Vec<u8>,
    pub response: Vec<u8>,
    /// Where the response has eight bytes that count the connection's requests.
    pub count_at: Option<usize>,
}

impl Dialogue {
    pub fn of(mode: TrafficKind) -> Option<Self> {
        let dialogue: fn(&str) -> Self = match mode {
            TrafficKind::HttpWrites => http_write,
            TrafficKind::Redis => redis_get,
            TrafficKind::Postgres => postgres_select,
            TrafficKind::Mysql => mysql_select,
            TrafficKind::Amqp => amqp_publish,
            TrafficKind::Kafka => kafka_produce,
            TrafficKind::Mongodb => mongodb_find,
            _ => return None,
        };
        Some(dialogue(&"x".repeat(100)))
    }
}

fn http_write(value: &str) -> Dialogue {
    Dialogue {
        request: format!("POST /orders/1042/items HTTP/1.1\r\nHost: bench\r\nIdempotency-Key: 1042\r\nContent-Length: 112\r\n\r\n{SERIAL_PLACEHOLDER}{value}").into(),
        response: format!("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 100\r\n\r\n{value}").into(),
        ..Dialogue::default()
    }
}

fn redis_get(value: &str) -> Dialogue {
    Dialogue {
        request: format!("*2\r\n$3\r\nGET\r\n$17\r\nitem:{SERIAL_PLACEHOLDER}\r\n").into(),
        response: format!("$100\r\n{value}\r\n").into(),
        ..Dialogue::default()
    }
}

fn postgres_select(value: &str) -> Dialogue {
    let messages = |all: &[(char, &str)]| -> Vec<u8> {
        let message = |(kind, body): &(char, &str)| {
            [&[*kind as u8][..], &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
        };
        all.iter().flat_map(message).collect()
    };
    Dialogue {
        opening: [
            Vec::new(),
            b"\0\0\0\x10\0\x03\0\0user\0a\0\0".into(),
            messages(&[('R', "\0\0\0\0"), ('Z', "I")]),
        ],
        request: messages(&[
            ('P', "\0SELECT name FROM items WHERE id = $1\0\0\0"),
            ('B', &format!("\0\0\0\0\0\x01\0\0\0\x0c{SERIAL_PLACEHOLDER}\0\0")),
            ('D', "P\0"),
            ('E', "\0\0\0\0\0"),
            ('S', ""),
        ]),
        response: messages(&[
            ('1', ""),
            ('2', ""),
            ('T', &format!("\0\x01name\0{}", "\0".repeat(18))),
            ('D', &format!("\0\x01\0\0\0\x64{value}")),
            ('C', "SELECT 1\0"),
            ('Z', "I"),
        ]),
        count_at: None,
    }
}

fn mysql_select(value: &str) -> Dialogue {
    const EOF: &[u8] = b"\xfe\0\0\x02\0";
    let packets = |first: u8, payloads: &[&[u8]]| -> Vec<u8> {
        let packet = |(sequence, payload): (u8, &&[u8])| {
            [&[payload.len() as u8, 0, 0, sequence], *payload].concat()
        };
        (first..).zip(payloads).flat_map(packet).collect()
    };
    let greeting = [
        &b"\x0a8.0\0\x01\0\0\0abcdefgh\0\x01\x82\x21\x02\0\0\0\x15"[..],
        &[0; 10],
        b"ijklmnopqrst\0",
    ];
    let login = [&b"\x01\x82\0\0\0\0\0\x01\x21"[..], &[0; 23], b"user\0\0"];
    let column =
        b"\x03def\x04shop\x05items\x05items\x04name\x04name\x0c\x21\0\0\x01\0\0\xfd\0\0\0\0\0";
    Dialogue {
        opening: [
            packets(0, &[&greeting.concat()]),
            packets(1, &[&login.concat()]),
            packets(2, &[b"\0\0\0\x02\0\0\0"]),
        ],
        request: packets(
            0,
            &[format!("\x03SELECT name FROM items WHERE id = {SERIAL_PLACEHOLDER}").as_bytes()],
        ),
        response: packets(1, &[b"\x01", column, EOF, format!("\x64{value}").as_bytes(), EOF]),
        count_at: None,
    }
}

/// A publish and its confirm.
fn amqp_publish(value: &str) -> Dialogue {
    let frame = |kind: u8, payload: &[u8]| {
        [&[kind, 0, 1, 0, 0, 0, payload.len() as u8], payload, b"\xce"].concat()
    };
    let open_with_confirms =
        [b"AMQP\0\0\x09\x01".into(), frame(1, b"\0\x14\0\x0a\0"), frame(1, b"\0\x55\0\x0a\0")];
    let agreed = [frame(1, b"\0\x14\0\x0b\0\0\0\0"), frame(1, b"\0\x55\0\x0b")];
    let publish = [
        frame(1, b"\0\x3c\0\x28\0\0\0\x06orders\0"),
        frame(2, b"\0\x3c\0\0\0\0\0\0\0\0\0\x70\0\0"),
        frame(3, format!("{SERIAL_PLACEHOLDER}{value}").as_bytes()),
    ];
    Dialogue {
        opening: [Vec::new(), open_with_confirms.concat(), agreed.concat()],
        request: publish.concat(),
        response: frame(1, b"\0\x3c\0\x50\0\0\0\0\0\0\0\0\0"),
        count_at: Some(11),
    }
}

/// Version 7 of Produce, for one partition.
fn kafka_produce(value: &str) -> Dialogue {
    const ONE_PARTITION: &[u8] = b"\0\0\0\x01\0\x06orders\0\0\0\x01\0\0\0\0";
    let sized = |parts: &[&[u8]]| {
        [&(parts.concat().len() as u32).to_be_bytes()[..], &parts.concat()].concat()
    };
    // A proxy does not look into a batch, so its header is left empty.
    let batch = sized(&[&[0; 68], SERIAL_PLACEHOLDER.as_bytes(), value.as_bytes()]);
    Dialogue {
        request: sized(&[
            b"\0\0\0\x07\0\0\0\x01\0\x05bench",
            b"\xff\xff\xff\xff\0\0\x75\x30",
            ONE_PARTITION,
            &batch,
        ]),
        response: sized(&[b"\0\0\0\x01", ONE_PARTITION, &[0; 30]]),
        ..Dialogue::default()
    }
}

/// With the fields that a driver and a replica set add to every command.
fn mongodb_find(value: &str) -> Dialogue {
    let message = |[id, response_to]: [u32; 2], document: RawDocumentBuf| {
        let words = [21 + document.as_bytes().len() as u32, id, response_to, 2013, 0];
        [words.map(u32::to_le_bytes).as_flattened(), &[0], document.as_bytes()].concat()
    };
    let time =
        || rawdoc! { "clusterTime": 1_i64, "signature": { "hash": &value[..20], "keyId": 1_i64 } };
    let find = rawdoc! {
        "find": "items", "filter": { "_id": SERIAL_PLACEHOLDER }, "limit": 1, "singleBatch": true,
        "lsid": { "id": &value[..16] }, "$clusterTime": time(), "$db": "shop",
    };
    let found = rawdoc! {
        "cursor": { "firstBatch": [{ "name": value }], "id": 0_i64, "ns": "shop.items" },
        "ok": 1.0, "$clusterTime": time(), "operationTime": 1_i64,
    };
    Dialogue {
        request: message([1, 0], find),
        response: message([2, 1], found),
        ..Dialogue::default()
    }
}

#[cfg(test)]
mod tests {
    use brownout_policy::policy_file::Protocol;
    use brownout_proxy::framed_harness::{Turn, decode_conversation};

    use super::*;

    /// What a codec cannot follow passes as bytes, and its row would then measure nothing.
    #[test]
    fn each_codec_follows_its_dialogue() {
        for (mode, protocol) in [
            (TrafficKind::Redis, Protocol::Redis),
            (TrafficKind::Postgres, Protocol::Postgres),
            (TrafficKind::Mysql, Protocol::Mysql),
            (TrafficKind::Amqp, Protocol::Amqp),
            (TrafficKind::Kafka, Protocol::Kafka),
            (TrafficKind::Mongodb, Protocol::Mongodb),
        ] {
            let Dialogue { opening: [_, login, welcome], request, mut response, count_at } =
                Dialogue::of(mode).unwrap();
            if let Some(at) = count_at {
                response[at + 7] = 1;
            }
            let answered = |turns: usize| {
                let all = [
                    Turn::Client(&login, None),
                    Turn::Server(&welcome),
                    Turn::Client(&request, None),
                    Turn::Server(&response),
                ];
                decode_conversation(protocol, all.into_iter().take(turns))
            };
            assert!(answered(4) > answered(2), "{protocol:?}");
        }
    }
}
