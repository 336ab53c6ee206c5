//! The proxies that clients have made, and keeping the agent in step with them.

mod toxics;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use brownout_agent::Agent;
use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::Toxiproxy;
use serde::Deserialize;
use serde_json::{Value, json};

use super::faults::Faults;
use super::toxic::{Toxic, checked_name};
use super::wire::{Problem, Result, fields};

const MAX_PROXIES: usize = 256;
const LOOKUP_PATIENCE: Duration = Duration::from_millis(250);

pub struct Proxies {
    /// The routes outlive the agent, and must not keep it from stopping.
    agent: Weak<Agent>,
    faults: Faults,
    by_name: BTreeMap<String, Proxy>,
}

#[derive(Clone)]
pub struct Proxy {
    name: String,
    /// As it was asked for, and as it was bound.
    wanted: SocketAddr,
    pub listen: SocketAddr,
    pub upstream: Endpoint,
    /// Its name on the agent, while it is enabled.
    guest: Option<String>,
    /// By age.
    toxics: Vec<Toxic>,
}

#[derive(Deserialize)]
struct Given {
    name: Option<String>,
    listen: Option<String>,
    upstream: Option<String>,
    enabled: Option<bool>,
}

impl Given {
    fn complete(json: Value, place: &str) -> Result<Self> {
        let given: Self = fields(json)?;
        let missing = [("name", &given.name), ("upstream", &given.upstream)]
            .into_iter()
            .find(|(_, value)| value.as_deref().unwrap_or("").is_empty());
        match missing {
            Some((field, _)) => {
                Err(Problem::new(400, format!("missing required field: {field}{place}")))
            }
            None => Ok(given),
        }
    }
}

impl Proxy {
    pub fn json(&self) -> Value {
        json!({ "name": self.name, "listen": self.listen, "upstream": self.upstream.to_string(), "enabled": self.guest.is_some(), "toxics": self.toxics() })
    }

    pub fn toxics(&self) -> Vec<&Toxic> {
        let mut toxics = Vec::from_iter(&self.toxics);
        toxics.sort_by_key(|toxic| !toxic.is_upstream());
        toxics
    }

    pub fn toxic(&self, name: &str) -> Result<&Toxic> {
        self.toxics
            .iter()
            .find(|toxic| toxic.name == name)
            .ok_or_else(|| Problem::new(404, "toxic not found"))
    }
}

fn upstream(text: &str) -> Result<Endpoint> {
    Endpoint::parse(text.trim()).map_err(|why| Problem::bad_body(format!("upstream: {why}")))
}

/// Refuses a proxy that the terms do not allow.
async fn check(
    terms: &Toxiproxy,
    name: &str,
    listen: SocketAddr,
    upstream: &Endpoint,
) -> Result<()> {
    terms.proxy(name, listen, upstream, &[]).map_err(|why| Problem::new(400, why))?;
    // The name need not resolve yet. This lookup only gives an early error, since each dial checks again.
    let lookup = tokio::net::lookup_host((upstream.host.as_str(), upstream.port));
    let Ok(Ok(found)) = tokio::time::timeout(LOOKUP_PATIENCE, lookup).await else { return Ok(()) };
    let addresses: Vec<_> = found.map(|address| address.ip()).collect();
    terms.check_link_local(upstream, &addresses).map_err(|why| Problem::new(400, why))
}

pub async fn resolve(listen: &str) -> Result<SocketAddr> {
    let listen = if listen.starts_with(':') { format!("0.0.0.0{listen}") } else { listen.into() };
    let found = tokio::net::lookup_host(&listen)
        .await
        .map_err(|error| Problem::new(500, format!("listen tcp {listen:.100}: {error}")))?;
    found
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| Problem::new(500, "listen: the name has no address"))
}

impl Proxies {
    pub fn new(agent: &Arc<Agent>, faults: Faults) -> Self {
        Self { agent: Arc::downgrade(agent), faults, by_name: BTreeMap::new() }
    }

    fn agent(&self) -> Result<Arc<Agent>> {
        self.agent.upgrade().ok_or_else(|| Problem::new(500, "the agent is stopping"))
    }

    fn terms(&self) -> Result<Toxiproxy> {
        self.agent()?
            .site()
            .policy
            .toxiproxy
            .clone()
            .ok_or_else(|| Problem::new(500, "the policy has no [toxiproxy]"))
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &Proxy)> {
        self.by_name.iter()
    }

    pub fn get(&self, name: &str) -> Result<&Proxy> {
        self.by_name.get(name).ok_or_else(not_found)
    }

    fn get_mut(&mut self, name: &str) -> Result<&mut Proxy> {
        self.by_name.get_mut(name).ok_or_else(not_found)
    }

    /// Upstream and downstream, on the connections that have ended since it was enabled.
    pub fn bytes(&self, proxy: &Proxy) -> [u64; 2] {
        self.agent()
            .ok()
            .zip(proxy.guest.as_ref())
            .map(|(agent, name)| agent.monitor().tcp_bytes(name))
            .unwrap_or_default()
    }

    /// Forgets the toxics that have run out, or that someone has stopped.
    pub async fn refresh(&mut self) -> Result<()> {
        let (live, now) = (self.faults.live().await?, Instant::now());
        for proxy in self.by_name.values_mut() {
            proxy.toxics.retain(|toxic| {
                toxic.live.as_ref().map_or(now < toxic.ends_at, |handle| live.contains(handle))
            });
        }
        Ok(())
    }

