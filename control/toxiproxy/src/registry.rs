//! Holds the proxies that clients have created, and keeps the agent in step with them.

use std::collections::BTreeMap;
use std::time::Instant;

use brownout_agent::ByteCounts;
use brownout_policy::scenario::MAX_FAULTS;
use serde_json::Value;
use tokio::task::block_in_place;

use crate::address::{check_allowed, parse_upstream, resolve_listen_address};
use crate::agent::AgentHandle;
use crate::faults::FaultClient;
use crate::proxy::{Proxy, ProxyRequest};
use crate::toxic::Toxic;
use crate::toxics::ToxicController;
use crate::wire::{ApiError, Result, check_name, parse_object};

const MAX_PROXIES: usize = 256;
/// The limit for all proxies together. It is half of a run's faults, so that a new run which takes
/// over every toxic still has room for more.
const MAX_TOXICS: usize = MAX_FAULTS / 2;

pub struct ProxyRegistry {
    agent: AgentHandle,
    faults: FaultClient,
    toxics: ToxicController,
    proxies: BTreeMap<String, Proxy>,
}

impl ProxyRegistry {
    pub fn new(agent: AgentHandle, faults: FaultClient) -> Self {
        let toxics = ToxicController::new(agent.clone(), faults.clone());
        Self { agent, faults, toxics, proxies: BTreeMap::new() }
    }

    pub fn proxies(&self) -> impl Iterator<Item = &Proxy> {
        self.proxies.values()
    }

    pub fn get(&self, name: &str) -> Result<&Proxy> {
        self.proxies.get(name).ok_or_else(proxy_not_found)
    }

    /// The bytes sent upstream and downstream, on connections that have ended since the proxy was
    /// enabled.
    pub fn bytes_transferred(&self, proxy: &Proxy) -> ByteCounts {
        match (self.agent.upgrade(), &proxy.name_on_agent) {
            (Ok(agent), Some(name)) => agent.monitor().tcp_bytes(name),
            _ => ByteCounts::default(),
        }
    }

    /// Forgets the toxics that have expired, or whose faults someone has stopped.
    pub async fn drop_ended_toxics(&mut self) -> Result<()> {
        let live_faults = self.faults.list_live().await?;
        let now = Instant::now();
        for proxy in self.proxies.values_mut() {
            proxy.toxics.retain(|toxic| match &toxic.live_fault {
                Some(fault) => live_faults.contains(fault),
                None => now < toxic.expires_at,
            });
        }
        Ok(())
    }

    pub async fn create(&mut self, body: Value) -> Result<Value> {
        let request = ProxyRequest::parse_new(body, "")?;
        if self.proxies.contains_key(request.name.as_deref().unwrap_or_default()) {
            return Err(ApiError::new(409, "proxy already exists"));
        }
        self.create_or_replace(request).await
    }

    /// Adds each proxy to `created` as it goes, because an error response lists those too.
    pub async fn populate(&mut self, body: Value, created: &mut Vec<Value>) -> Result<()> {
        let entries: Vec<Value> = serde_json::from_value(body).map_err(ApiError::bad_body)?;
        let mut requests = Vec::new();
        for (index, entry) in entries.into_iter().enumerate() {
            requests.push(ProxyRequest::parse_new(entry, &format!(" at proxy {}", index + 1))?);
        }
        for request in requests {
            created.push(self.create_or_replace(request).await?);
        }
        Ok(())
    }

    pub async fn update(&mut self, name: &str, body: Value) -> Result<Value> {
        let old = self.get(name)?.clone();
        let request: ProxyRequest = parse_object(body)?;
        let upstream = match &request.upstream {
            Some(upstream) => parse_upstream(upstream)?,
            None => old.upstream.clone(),
        };
        let listen = match request.listen() {
            Some(listen) => resolve_listen_address(listen).await?,
            None => old.listen,
        };
        let requested_listen = if listen == old.listen { old.requested_listen } else { listen };
        check_allowed(&self.agent.settings()?, name, requested_listen, &upstream.endpoint).await?;

        let should_enable = request.enabled.unwrap_or(old.is_enabled());
        if !should_enable || listen != old.listen || upstream.text != old.upstream.text {
            self.disable(name).await?;
            let proxy = self.proxies.get_mut(name).ok_or_else(proxy_not_found)?;
            proxy.requested_listen = requested_listen;
            proxy.listen = listen;
            proxy.upstream = upstream;
        }
        if should_enable {
            self.enable(name).await?;
        }
        Ok(self.get(name)?.to_json())
    }

    pub async fn delete(&mut self, name: &str) -> Result<()> {
        self.disable(name).await?;
        self.proxies.remove(name);
        Ok(())
    }

    /// Removes every toxic and enables every proxy.
    pub async fn reset(&mut self) -> Result<()> {
        for proxy in self.proxies.values_mut() {
            self.toxics.end_all(proxy).await?;
            proxy.toxics.clear();
        }
        let names: Vec<_> = self.proxies.keys().cloned().collect();
        for name in &names {
            self.enable(name).await?;
        }
        Ok(())
    }

