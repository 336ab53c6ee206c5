//! Access to the agent that serves the proxies.

use std::sync::{Arc, Weak};

use brownout_agent::Agent;
use brownout_policy::policy_file::Toxiproxy;

use crate::wire::{ApiError, Result};

/// The reference is weak because the routes outlive the agent, and must not keep it from stopping.
#[derive(Clone)]
pub struct AgentHandle(Weak<Agent>);

impl AgentHandle {
    pub fn new(agent: &Arc<Agent>) -> Self {
        Self(Arc::downgrade(agent))
    }

    pub fn upgrade(&self) -> Result<Arc<Agent>> {
        self.0.upgrade().ok_or_else(|| ApiError::internal("the agent is stopping"))
    }

    /// The policy's `[toxiproxy]` as it is now, since a reload may change it.
    pub fn settings(&self) -> Result<Toxiproxy> {
        let settings = self.upgrade()?.served_policy().policy.toxiproxy.clone();
        settings.ok_or_else(|| ApiError::internal("the policy has no [toxiproxy]"))
    }
}
