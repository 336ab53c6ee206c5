//! Changes one proxy's toxics, and keeps their faults in step with them.

use std::fmt::Display;

use brownout_policy::scenario::{Scenario, admit_faults};
use serde_json::{Value, json};

use crate::agent::AgentHandle;
use crate::faults::FaultClient;
use crate::proxy::Proxy;
use crate::toxic::Toxic;
use crate::wire::{ApiError, Result};

pub struct ToxicController {
    agent: AgentHandle,
    faults: FaultClient,
}

impl ToxicController {
    pub fn new(agent: AgentHandle, faults: FaultClient) -> Self {
        Self { agent, faults }
    }

    pub async fn add(&self, proxy: &mut Proxy, toxic: Toxic) -> Result<Toxic> {
        self.check_bounds(proxy, &toxic)?;
        let toxic = self.start(proxy, toxic).await?;
        proxy.toxics.push(toxic.clone());
        Ok(toxic)
    }

    /// If the updated toxic cannot be started, the old one is started again.
    pub async fn update(&self, proxy: &mut Proxy, name: &str, body: Value) -> Result<Toxic> {
        let index = proxy.toxic_index(name)?;
        let old = proxy.toxics[index].clone();
        let new = old.updated(body, &self.agent.settings()?.bounds)?;
        if json!(new) == json!(old) {
            return Ok(old);
        }
        self.check_bounds(proxy, &new)?;
        self.end(&old).await?;
        let started = self.start(proxy, new).await;
        proxy.toxics[index] = match &started {
            Ok(new) => new.clone(),
            Err(_) => self.start(proxy, old).await?,
        };
        started
    }

    pub async fn remove(&self, proxy: &mut Proxy, name: &str) -> Result<()> {
        let index = proxy.toxic_index(name)?;
        self.end(&proxy.toxics[index]).await?;
        proxy.toxics.remove(index);
        Ok(())
    }

    /// A toxic that is refused is dropped, so that the API never lists one that has no effect.
    pub async fn start_all(&self, proxy: &mut Proxy) -> Result<()> {
        let mut outcome = Ok(());
        for toxic in std::mem::take(&mut proxy.toxics) {
            match self.start(proxy, toxic).await {
                Ok(toxic) => proxy.toxics.push(toxic),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Ends the toxics' faults. The toxics themselves stay on the proxy.
    pub async fn end_all(&self, proxy: &mut Proxy) -> Result<()> {
        for toxic in &proxy.toxics {
            self.end(toxic).await?;
        }
        for toxic in &mut proxy.toxics {
            toxic.live_fault = None;
        }
        Ok(())
    }

    async fn start(&self, proxy: &Proxy, mut toxic: Toxic) -> Result<Toxic> {
        let bounds = self.agent.settings()?.bounds;
        toxic.live_fault = None;
        if let Some(name_on_agent) = &proxy.name_on_agent
            && let Some(fault) = toxic.to_fault(name_on_agent, &bounds)
        {
            toxic.live_fault = Some(self.faults.start(&fault).await?);
        }
        Ok(toxic)
    }

    async fn end(&self, toxic: &Toxic) -> Result<()> {
        match &toxic.live_fault {
            Some(fault) => self.faults.end(fault).await,
            None => Ok(()),
        }
    }

    /// Checks that the toxic and the proxy's others together fit the policy's bounds. This comes
    /// first, so that a refused change disturbs no live fault.
    fn check_bounds(&self, proxy: &Proxy, toxic: &Toxic) -> Result<()> {
        let settings = self.agent.settings()?;
        let proxy_policy = settings
            .proxy(&proxy.name, proxy.requested_listen, &proxy.upstream.endpoint, &[])
            .map_err(toxic_refused)?;
        let others = proxy.toxics.iter().filter(|other| other.name != toxic.name);
        let mut faults = Vec::new();
        for toxic in std::iter::once(toxic).chain(others) {
            faults.extend(toxic.to_fault(&proxy_policy.name, &settings.bounds));
        }
        if faults.is_empty() {
            return Ok(());
        }
        let scenario = Scenario::from_json(&json!({ "fault": faults })).map_err(toxic_refused)?;
        let mut policy = self.agent.upgrade()?.served_policy().policy.clone();
        policy.proxies = vec![proxy_policy];
        admit_faults(&scenario, &policy).map_err(toxic_refused)
    }
}

fn toxic_refused(reason: impl Display) -> ApiError {
    ApiError::bad_request(format!("the toxic is refused: {reason}"))
}