    pub async fn add_toxic(&mut self, name: &str, body: Value) -> Result<Toxic> {
        let toxic_count: usize = self.proxies().map(|proxy| proxy.toxics.len()).sum();
        let proxy = self.proxies.get_mut(name).ok_or_else(proxy_not_found)?;
        let toxic = Toxic::new(body, &self.agent.settings()?.bounds)?;
        if proxy.toxic(&toxic.name).is_ok() {
            return Err(ApiError::new(409, "toxic already exists"));
        }
        if toxic_count >= MAX_TOXICS {
            let message = format!("there are at most {MAX_TOXICS} toxics at a time");
            return Err(ApiError::bad_request(message));
        }
        let toxic = self.toxics.add(proxy, toxic).await?;
        self.replace_run_if_full().await?;
        Ok(toxic)
    }

    pub async fn update_toxic(
        &mut self,
        name: &str,
        toxic_name: &str,
        body: Value,
    ) -> Result<Toxic> {
        let proxy = self.proxies.get_mut(name).ok_or_else(proxy_not_found)?;
        let updated = self.toxics.update(proxy, toxic_name, body).await;
        // A failed update may have started the old toxic again, which also adds a fault to the run.
        self.replace_run_if_full().await?;
        updated
    }

    pub async fn remove_toxic(&mut self, name: &str, toxic_name: &str) -> Result<()> {
        let proxy = self.proxies.get_mut(name).ok_or_else(proxy_not_found)?;
        self.toxics.remove(proxy, toxic_name).await
    }

    /// An existing proxy with the same name and addresses is left as it is.
    async fn create_or_replace(&mut self, request: ProxyRequest) -> Result<Value> {
        let name = request.name.as_deref().unwrap_or_default();
        check_name(name)?;
        let upstream = parse_upstream(request.upstream.as_deref().unwrap_or_default())?;
        let listen = match request.listen() {
            Some(listen) => resolve_listen_address(listen).await?,
            None => (self.agent.settings()?.listen.ip(), 0).into(),
        };
        check_allowed(&self.agent.settings()?, name, listen, &upstream.endpoint).await?;

        if let Some(old) = self.proxies.get(name) {
            if listen.port() != 0 && old.listen == listen && old.upstream.text == upstream.text {
                return Ok(old.to_json());
            }
            self.delete(name).await?;
        } else if self.proxies.len() >= MAX_PROXIES {
            return Err(ApiError::bad_request(format!("there are at most {MAX_PROXIES} proxies")));
        }
        self.proxies.insert(name.into(), Proxy::new(name.into(), listen, upstream));
        if request.enabled != Some(false)
            && let Err(error) = self.enable(name).await
        {
            self.delete(name).await?;
            return Err(error);
        }
        Ok(self.get(name)?.to_json())
    }

    async fn enable(&mut self, name: &str) -> Result<()> {
        let agent = self.agent.upgrade()?;
        let settings = self.agent.settings()?;
        let proxy = self.proxies.get_mut(name).ok_or_else(proxy_not_found)?;
        if proxy.is_enabled() {
            return Ok(());
        }
        let mut proxy_policy = settings
            .proxy(
                name,
                proxy.requested_listen,
                &proxy.upstream.endpoint,
                &agent.served_policy().policy.proxies,
            )
            .map_err(ApiError::internal)?;
        // A proxy that asked for any free port gets the same one back when it is enabled again.
        proxy_policy.listen = proxy.listen;
        let name_on_agent = proxy_policy.name.clone();
        proxy.listen =
            block_in_place(|| agent.add_dynamic_proxy(proxy_policy)).map_err(ApiError::internal)?;
        proxy.name_on_agent = Some(name_on_agent.clone());
        self.faults.wait_for_proxy(&name_on_agent).await?;
        self.toxics.start_all(proxy).await
    }

    /// Connections are closed before the faults end, so that no bytes held by a toxic get through.
    async fn disable(&mut self, name: &str) -> Result<()> {
        let agent = self.agent.upgrade()?;
        let proxy = self.proxies.get_mut(name).ok_or_else(proxy_not_found)?;
        if let Some(name_on_agent) = proxy.name_on_agent.take() {
            block_in_place(|| agent.remove_dynamic_proxy(name_on_agent))
                .map_err(ApiError::internal)?;
        }
        self.toxics.end_all(proxy).await
    }

    /// A run lasts while any of its faults is live, and takes only [`MAX_FAULTS`] in all. When it has
    /// taken its last, it is cancelled and every toxic starts again in a new run.
    async fn replace_run_if_full(&mut self) -> Result<()> {
        let toxics = self.proxies.values().flat_map(|proxy| &proxy.toxics);
        let mut live_faults = toxics.filter_map(|toxic| toxic.live_fault.as_ref());
        let Some(last_fault) = live_faults.find(|fault| fault.index + 1 >= MAX_FAULTS) else {
            return Ok(());
        };
        self.faults.cancel_run(&last_fault.run).await?;
        for proxy in self.proxies.values_mut() {
            self.toxics.start_all(proxy).await?;
        }
        Ok(())
    }
}

fn proxy_not_found() -> ApiError {
    ApiError::new(404, "proxy not found")
}
