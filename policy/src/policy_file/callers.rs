//! `allow_from`: who may connect to a listener.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::file::{Node, Problem, Table};

/// `None` stands for loopback and the private ranges.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct AllowedCallers(Option<Vec<IpNet>>);

impl AllowedCallers {
    pub fn read(table: &Table<'_>) -> Result<Self, Problem> {
        table.optional("allow_from", read_ranges).map(Self)
    }

    pub fn contains(&self, caller: IpAddr) -> bool {
        match (&self.0, caller.to_canonical()) {
            (Some(ranges), caller) => ranges.iter().any(|range| range.contains(&caller)),
            (None, IpAddr::V4(caller)) => caller.is_loopback() || caller.is_private(),
            (None, IpAddr::V6(caller)) => caller.is_loopback() || caller.is_unique_local(),
        }
    }
}

fn read_ranges(node: &Node) -> Result<Vec<IpNet>, Problem> {
    let ranges = node.list(256, |range| {
        range.parsed(|text| {
            text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(
                |_| format!("{text:?} is not an address or a range such as \"10.0.0.0/8\""),
            )
        })
    })?;
    if ranges.is_empty() {
        return Err(node.problem("an empty list lets nobody in; leave the key out for the default"));
    }
    Ok(ranges)
}
