//! The proxies that clients have made, and keeping the agent in step with them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Instant;

use brownout_agent::Agent;
use brownout_policy::address::Endpoint;
use brownout_policy::owner::Toxiproxy;
use brownout_policy::scenario::{MAX_FAULTS, Scenario, admit_faults};
use serde::Deserialize;
use serde_json::{Value, json};

use super::faults::Faults;
use super::toxic::{Toxic, checked_name};
use super::wire::{Problem, Result, fields};

const MAX_PROXIES: usize = 256;
/// On all proxies together. Half of what a run can have, so that one is never full as it starts.
const MAX_TOXICS: usize = MAX_FAULTS / 2;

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
        self.terms()?.proxy(&name, listen, &upstream, &[]).map_err(|why| Problem::new(400, why))?;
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
        self.terms()?.proxy(name, wanted, &upstream, &[]).map_err(|why| Problem::new(400, why))?;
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

    pub async fn add_toxic(&mut self, name: &str, body: Value) -> Result<Toxic> {
        let (proxy, bounds) = (self.get(name)?, self.terms()?.bounds);
        let toxic = Toxic::new(body, &bounds)?;
        if proxy.toxic(&toxic.name).is_ok() {
            return Err(Problem::new(409, "toxic already exists"));
        } else if self.by_name.values().map(|proxy| proxy.toxics.len()).sum::<usize>() >= MAX_TOXICS
        {
            return Err(Problem::new(
                400,
                format!("there are at most {MAX_TOXICS} toxics at a time"),
            ));
        }
        self.check(name, &toxic)?;
        let toxic = self.start(name, toxic).await?;
        self.get_mut(name)?.toxics.push(toxic.clone());
        self.renew_if_full().await.map(|()| toxic)
    }

    /// If the new one is refused, the old one goes on.
    pub async fn update_toxic(
        &mut self,
        name: &str,
        toxic_name: &str,
        body: Value,
    ) -> Result<Toxic> {
        let old = self.get(name)?.toxic(toxic_name)?.clone();
        let new = old.updated(body, &self.terms()?.bounds)?;
        if json!(new) == json!(old) {
            return Ok(old);
        }
        self.check(name, &new)?;
        if let Some(handle) = &old.live {
            self.faults.end(handle).await?;
        }
        let started = self.start(name, new).await;
        let standing = match &started {
            Ok(new) => new.clone(),
            Err(_) => self.start(name, old).await?,
        };
        self.get_mut(name)?
            .toxics
            .iter_mut()
            .filter(|toxic| toxic.name == toxic_name)
            .for_each(|toxic| *toxic = standing.clone());
        self.renew_if_full().await.and(started)
    }

    pub async fn remove_toxic(&mut self, name: &str, toxic_name: &str) -> Result<()> {
        if let Some(handle) = &self.get(name)?.toxic(toxic_name)?.live {
            self.faults.end(handle).await?;
        }
        self.get_mut(name).map(|proxy| proxy.toxics.retain(|toxic| toxic.name != toxic_name))
    }

    /// Whether it fits the bounds beside the proxy's others, before anything is disturbed for it.
    fn check(&self, name: &str, toxic: &Toxic) -> Result<()> {
        let (proxy, terms, mut policy) =
            (self.get(name)?, self.terms()?, self.agent()?.site().policy.clone());
        let refused =
            |why: &dyn std::fmt::Display| Problem::new(400, format!("the toxic is refused: {why}"));
        let guest =
            terms.proxy(name, proxy.wanted, &proxy.upstream, &[]).map_err(|why| refused(&why))?;
        let others = proxy.toxics.iter().filter(|other| other.name != toxic.name);
        let faults: Vec<_> = [toxic]
            .into_iter()
            .chain(others)
            .filter_map(|toxic| toxic.fault(&guest.name, &terms.bounds))
            .collect();
        if faults.is_empty() {
            return Ok(());
        }
        policy.proxies = vec![guest];
        let together = Scenario::from_json(&json!({ "fault": faults }))
            .map_err(|problem| refused(&problem))?;
        admit_faults(&together, &policy).map_err(|why| refused(&why))
    }

    async fn start(&self, name: &str, mut toxic: Toxic) -> Result<Toxic> {
        let bounds = self.terms()?.bounds;
        toxic.live =
            match self.get(name)?.guest.as_ref().and_then(|guest| toxic.fault(guest, &bounds)) {
                Some(fault) => Some(self.faults.add(&fault).await?),
                None => None,
            };
        Ok(toxic)
    }

    /// One that is refused is dropped, so that none is listed and does nothing.
    async fn start_toxics(&mut self, name: &str) -> Result<()> {
        let mut outcome = Ok(());
        for toxic in std::mem::take(&mut self.get_mut(name)?.toxics) {
            match self.start(name, toxic).await {
                Ok(toxic) => self.get_mut(name)?.toxics.push(toxic),
                Err(problem) => outcome = Err(problem),
            }
        }
        outcome
    }

    async fn end_toxics(&mut self, name: &str) -> Result<()> {
        for handle in self.get(name)?.toxics.iter().filter_map(|toxic| toxic.live.as_ref()) {
            self.faults.end(handle).await?;
        }
        self.get_mut(name).map(|proxy| proxy.toxics.iter_mut().for_each(|toxic| toxic.live = None))
    }

    /// A run takes only so many faults, so one that never falls quiet has to give way to a new one.
    async fn renew_if_full(&mut self) -> Result<()> {
        let mut live = self
            .by_name
            .values()
            .flat_map(|proxy| &proxy.toxics)
            .filter_map(|toxic| toxic.live.as_ref());
        let Some(run) =
            live.find(|handle| handle.index + 1 >= MAX_FAULTS).map(|handle| handle.run.clone())
        else {
            return Ok(());
        };
        self.faults.cancel(&run).await?;
        for name in Vec::from_iter(self.by_name.keys().cloned()) {
            self.start_toxics(&name).await?;
        }
        Ok(())
    }
}

fn not_found() -> Problem {
    Problem::new(404, "proxy not found")
}
