//! Replaces the nodes' addresses in Redis Cluster's redirections and in its descriptions of itself.

use brownout_policy::address::Endpoint;

use super::value::{parse_integer, parse_line};
use crate::codec::cluster::NodeAddresses;

/// No description is nested deeper.
const MAX_DEPTH: usize = 8;

/// The subcommands of CLUSTER whose replies have addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Topology {
    Slots,
    Shards,
    /// NODES and REPLICAS, which describe each node in a line.
    Lines,
}

enum Value {
    /// A string of this type, which is `$` or `=`.
    Text(u8, Vec<u8>),
    Integer(i64),
    /// An array, a set, or a map with its keys and values in turn.
    List(u8, Vec<Value>),
    /// Any other value, as its whole line.
    Other(Vec<u8>),
}

impl Topology {
    pub fn of(subcommand: &[u8]) -> Option<Self> {
        match &*subcommand.to_ascii_uppercase() {
            b"SLOTS" => Some(Self::Slots),
            b"SHARDS" => Some(Self::Shards),
            b"NODES" | b"REPLICAS" | b"SLAVES" => Some(Self::Lines),
            _ => None,
        }
    }

    /// `reply` is one whole value. Returns `None` if it cannot be read.
    pub fn rewrite(self, mut reply: &[u8], addresses: &NodeAddresses) -> Option<Vec<u8>> {
        let mut value = Value::take(&mut reply, 0)?;
        match self {
            Self::Slots => {
                // Each range has its first and last slot, and then its nodes.
                for node in
                    value.items().iter_mut().flat_map(|range| range.items().iter_mut().skip(2))
                {
                    rewrite_slot_node(node.items(), addresses);
                }
            }
            Self::Shards => {
                for nodes in value.items().iter_mut().filter_map(|shard| shard.member("nodes")) {
                    for node in nodes.items() {
                        rewrite_shard_node(node, addresses);
                    }
                }
            }
            Self::Lines => rewrite_lines(&mut value, addresses),
        }
        let mut rewritten = Vec::new();
        value.encode(&mut rewritten);
        Some(rewritten)
    }
}

/// Rewrites an error such as `-MOVED 3999 10.0.0.2:6379`. Returns `None` for any other.
pub(super) fn rewrite_redirection(error: &[u8], addresses: &NodeAddresses) -> Option<Vec<u8>> {
    if !error.starts_with(b"-MOVED ") && !error.starts_with(b"-ASK ") {
        return None;
    }
    let error = error.trim_ascii_end();
    let (start, address) = error.split_at(memchr::memrchr(b' ', error)? + 1);
    let Endpoint { host, port } = addresses.advertised_for_text(address)?;
    Some([start, format!("{host}:{port}\r\n").as_bytes()].concat())
}

/// A node is its host, its port, its id, and a map of its other addresses.
fn rewrite_slot_node(node: &mut [Value], addresses: &NodeAddresses) -> Option<()> {
    let [host, Value::Integer(port), rest @ ..] = node else { return None };
    let advertised = addresses.advertised(host.text(), *port)?;
    *host = Value::Text(b'$', advertised.host.clone().into());
    *port = advertised.port.into();
    rest.get_mut(1)?.set_hosts(&advertised.host);
    Some(())
}

fn rewrite_shard_node(node: &mut Value, addresses: &NodeAddresses) -> Option<()> {
    let host = node.member("endpoint")?.text().to_vec();
    let mut advertised_host = None;
    for key in ["port", "tls-port"] {
        if let Some(Value::Integer(port)) = node.member(key)
            && let Some(advertised) = addresses.advertised(&host, *port)
        {
            *port = advertised.port.into();
            advertised_host = Some(advertised.host);
        }
    }
    node.set_hosts(&advertised_host?);
    Some(())
}

fn rewrite_lines(value: &mut Value, addresses: &NodeAddresses) {
    match value {
        Value::Text(_, text) => {
            let lines = text.split_inclusive(|byte| *byte == b'\n');
            *text = lines
                .flat_map(|line| rewrite_line(line, addresses).unwrap_or(line.into()))
                .collect();
        }
        Value::List(_, items) => items.iter_mut().for_each(|item| rewrite_lines(item, addresses)),
        Value::Integer(_) | Value::Other(_) => {}
    }
}

/// A line is the node's id, then `ip:port@bus-port,hostname`, then the rest.
fn rewrite_line(line: &[u8], addresses: &NodeAddresses) -> Option<Vec<u8>> {
    let (id, rest) = str::from_utf8(line).ok()?.split_once(' ')?;
    let (addresses_of_node, rest) = rest.split_once(' ')?;
    let (address, others) = addresses_of_node.split_once('@')?;
    let Endpoint { host, port } = addresses.advertised_for_text(address.as_bytes())?;
    let mut others: Vec<&str> = others.split(',').collect();
    if let Some(hostname) = others.get_mut(1).filter(|hostname| !hostname.is_empty()) {
        *hostname = &host;
    }
    Some(format!("{id} {host}:{port}@{} {rest}", others.join(",")).into())
}

