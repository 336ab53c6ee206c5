//! `allow_from`: which clients may connect to a listener.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::file::{AddressRange, List, ValidatingNewtype};

/// `None` stands for loopback and the private ranges.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "List<AddressRange, 256>")]
#[schemars(with = "List<AddressRange, 256>")]
pub(super) struct AllowedClients(Option<Vec<IpNet>>);

impl AllowedClients {
    pub fn contains(&self, client: IpAddr) -> bool {
        match (&self.0, client.to_canonical()) {
            (Some(ranges), client) => ranges.iter().any(|range| range.contains(&client)),
            (None, IpAddr::V4(client)) => client.is_loopback() || client.is_private(),
            (None, IpAddr::V6(client)) => client.is_loopback() || client.is_unique_local(),
        }
    }
}

impl TryFrom<List<AddressRange, 256>> for AllowedClients {
    type Error = &'static str;

    fn try_from(ranges: List<AddressRange, 256>) -> Result<Self, Self::Error> {
        if ranges.0.is_empty() {
            return Err("an empty list lets nobody in; leave the key out for the default");
        }
        Ok(Self(Some(ranges.into_inner())))
    }
}