    pub async fn create(&mut self, body: Value) -> Result<Value> {
        let given = Given::complete(body, "")?;
        if self.by_name.contains_key(given.name.as_deref().unwrap_or_default()) {
            return Err(Problem::new(409, "proxy already exists"));
        }
        self.put(given).await
    }

    /// On an error, also those that were done before it.
    pub async fn populate(&mut self, body: Value) -> Result<Vec<Value>, (Problem, Vec<Value>)> {
        let entries: Result<Vec<Value>> = serde_json::from_value(body).map_err(Problem::bad_body);
        let check = |(number, entry)| Given::complete(entry, &format!(" at proxy {number}"));
        let entries: Result<Vec<Given>> =
            entries.and_then(|entries| (1_usize..).zip(entries).map(check).collect());
        let mut done = Vec::new();
        for given in entries.map_err(|problem| (problem, Vec::new()))? {
            match self.put(given).await {
                Ok(proxy) => done.push(proxy),
                Err(problem) => return Err((problem, done)),
            }
        }
        Ok(done)
    }

    /// One of the same name is left as it is if it has the same addresses, and is otherwise replaced.
    async fn put(&mut self, given: Given) -> Result<Value> {
        let (name, upstream) = (
            checked_name(given.name.unwrap_or_default())?,
            upstream(&given.upstream.unwrap_or_default())?,
        );
        let listen = match given.listen.filter(|listen| !listen.is_empty()) {
            Some(listen) => resolve(&listen).await?,
            None => (self.terms()?.listen.ip(), 0).into(),
        };
        check(&self.terms()?, &name, listen, &upstream).await?;
        match self.by_name.get(&name) {
            Some(old)
                if (old.listen, &old.upstream) == (listen, &upstream) && listen.port() != 0 =>
            {
                return Ok(old.json());
            }
            Some(_) => self.delete(&name).await?,
            None if self.by_name.len() >= MAX_PROXIES => {
                return Err(Problem::new(400, format!("there are at most {MAX_PROXIES} proxies")));
            }
            None => {}
        }
        self.by_name.insert(
            name.clone(),
            Proxy {
                name: name.clone(),
                wanted: listen,
                listen,
                upstream,
                guest: None,
                toxics: Vec::new(),
            },
        );
        if given.enabled != Some(false)
            && let Err(problem) = self.enable(&name).await
        {
            return self.delete(&name).await.and(Err(problem));
        }
        self.get(&name).map(Proxy::json)
    }

    pub async fn update(&mut self, name: &str, body: Value) -> Result<Value> {
        let (old, given) = (self.get(name)?.clone(), fields::<Given>(body)?);
        let upstream = given.upstream.as_deref().map_or(Ok(old.upstream.clone()), upstream)?;
        let listen = match given.listen.filter(|listen| !listen.is_empty()) {
            Some(listen) => resolve(&listen).await?,
            None => old.listen,
        };
        let (wanted, is_wanted) = (
            if listen == old.listen { old.wanted } else { listen },
            given.enabled.unwrap_or(old.guest.is_some()),
        );
        check(&self.terms()?, name, wanted, &upstream).await?;
        if !is_wanted || (listen, &upstream) != (old.listen, &old.upstream) {
            self.disable(name).await?;
            let proxy = self.get_mut(name)?;
            (proxy.wanted, proxy.listen, proxy.upstream) = (wanted, listen, upstream);
        }
        if is_wanted {
            self.enable(name).await?;
        }
        self.get(name).map(Proxy::json)
    }

    pub async fn delete(&mut self, name: &str) -> Result<()> {
        self.disable(name).await.map(|()| _ = self.by_name.remove(name))
    }

    pub async fn reset(&mut self) -> Result<()> {
        let names = Vec::from_iter(self.by_name.keys().cloned());
        for name in &names {
            self.end_toxics(name).await?;
            self.get_mut(name)?.toxics.clear();
        }
        for name in &names {
            self.enable(name).await?;
        }
        Ok(())
    }

    async fn enable(&mut self, name: &str) -> Result<()> {
        let (agent, terms, proxy) = (self.agent()?, self.terms()?, self.get(name)?);
        if proxy.guest.is_some() {
            return Ok(());
        }
        let mut guest = terms
            .proxy(name, proxy.wanted, &proxy.upstream, &agent.site().policy.proxies)
            .map_err(|why| Problem::new(500, why))?;
        // A free port stays the same when the proxy is enabled again.
        guest.listen = proxy.listen;
        let guest_name = guest.name.clone();
        let bound = tokio::task::block_in_place(|| agent.add_guest(guest))
            .map_err(|why| Problem::new(500, why))?;
        let proxy = self.get_mut(name)?;
        (proxy.listen, proxy.guest) = (bound, Some(guest_name.clone()));
        self.faults.await_proxy(&guest_name).await?;
        self.start_toxics(name).await
    }

    /// Its connections go first, so that nothing which a toxic held gets through.
    async fn disable(&mut self, name: &str) -> Result<()> {
        let agent = self.agent()?;
        if let Some(guest) = self.get_mut(name)?.guest.take() {
            tokio::task::block_in_place(|| agent.remove_guest(guest))
                .map_err(|why| Problem::new(500, why))?;
        }
        self.end_toxics(name).await
    }
}

fn not_found() -> Problem {
    Problem::new(404, "proxy not found")
}
