//! Starts the runs of a campaign or a trial, on an agent in this process or through a platform.

use std::ffi::OsString;
use std::fmt::Display;

use brownout_campaign::{Campaign, Error as CampaignError, Runner, check_targets};
use brownout_model::{Announcement, Run};
use brownout_policy::address::HttpUrl;
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Scenario, admit, admit_faults};
use serde_json::{Value, json};

use crate::agents::{self, ListedAgent};
use crate::client::Client;
use crate::command::UserCommand;
use crate::error::Error;
use crate::follow::RunFollower;
use crate::local_agent::{AgentMode, LocalAgent};
use crate::probe;
use crate::reporter::Reporter;
use crate::runtime::block_on;
use crate::signals::Signals;

pub struct CampaignRunner<'a> {
    agent: CampaignAgent<'a>,
    reporter: &'a dyn Reporter,
}

/// The agent that takes a campaign's runs.
enum CampaignAgent<'a> {
    Local(Box<LocalAgent<'a>>),
    Remote { client: &'a Client, name: String, signals: Signals },
}

impl<'a> CampaignRunner<'a> {
    /// Starts an agent with `policy`, if that policy accepts the whole campaign.
    pub fn local(
        campaign: &Campaign,
        policy: Policy,
        reporter: &'a dyn Reporter,
    ) -> Result<Self, Error> {
        check_against_policy(campaign, &policy)?;
        let agent = LocalAgent::start(policy, AgentMode::Private, reporter)?;
        Ok(Self { agent: CampaignAgent::Local(Box::new(agent)), reporter })
    }

    pub fn remote(
        campaign: &Campaign,
        client: &'a Client,
        reporter: &'a dyn Reporter,
    ) -> Result<Self, Error> {
        let name = choose_agent(campaign, client)?;
        let agent = CampaignAgent::Remote { client, name, signals: Signals::watch()? };
        Ok(Self { agent, reporter })
    }
}

/// Checks the deny list and every scenario against a policy, and sends nothing to any target.
pub fn check_against_policy(campaign: &Campaign, policy: &Policy) -> Result<(), Error> {
    let announcement = Announcement::new(policy, "", std::iter::repeat(String::new()));
    check_targets(campaign, &announcement)?;
    for scenario in campaign.scenarios() {
        admit(scenario, policy).map_err(|reason| scenario_refused(scenario, reason))?;
    }
    Ok(())
}

/// Returns the name of the connected agent that will take the runs, after the same checks as
/// [`check_against_policy`].
pub fn choose_agent(campaign: &Campaign, client: &Client) -> Result<String, Error> {
    let mut candidates = connected_agents(client)?;
    if let Some(wanted) = &campaign.plan.agent {
        candidates.retain(|agent| agent.name == *wanted);
    }
    let [agent] = &candidates[..] else {
        return Err(Error::refused(match &campaign.plan.agent {
            Some(wanted) => format!("no agent named `{wanted}` is connected"),
            None => format!(
                "{} agents are connected; name a `policy` or an `agent` in the plan",
                candidates.len()
            ),
        }));
    };
    check_targets(campaign, &agent.policy)?;
    if let Some(bounds) = agent.policy.fault_bounds() {
        for scenario in campaign.scenarios() {
            admit_faults(scenario, &bounds).map_err(|reason| scenario_refused(scenario, reason))?;
        }
    }
    Ok(agent.name.clone())
}

fn connected_agents(client: &Client) -> Result<Vec<ListedAgent>, Error> {
    let mut agents = block_on(agents::list(client))?;
    agents.retain(|agent| agent.is_connected);
    Ok(agents)
}

fn scenario_refused(scenario: &Scenario, reason: impl Display) -> Error {
    Error::refused(format!("the scenario `{}` is refused: {reason}", scenario.name))
}

impl Runner for CampaignRunner<'_> {
    fn agent(&self) -> Result<Announcement, CampaignError> {
        let (client, name) = match &self.agent {
            CampaignAgent::Local(local) => return Ok(local.agent.served_policy().announcement()),
            CampaignAgent::Remote { client, name, .. } => (client, name),
        };
        match connected_agents(client)?.into_iter().find(|agent| agent.name == *name) {
            Some(agent) => Ok(agent.policy),
            None => {
                Err(Error::internal(format!("the agent `{name}` is no longer connected")).into())
            }
        }
    }

    fn run(&self, scenario: &Scenario, argv: &[OsString]) -> Result<Run, CampaignError> {
        let (client, name, signals) = match &self.agent {
            CampaignAgent::Local(local) => return Ok(local.run(local.prepare_run(scenario), argv)?),
            CampaignAgent::Remote { client, name, signals } => (client, name, signals),
        };
        let request =
            json!({ "scenario": scenario, "agent": name, "with_command": !argv.is_empty() });
        let run: Run = client.start_run(&request, None).fetch_blocking()?;
        if run.awaits_confirmation() {
            client.cancel_run(&run.id).fetch_blocking::<Value>()?;
            return Err(
                Error::refused(format!("the agent `{name}` now counts as production")).into()
            );
        }
        // A campaign's command line sets the proxies' variables itself.
        let command = UserCommand::new(argv, &[]);
        let follower = RunFollower {
            client,
            reporter: self.reporter,
            signals: Some(signals),
            local_agent: None,
        };
        Ok(follower.follow(run, Some(command))?)
    }

    fn fetch(&self, url: &HttpUrl, headers: &[(String, String)]) -> Result<Vec<u8>, String> {
        probe::fetch(url, headers)
    }

    fn is_stopping(&self) -> bool {
        match &self.agent {
            CampaignAgent::Local(local) => local.signals.is_stop_requested(),
            CampaignAgent::Remote { signals, .. } => signals.is_stop_requested(),
        }
    }

    fn log(&self, line: &str) {
        self.reporter.write_log(line.into());
    }
}
