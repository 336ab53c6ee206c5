//! Connects an agent to its platform, and waits for the platform to accept it.

use brownout_agent::Agent;
use brownout_model::ToAgent;
use brownout_platform::{AgentIdentity, Link, Platform};
use brownout_policy::policy_file;

use super::websocket;
use crate::error::Error;

/// The platform to which an agent links.
pub(crate) enum LinkTarget {
    Embedded(Platform, AgentIdentity),
    Remote(policy_file::Platform),
}

impl LinkTarget {
    /// Returns the link, and the name by which the platform knows the agent. Successive values of
    /// `attempt` try a remote platform's replicas in turn.
    pub async fn connect(&self, agent: &Agent, attempt: usize) -> Result<(Link, String), Error> {
        let announcement = agent.served_policy().announcement();
        let mut link = match self {
            Self::Embedded(platform, identity) => platform.attach(identity, &announcement).await?,
            Self::Remote(platform) => websocket::connect(platform, attempt, &announcement).await?,
        };
        match link.to_agent.recv().await {
            Some(ToAgent::Welcome { name }) => {
                agent.send(ToAgent::Welcome { name: name.clone() });
                Ok((link, name))
            }
            Some(ToAgent::Rejected { why }) => Err(Error::refused(why)),
            _ => Err(Error::internal("the platform did not answer the agent's greeting")),
        }
    }
}
