//! `brownout run`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use brownout_model::{ProxyBounds, Run};
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use crate::client::{Client, Who};
use crate::exit::{Error, Exit};
use crate::follow::{Command, Follower};
use crate::output::Output;
use crate::repeats::Repeats;
use crate::reports::Format;
use crate::session::{Purpose, Session};
use crate::signals::Signals;
use crate::{child, files};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario's file, or without --policy a stored one's ID or ID@VERSION
    scenario: PathBuf,
    #[command(flatten)]
    pub launch: Launch,
}

#[derive(clap::Args)]
pub struct Launch {
    /// Start an agent with this policy for as long as the run lasts. Without it, a running agent takes the run
    #[arg(long, value_name = "FILE", conflicts_with_all = ["agent", "no_wait", "idempotency_key", "person", "operator"])]
    policy: Option<PathBuf>,
    /// Which agent, where several could run it
    #[arg(long)]
    agent: Option<String>,
    /// Run it on every agent with this label, as one run. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label, conflicts_with_all = ["agent", "policy", "command", "hdr_log"])]
    labels: Vec<(String, String)>,
    /// Queue the run, print it and return
    #[arg(long, conflicts_with_all = ["command", "repeat", "hdr_log"])]
    no_wait: bool,
    /// A repeat of this command with the same key gets the first run
    #[arg(long, value_name = "KEY", conflicts_with_all = ["command", "repeat"])]
    idempotency_key: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,
    /// The change under test, such as a pull request, to be kept in the run's record
    #[arg(long)]
    change: Option<String>,
    #[command(flatten)]
    pub repeats: Repeats,
    /// A command to run under the faults, with BROWNOUT_PROXY_<NAME> set for each proxy
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    who: Who,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write it as KEY=VALUE")
}

pub fn run(Args { scenario, launch }: &Args, output: &Output) -> Result<Exit, Error> {
    if launch.policy.is_none() {
        return launch.start(json!({ "scenario": files::scenario_or_id(scenario)? }), output);
    }
    let scenario = files::scenario(scenario)?;
    launch.on_own_agent(|session| session.order(&scenario), output)
}

impl Launch {
    /// `order` is a request to start a run, which the flags complete.
    pub fn start(&self, order: Value, output: &Output) -> Result<Exit, Error> {
        if self.policy.is_some() {
            return self.on_own_agent(|_| order, output);
        }
        self.command.first().map(child::ensure_runnable).transpose()?;
        self.who.act(output, |client| self.on_platform(order, client, output))
    }

    fn on_own_agent(
        &self,
        order: impl FnOnce(&Session<'_>) -> Value,
        output: &Output,
    ) -> Result<Exit, Error> {
        self.command.first().map(child::ensure_runnable).transpose()?;
        let session = Session::start(
            files::policy(&self.policy.clone().unwrap_or_default())?,
            Purpose::Run,
            output,
        )?;
        let mut order = order(&session);
        self.repeats.suit(&order, output)?;
        order["change"] = json!(self.change);
        self.repeats.run(&session.client()?, &session.signals, output, || {
            session.run(order.clone(), &self.command)
        })
    }

    fn on_platform(
        &self,
        mut order: Value,
        client: &Client,
        output: &Output,
    ) -> Result<Exit, Error> {
        (order["agent"], order["change"], order["with_command"]) =
            (json!(self.agent), json!(self.change), json!(!self.command.is_empty()));
        let labels: BTreeMap<_, _> = self.labels.iter().cloned().collect();
        if labels.len() < self.labels.len() {
            return Err(Error::refused(
                "--label: an agent has one value for each key, and a key is given twice",
            ));
        } else if !labels.is_empty() {
            order["labels"] = json!(labels);
        }
        self.repeats.suit(&order, output)?;
        let (signals, start) = (Signals::watch()?, || {
            client.start_run(&order, self.idempotency_key.as_deref()).wait::<Run>()
        });
        if self.no_wait {
            return output.report_start(&start()?);
        }
        // A token that could start the run and not follow it is refused before anything starts.
        let agents: Value = client.get("agents", &[]).wait()?;
        self.repeats.run(client, &signals, output, || {
            let run = start()?;
            output.note(format_args!("{}: on {} in {}", run.id, run.executor, run.environment));
            let command = Command {
                words: &self.command,
                proxies: proxies_of(&run.executor, &agents),
                descriptor_limit: getrlimit(Resource::Nofile),
            };
            Follower { client, output, signals: Some(&signals), agent: None }
                .follow(run, Some(command))
        })
    }
}

fn proxies_of(agent: &str, agents: &Value) -> Vec<ProxyBounds> {
    let found =
        agents["items"].as_array().into_iter().flatten().find(|listed| listed["name"] == agent);
    found
        .and_then(|agent| serde_json::from_value(agent["policy"]["proxies"].clone()).ok())
        .unwrap_or_default()
}