impl Value {
    fn take(input: &mut &[u8], depth: usize) -> Option<Self> {
        let (kind, text, length) = parse_line(input).ok()??;
        let size = parse_integer(text).and_then(|size| usize::try_from(size).ok());
        let line = input.split_off(..length)?;
        match (kind, size) {
            (b'$' | b'=', Some(size)) => {
                Some(Self::Text(kind, input.split_off(..size + 2)?[..size].into()))
            }
            (b':', Some(number)) => Some(Self::Integer(number as i64)),
            (b'*' | b'~' | b'%', Some(size)) if depth < MAX_DEPTH => {
                let count = if kind == b'%' { 2 * size } else { size };
                let items = (0..count).map(|_| Self::take(input, depth + 1));
                Some(Self::List(kind, items.collect::<Option<_>>()?))
            }
            (b'*' | b'~' | b'%' | b'!' | b'|' | b'>', Some(_)) => None,
            _ => Some(Self::Other(line.into())),
        }
    }

    fn encode(&self, output: &mut Vec<u8>) {
        match self {
            Self::Text(kind, text) => {
                output.extend(format!("{}{}\r\n", char::from(*kind), text.len()).as_bytes());
                output.extend([text, &b"\r\n"[..]].concat());
            }
            Self::Integer(number) => output.extend(format!(":{number}\r\n").as_bytes()),
            Self::List(kind, items) => {
                let size = if *kind == b'%' { items.len() / 2 } else { items.len() };
                output.extend(format!("{}{size}\r\n", char::from(*kind)).as_bytes());
                items.iter().for_each(|item| item.encode(output));
            }
            Self::Other(line) => output.extend(line),
        }
    }

    fn items(&mut self) -> &mut [Self] {
        if let Self::List(_, items) = self { items } else { &mut [] }
    }

    /// A null host, like an empty one, means that of the server itself.
    fn text(&self) -> &[u8] {
        if let Self::Text(_, text) = self { text } else { &[] }
    }

    fn member(&mut self, key: &str) -> Option<&mut Self> {
        let pairs = self.items().as_chunks_mut().0;
        pairs.iter_mut().find(|[name, _]| name.text() == key.as_bytes()).map(|[_, value]| value)
    }

    /// Replaces every member of a map that a client may take for the node's host.
    fn set_hosts(&mut self, host: &str) {
        for key in ["endpoint", "ip", "hostname"] {
            if let Some(value) =
                self.member(key).filter(|value| key == "endpoint" || !value.text().is_empty())
            {
                *value = Self::Text(b'$', host.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewrite(topology: Topology, reply: &str) -> String {
        let reply = reply.replace('|', "\r\n");
        let rewritten = topology.rewrite(reply.as_bytes(), &NodeAddresses::example()).unwrap();
        String::from_utf8(rewritten).unwrap().replace("\r\n", "|")
    }

    #[test]
    fn every_description_of_the_cluster_names_the_proxy() {
        assert_eq!(
            rewrite(
                Topology::Slots,
                "*1|*4|:0|:9|*4|$1|a|:7000|$2|id|%1|$8|hostname|$1|b|*2|_|:7005|"
            ),
            "*1|*4|:0|:9|*4|$10|proxy.test|:7001|$2|id|%1|$8|hostname|$10|proxy.test|*2|$10|proxy.test|:7006|"
        );
        assert_eq!(
            rewrite(
                Topology::Shards,
                "*1|*2|$5|nodes|*1|*6|$4|port|:7000|$2|ip|$1|a|$8|endpoint|$1|a|"
            ),
            "*1|*2|$5|nodes|*1|*6|$4|port|:7001|$2|ip|$10|proxy.test|$8|endpoint|$10|proxy.test|"
        );
        assert_eq!(
            rewrite(Topology::Lines, "=35|txt:x ::1:7000@9,b master\ny :0@0 z\n|"),
            "=51|txt:x proxy.test:7001@9,proxy.test master\ny :0@0 z\n|"
        );
        assert_eq!(
            rewrite(Topology::Slots, "-ERR cluster support disabled|"),
            "-ERR cluster support disabled|"
        );
    }

    #[test]
    fn only_a_redirection_is_rewritten() {
        let rewrite = |error: &[u8]| rewrite_redirection(error, &NodeAddresses::example());
        assert_eq!(rewrite(b"-ASK 12 :7000\r\n").unwrap(), b"-ASK 12 proxy.test:7001\r\n");
        assert_eq!(rewrite(b"-ERR no a:7000\r\n"), None);
        assert_eq!(rewrite(b"-MOVED  \r\n"), None);
    }
}
