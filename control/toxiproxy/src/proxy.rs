//! One proxy, as Toxiproxy's clients send and see it.

use std::net::SocketAddr;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::address::Upstream;
use crate::toxic::Toxic;
use crate::wire::{ApiError, Result, parse_object};

#[derive(Clone)]
pub struct Proxy {
    pub name: String,
    /// The address that the client asked for, whose port may be 0. The policy judges this one.
    pub requested_listen: SocketAddr,
    /// The address that was bound.
    pub listen: SocketAddr,
    pub upstream: Upstream,
    /// This is `None` while the proxy is disabled.
    pub name_on_agent: Option<String>,
    /// The oldest comes first.
    pub toxics: Vec<Toxic>,
}

/// The body of a request that creates or updates a proxy.
#[derive(Deserialize)]
pub struct ProxyRequest {
    pub name: Option<String>,
    listen: Option<String>,
    pub upstream: Option<String>,
    pub enabled: Option<bool>,
}

impl ProxyRequest {
    /// A new proxy needs a name and an upstream. `error_suffix` says which entry of a list this is.
    pub fn parse_new(json: Value, error_suffix: &str) -> Result<Self> {
        let request: Self = parse_object(json)?;
        for (field, value) in [("name", &request.name), ("upstream", &request.upstream)] {
            if value.as_deref().is_none_or(str::is_empty) {
                let message = format!("missing required field: {field}{error_suffix}");
                return Err(ApiError::bad_request(message));
            }
        }
        Ok(request)
    }

    /// An empty address counts as none.
    pub fn listen(&self) -> Option<&str> {
        self.listen.as_deref().filter(|listen| !listen.is_empty())
    }
}

impl Proxy {
    pub fn new(name: String, listen: SocketAddr, upstream: Upstream) -> Self {
        let toxics = Vec::new();
        Self { name, requested_listen: listen, listen, upstream, name_on_agent: None, toxics }
    }

    pub fn is_enabled(&self) -> bool {
        self.name_on_agent.is_some()
    }

    pub fn to_json(&self) -> Value {
        json!({
            "name": self.name,
            "listen": self.listen,
            "upstream": self.upstream.text,
            "enabled": self.is_enabled(),
            "toxics": self.listed_toxics(),
        })
    }

    /// Toxiproxy lists the upstream toxics first.
    pub fn listed_toxics(&self) -> Vec<&Toxic> {
        let mut toxics = Vec::from_iter(&self.toxics);
        toxics.sort_by_key(|toxic| !toxic.is_upstream());
        toxics
    }

    pub fn toxic(&self, name: &str) -> Result<&Toxic> {
        Ok(&self.toxics[self.toxic_index(name)?])
    }

    pub fn toxic_index(&self, name: &str) -> Result<usize> {
        let index = self.toxics.iter().position(|toxic| toxic.name == name);
        index.ok_or_else(|| ApiError::new(404, "toxic not found"))
    }
}
