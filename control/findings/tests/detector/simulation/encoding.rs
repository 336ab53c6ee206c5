//! Encodes a request and its response as bytes on the wire.

use std::io::Write;

use brownout_policy::findings::{Attempt, Connection, Protocol};
use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::encoding::{string, uint64};
use serde_json::{Value, json};

use super::caller::{Request, hex};
use super::upstream::Response;
use crate::traffic::attempt;

type Fields = [(&'static str, String)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    GzippedJson,
    JsonInString,
    JsonRpc,
    GraphQl,
    Form,
    Query,
    Multipart,
    Xml,
    Cbor,
    Text,
    Grpc,
    Redis,
    Postgres,
}

impl Format {
    #[rustfmt::skip]
    pub const ALL: [Self; 14] = [
        Self::Json, Self::GzippedJson, Self::JsonInString, Self::JsonRpc, Self::GraphQl, Self::Form,
        Self::Query, Self::Multipart, Self::Xml, Self::Cbor, Self::Text, Self::Grpc, Self::Redis,
        Self::Postgres,
    ];

    pub fn is_http(self) -> bool {
        !matches!(self, Self::Redis | Self::Postgres)
    }

    pub fn encode(
        self,
        request: &Request,
        response: &Response,
        at: u64,
        random: &mut Rng,
    ) -> Attempt {
        let connection = Connection { id: random.u64(..), ..Connection::default() };
        match self {
            Self::Redis => {
                let job = object(&request.fields).to_string();
                let command =
                    format!("*3\r\n$5\r\nLPUSH\r\n$4\r\njobs\r\n${}\r\n{job}\r\n", job.len());
                attempt(Protocol::Redis(connection), command, "", at)
            }
            Self::Postgres => {
                let values = join(&request.fields, ", ", |_, value| format!("'{value}'"));
                let text = format!("INSERT INTO orders VALUES ({values}) ON CONFLICT DO NOTHING");
                let tag = format!("INSERT 0 {}", u8::from(response.did_work));
                let response = [message(b'C', &tag), b"Z\0\0\0\x05I".to_vec()].concat();
                attempt(Protocol::Postgres(connection), message(b'Q', &text), response, at)
            }
            _ => attempt(
                Protocol::Http,
                self.http_request(request, random),
                self.http_response(response, random),
                at,
            ),
        }
    }

    fn http_request(self, Request { headers, fields, .. }: &Request, random: &mut Rng) -> Vec<u8> {
        let form = || form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let json = |value: Value| ("application/json".to_string(), value.to_string().into_bytes());
        let typed = |name: &str, body: Vec<u8>| (name.to_string(), body);
        let (content_type, body) = match self {
            Self::GzippedJson => {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(object(fields).to_string().as_bytes()).unwrap();
                typed("application/json\r\ncontent-encoding: gzip", encoder.finish().unwrap())
            }
            Self::JsonInString => {
                json(json!({ "queue": "orders", "body": object(fields).to_string() }))
            }
            Self::JsonRpc => json(
                json!({ "jsonrpc": "2.0", "id": random.u16(..), "method": "orders.create", "params": object(fields) }),
            ),
            Self::GraphQl => json(
                json!({ "query": "mutation($in: In) { placeOrder(in: $in) { id } }", "variables": { "in": object(fields) } }),
            ),
            Self::Form => typed("application/x-www-form-urlencoded", form().into()),
            Self::Query => typed("text/plain", Vec::new()),
            Self::Multipart => {
                let boundary = hex(random, 20);
                let part = |name: &str, value: &str| {
                    format!(
                        "--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n"
                    )
                };
                let body = format!("{}--{boundary}--\r\n", join(fields, "", part));
                (format!("multipart/form-data; boundary={boundary}"), body.into())
            }
            Self::Xml => typed("text/xml", xml(fields)),
            Self::Cbor => {
                let mut body = Vec::new();
                ciborium::into_writer(&object(fields), &mut body).unwrap();
                typed("application/cbor", body)
            }
            Self::Text => typed(
                "text/plain",
                join(fields, "\n", |name, value| format!("{name}: {value}")).into(),
            ),
            Self::Grpc => typed("application/grpc", grpc(fields)),
            _ => json(object(fields)),
        };
        let target = match self {
            Self::Query => format!("/orders?{}", form()),
            Self::Grpc => "/shop.Orders/Place".into(),
            _ => "/orders".into(),
        };
        let headers = join(headers, "", |name, value| format!("{name}: {value}\r\n"));
        let head = format!(
            "POST {target} HTTP/1.1\r\nhost: shop\r\ncontent-type: {content_type}\r\n{headers}\r\n"
        );
        [head.into_bytes(), body].concat()
    }

    fn http_response(
        self,
        Response { location, fields, .. }: &Response,
        random: &mut Rng,
    ) -> Vec<u8> {
        let (content_type, body) = match self {
            Self::Xml => ("text/xml", xml(fields)),
            Self::Grpc => ("application/grpc", grpc(fields)),
            Self::JsonRpc => {
                let response =
                    json!({ "jsonrpc": "2.0", "id": random.u16(..), "result": object(fields) });
                ("application/json", response.to_string().into())
            }
            _ => ("application/json", object(fields).to_string().into()),
        };
        let location =
            location.as_ref().map(|path| format!("location: {path}\r\n")).unwrap_or_default();
        let head = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\nx-request-id: {}\r\n{location}\r\n",
            hex(random, 16)
        );
        [head.into_bytes(), body].concat()
    }
}

fn join(fields: &Fields, separator: &str, each: impl Fn(&str, &str) -> String) -> String {
    Vec::from_iter(fields.iter().map(|(name, value)| each(name, value))).join(separator)
}

fn object(fields: &Fields) -> Value {
    let typed = |value: &String| value.parse::<u64>().map_or_else(|_| json!(value), Value::from);
    fields.iter().map(|(name, value)| (*name, typed(value))).collect()
}

fn xml(fields: &Fields) -> Vec<u8> {
    format!(
        "<order>{}</order>",
        join(fields, "", |name, value| format!("<{name}>{value}</{name}>"))
    )
    .into()
}

fn grpc(fields: &Fields) -> Vec<u8> {
    let mut message = Vec::new();
    for (tag, (_, value)) in (1..).zip(fields) {
        match value.parse() {
            Ok(number) => uint64::encode(tag, &number, &mut message),
            Err(_) => string::encode(tag, value, &mut message),
        }
    }
    [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat()
}

fn message(kind: u8, text: &str) -> Vec<u8> {
    [&[kind], &(text.len() as u32 + 5).to_be_bytes()[..], text.as_bytes(), b"\0"].concat()
}
