//! The keys that say how clients reach the listeners for a cluster's nodes.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::file::{Value, text_schema, wrapper};

const MAX_HOST_BYTES: usize = 253;

wrapper! {
    /// A name or an address, in lower case and without brackets.
    pub(super) struct AdvertisedHost(String), text_schema(), parse_host
}

wrapper! {
    pub(super) struct PortRange(RangeInclusive<u16>), text_schema(), parse_port_range
}

fn parse_host(value: &Value) -> Result<String, String> {
    let host = value.text()?.trim_matches(['[', ']']).to_ascii_lowercase();
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => {
            Err("give a name or an address that callers can dial".into())
        }
        Ok(_) => Ok(host),
        Err(_) if (1..=MAX_HOST_BYTES).contains(&host.len()) && host.bytes().all(is_name_byte) => {
            Ok(host)
        }
        Err(_) => Err("give a name or an address without a port, since each node gets its own; \
                       `node_ports` chooses those"
            .into()),
    }
}

fn parse_port_range(value: &Value) -> Result<RangeInclusive<u16>, String> {
    let ends = value.text().ok().and_then(|text| text.split_once(['-', '–']));
    match ends.map(|(first, last)| (first.trim().parse(), last.trim().parse())) {
        Some((Ok(first @ 1..), Ok(last))) if first <= last => Ok(first..=last),
        _ => Err("write the first and the last port, as in \"19093-19099\"".into()),
    }
}
