//! `brownout run`.

use std::ffi::OsString;
use std::path::PathBuf;

use brownout_model::{ProxyBounds, Run};
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use super::Format;
use crate::client::{Client, Who};
use crate::exit::{Error, Exit};
use crate::follow::{Command, Follower};
use crate::output::Output;
use crate::session::{Purpose, Session};
use crate::signals::Signals;
use crate::{child, files};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario's file, or without --policy a stored one's ID or ID@VERSION
    scenario: PathBuf,
    /// Start an agent with this policy for as long as the run lasts. Without it, a running agent takes the run
    #[arg(long, value_name = "FILE", conflicts_with_all = ["agent", "no_wait", "idempotency_key", "person", "operator"])]
    policy: Option<PathBuf>,
    /// Which agent, where several could run it
    #[arg(long)]
    agent: Option<String>,
    /// Queue the run, print it and return
    #[arg(long, conflicts_with = "command")]
    no_wait: bool,
    /// A repeat of this command with the same key gets the first run
    #[arg(long, value_name = "KEY", conflicts_with = "command")]
    idempotency_key: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,
    /// The change under test, such as a pull request, to be kept in the run's record
    #[arg(long)]
    change: Option<String>,
    /// A command to run under the faults, with BROWNOUT_PROXY_<NAME> set for each proxy
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    who: Who,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    args.command.first().map(child::ensure_runnable).transpose()?;
    let Some(policy) = &args.policy else {
        let scenario = files::scenario_or_id(&args.scenario)?;
        return args.who.act(output, |client| on_platform(args, scenario, client, output));
    };
    let (scenario, policy) = (files::scenario(&args.scenario)?, files::policy(policy)?);
    let session = Session::start(policy, Purpose::Run, output)?;
    output.report(&session.run(scenario, &args.command, args.change.clone())?)
}

fn on_platform(
    args: &Args,
    scenario: Value,
    client: &Client,
    output: &Output,
) -> Result<Exit, Error> {
    let (signals, with_command) = (Signals::watch()?, !args.command.is_empty());
    // A token that could start the run and not follow it is refused before anything starts.
    let agents: Value =
        if args.no_wait { Value::Null } else { client.get("agents", &[]).wait()? };
    let start = client.post("runs", &[], &json!({ "scenario": scenario, "agent": args.agent, "change": args.change, "with_command": with_command }));
    let run: Run = start
        .with(|request| {
            args.idempotency_key
                .iter()
                .fold(request, |request, key| request.header("idempotency-key", key))
        })
        .wait()?;
    if args.no_wait {
        return output.report_start(&run);
    }
    output.note(format_args!("{}: on {} in {}", run.id, run.executor, run.environment));
    let proxies = proxies_of(&run.executor, &agents);
    let command =
        Command { words: &args.command, proxies, descriptor_limit: getrlimit(Resource::Nofile) };
    output.report(
        &Follower { client, output, signals: Some(&signals), agent: None }
            .follow(run, Some(command))?,
    )
}

fn proxies_of(agent: &str, agents: &Value) -> Vec<ProxyBounds> {
    let found =
        agents["items"].as_array().into_iter().flatten().find(|listed| listed["name"] == agent);
    found
        .and_then(|agent| serde_json::from_value(agent["policy"]["proxies"].clone()).ok())
        .unwrap_or_default()
}
