//! `brownout run`: runs a scenario and prints its verdict.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use brownout_explore::{Session, TestBed};
use brownout_model::Run;
use brownout_policy::scenario::Scenario;
use brownout_runner::command::{UserCommand, ensure_runnable};
use brownout_runner::{
    AgentMode, Client, Error, LocalAgent, RunFollower, Signals, agents, block_on,
};
use serde_json::{Value, json};

use crate::auth::AuthArgs;
use crate::capture_flags::CaptureArgs;
use crate::exit::Exit;
use crate::files;
use crate::output::Output;
use crate::repeats::RepeatArgs;
use crate::report_format::ReportFormat;

#[derive(clap::Args)]
#[command(mut_group("capture_flags", |group| group.requires("capture")))]
pub struct Args {
    /// The scenario's file, or without --policy a stored one's ID or ID@VERSION
    scenario: PathBuf,
    #[command(flatten)]
    pub launch: LaunchArgs,
    /// Capture the command's connections, with no policy. A fault's `proxy` is then a host:port
    #[arg(long, requires = "command", conflicts_with_all = ["policy", "agent", "labels", "no_wait", "idempotency_key", "person", "operator"], help_heading = "Capture")]
    capture: bool,
    #[command(flatten, next_help_heading = "Capture")]
    capture_flags: CaptureArgs,
}

#[derive(clap::Args)]
pub struct LaunchArgs {
    /// Start an agent with this policy for as long as the run lasts. Without it, a running agent takes the run
    #[arg(long, value_name = "FILE", conflicts_with_all = ["agent", "no_wait", "idempotency_key", "person", "operator"])]
    policy: Option<PathBuf>,
    /// Which agent, where several could run it
    #[arg(long)]
    agent: Option<String>,
    /// Run it on every agent with this label, as one run. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label, conflicts_with_all = ["agent", "policy", "command", "hdr_log"])]
    labels: Vec<(String, String)>,
    /// Queue the run, print it and return
    #[arg(long, conflicts_with_all = ["command", "repeat", "hdr_log"])]
    no_wait: bool,
    /// A repeat of this command with the same key gets the first run
    #[arg(long, value_name = "KEY", conflicts_with_all = ["command", "repeat"])]
    idempotency_key: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<ReportFormat>,
    /// The change under test, such as a pull request, to be kept in the run's record
    #[arg(long)]
    change: Option<String>,
    #[command(flatten)]
    pub repeats: RepeatArgs,
    /// A command to run under the faults, with BROWNOUT_PROXY_<NAME> set for each proxy
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    auth: AuthArgs,
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

pub fn run(
    Args { scenario, launch, capture, capture_flags }: &Args,
    output: &Output,
) -> Result<Exit, Error> {
    if *capture {
        return launch.run_captured(&files::scenario(scenario)?, capture_flags, output);
    }
    let Some(policy_file) = &launch.policy else {
        return launch.start(json!({ "scenario": files::scenario_or_id(scenario)? }), output);
    };
    let scenario = files::scenario(scenario)?;
    launch.run_on_local_agent(policy_file, |local| local.prepare_run(&scenario), output)
}

impl LaunchArgs {
    /// Adds these flags to `run_request`, and starts the run.
    pub fn start(&self, run_request: Value, output: &Output) -> Result<Exit, Error> {
        if let Some(policy_file) = &self.policy {
            return self.run_on_local_agent(policy_file, |_| run_request, output);
        }
        ensure_runnable(&self.command)?;
        self.auth.with_client(output, |client| self.run_on_platform(run_request, client, output))
    }

    fn run_captured(
        &self,
        scenario: &Scenario,
        flags: &CaptureArgs,
        output: &Output,
    ) -> Result<Exit, Error> {
        ensure_runnable(&self.command)?;
        self.repeats.validate(&json!({ "scenario": scenario }), output)?;
        let options = flags.options(&self.command);
        // A differential run is several runs, of which only the last matters.
        let reporter = if scenario.findings_settings.is_differential {
            output.without_progress()
        } else {
            output.clone()
        };
        let session = Session::start(options.settings()?, "auto", AgentMode::Private, &reporter)?;
        self.repeats.run(&session.local.client()?, &session.local.signals, output, || {
            let mut test_bed = TestBed::new(&session, options.workload());
            test_bed.change.clone_from(&self.change);
            test_bed.run(scenario)
        })
    }

    fn run_on_local_agent(
        &self,
        policy_file: &Path,
        make_request: impl FnOnce(&LocalAgent<'_>) -> Value,
        output: &Output,
    ) -> Result<Exit, Error> {
        ensure_runnable(&self.command)?;
        let local = LocalAgent::start(files::policy(policy_file)?, AgentMode::Private, output)?;
        let mut run_request = make_request(&local);
        self.repeats.validate(&run_request, output)?;
        run_request["change"] = json!(self.change);
        self.repeats.run(&local.client()?, &local.signals, output, || {
            local.run(run_request.clone(), &self.command)
        })
    }

    fn run_on_platform(
        &self,
        mut run_request: Value,
        client: &Client,
        output: &Output,
    ) -> Result<Exit, Error> {
        run_request["agent"] = json!(self.agent);
        run_request["change"] = json!(self.change);
        run_request["with_command"] = json!(!self.command.is_empty());
        if !self.labels.is_empty() {
            run_request["labels"] = self.labels_json()?;
        }
        self.repeats.validate(&run_request, output)?;
        let signals = Signals::watch()?;
        let start_run = || {
            client.start_run(&run_request, self.idempotency_key.as_deref()).fetch_blocking::<Run>()
        };
        if self.no_wait {
            return output.print_started_run(&start_run()?);
        }
        // Listing the agents first also refuses a token that could start the run but not follow it.
        let agents = block_on(agents::list(client))?;
        let follower =
            RunFollower { client, reporter: output, signals: Some(&signals), local_agent: None };
        self.repeats.run(client, &signals, output, || {
            let run = start_run()?;
            output.log(format_args!("{}: on {} in {}", run.id, run.executor, run.environment));
            let agent = agents.iter().find(|agent| agent.name == run.executor);
            let proxies = agent.map(|agent| agent.policy.proxies.clone()).unwrap_or_default();
            follower.follow(run, Some(UserCommand::new(&self.command, &proxies)))
        })
    }

    fn labels_json(&self) -> Result<Value, Error> {
        let labels: BTreeMap<_, _> = self.labels.iter().cloned().collect();
        if labels.len() < self.labels.len() {
            return Err(Error::refused(
                "--label: an agent has one value for each key, and a key is given twice",
            ));
        }
        Ok(json!(labels))
    }
}
