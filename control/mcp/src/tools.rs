//! The tools, each with the description that a client is shown.

use std::time::Duration;

use brownout_model::{Exploration, Run, Status};
use brownout_policy::scenario::Scenario;
use brownout_runner::{Client, Error, agents, fault_menu};
use rmcp::RoleServer;
use rmcp::handler::server::common::schema_for_empty_input;
use rmcp::handler::server::tool::ToolRouter;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, Tool, ToolAnnotations};
use rmcp::service::RequestContext;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::arguments::{
    CancelRunArgs, CompareRunsArgs, GetExplorationArgs, GetRunArgs, ListRunsArgs, RunFaultsArgs,
    ScenarioArg, StartRunArgs, WaitRunArgs,
};
use crate::auth::{CallerClient, ClientSource};
use crate::summary;

const DEFAULT_WAIT_SECONDS: f64 = 30.0;
/// This stays within the minute that clients and the platform allow for a request.
const MAX_WAIT_SECONDS: f64 = 50.0;
pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub fn router() -> ToolRouter<ClientSource> {
    ToolRouter::new()
        .with_route((start_run_tool(), start_run))
        .with_route((run_faults_tool(), run_faults))
        .with_route((get_run_tool(), get_run))
        .with_route((get_exploration_tool(), get_exploration))
        .with_route((wait_run_tool(), wait_run))
        .with_route((cancel_run_tool(), cancel_run))
        .with_route((compare_runs_tool(), compare_runs))
        .with_route((list_runs_tool(), list_runs))
        .with_route((list_agents_tool(), list_agents))
        .with_route((list_faults_tool(), list_faults))
}

fn start_run_tool() -> Tool {
    let description = "Start a run of checks, load, faults or a search for capacity, or replay an \
        earlier run. Returns at once; then call reliability_wait_run.";
    tool("reliability_start_run", description).with_input_schema::<StartRunArgs>()
}

async fn start_run(
    CallerClient(client): CallerClient,
    Parameters(args): Parameters<StartRunArgs>,
) -> CallToolResult {
    let scenario = match scenario_json(args.scenario) {
        Ok(scenario) => scenario,
        Err(reason) => return tool_result(Err(Error::refused(format!("scenario: {reason}")))),
    };
    let request = json!({
        "scenario": scenario,
        "replay": args.replay,
        "agent": args.agent,
        "change": args.change,
    });
    let run = client.start_run(&request, args.idempotency_key.as_deref()).fetch().await;
    run_result(&client, run).await
}

/// Text may be a scenario in JSON, a scenario in TOML, or the id of a stored one.
fn scenario_json(argument: Option<ScenarioArg>) -> Result<Value, String> {
    match argument {
        Some(ScenarioArg::Text(text)) if text.trim_start().starts_with('{') => {
            serde_json::from_str(&text).map_err(|error| error.to_string())
        }
        Some(ScenarioArg::Text(text)) if text.contains('=') => {
            let scenario = Scenario::from_toml(text.as_bytes(), "unnamed");
            Ok(json!(scenario.map_err(|problem| problem.to_string())?))
        }
        other => Ok(json!(other)),
    }
}

fn run_faults_tool() -> Tool {
    let description = "Start a run that injects bounded faults at an agent's proxies. In \
        production it is only queued, until a person confirms it.";
    tool("reliability_run_faults", description).with_input_schema::<RunFaultsArgs>()
}

async fn run_faults(
    CallerClient(client): CallerClient,
    Parameters(args): Parameters<RunFaultsArgs>,
) -> CallToolResult {
    let scenario = json!({
        "name": args.name.as_deref().unwrap_or("faults"),
        "fault": args.faults,
        "load": args.load,
        "objective": args.objective,
    });
    let request = json!({ "scenario": scenario, "agent": args.agent, "change": args.change });
    let run = client.start_run(&request, args.idempotency_key.as_deref()).fetch().await;
    run_result(&client, run).await
}

fn get_run_tool() -> Tool {
    let description = "A run's status and, once it has ended, its verdict and what that rests on.";
    read_only_tool("reliability_get_run", description).with_input_schema::<GetRunArgs>()
}

async fn get_run(
    CallerClient(client): CallerClient,
    Parameters(args): Parameters<GetRunArgs>,
) -> CallToolResult {
    match client.get_run(&args.run_id).fetch::<Run>().await {
        Ok(run) if args.full => tool_result(Ok(json!(run))),
        run => run_result(&client, run).await,
    }
}

fn get_exploration_tool() -> Tool {
    let description = "The report of an earlier `brownout explore`: the bugs that it found, each \
        with its calls and its fix, and who calls whom.";
    read_only_tool("reliability_get_exploration", description)
        .with_input_schema::<GetExplorationArgs>()
}

async fn get_exploration(
    CallerClient(client): CallerClient,
    Parameters(args): Parameters<GetExplorationArgs>,
) -> CallToolResult {
    let run = client.get_run(&args.run_id).fetch::<Run>().await;
    tool_result(run.and_then(|run| {
        let Some(stored) = run.exploration() else {
            return Err(Error::refused(format!(
                "{} keeps no exploration; reliability_list_runs with the scenario `explore` lists the runs that do",
                run.id
            )));
        };
        // The report was stored before its run had an id.
        let exploration = Exploration { run: Some(run.id.clone()), ..stored.clone() };
        Ok(if args.full { json!(exploration) } else { summary::of_exploration(&exploration) })
    }))
}

fn wait_run_tool() -> Tool {
    let description =
        "Wait for a run to end, for at most 50 seconds. If `done` is false, call again.";
    read_only_tool("reliability_wait_run", description).with_input_schema::<WaitRunArgs>()
}

async fn wait_run(
    CallerClient(client): CallerClient,
    Parameters(args): Parameters<WaitRunArgs>,
    context: RequestContext<RoleServer>,
) -> CallToolResult {
    let deadline = wait_deadline(args.timeout_seconds);
    loop {
        let run = client.get_run(&args.run_id).fetch::<Run>().await;
        let is_unfinished = run.as_ref().is_ok_and(|run| !run.status.is_final());
        if !is_unfinished || Instant::now() >= deadline || context.ct.is_cancelled() {
            return run_result(&client, run).await;
        }
        sleep_until(deadline.min(Instant::now() + POLL_INTERVAL)).await;
    }
}

fn cancel_run_tool() -> Tool {
    let description = "End a run's faults and load now, or take it out of the queue.";
    tool("reliability_cancel_run", description)
        .with_input_schema::<CancelRunArgs>()
        .with_annotations(ToolAnnotations::new().idempotent(true).destructive(false))
}

async fn cancel_run(
    CallerClient(client): CallerClient,
    Parameters(args): Parameters<CancelRunArgs>,
) -> CallToolResult {
    let run = client.cancel_run(&args.run_id).fetch().await;
    tool_result(run.map(|run| summary::of_run(&run)))
}

fn compare_runs_tool() -> Tool {
    let description = "Say whether a change regressed, improved or left unchanged what two runs of \
        one scenario measured.";
    read_only_tool("reliability_compare_runs", description).with_input_schema::<CompareRunsArgs>()
}

async fn compare_runs(
    CallerClient(client): CallerClient,
    Parameters(args): Parameters<CompareRunsArgs>,
) -> CallToolResult {
    let comparison = client.get("compare", &[]).query(&json!(args)).fetch().await;
    tool_result(comparison.map(|comparison| summary::of_comparison(&comparison)))
}

fn list_runs_tool() -> Tool {
    let description = "The latest ten runs, to find one to compare with.";
    read_only_tool("reliability_list_runs", description).with_input_schema::<ListRunsArgs>()
}

async fn list_runs(
    CallerClient(client): CallerClient,
    Parameters(args): Parameters<ListRunsArgs>,
) -> CallToolResult {
    let mut query = json!(args);
    query["limit"] = json!(10);
    let page = client.get("runs", &[]).query(&query).fetch().await;
    tool_result(page.map(|page| summary::of_run_list(&page)))
}

fn list_agents_tool() -> Tool {
    let description = "The agents, each with its environment, where it may send load, and its \
        proxies with their bounds and kinds of fault.";
    read_only_tool("reliability_list_agents", description)
}

async fn list_agents(CallerClient(client): CallerClient) -> CallToolResult {
    let agents = agent_summaries(&client).await;
    tool_result(agents.map(|agents| json!({ "agents": agents })))
}

fn list_faults_tool() -> Tool {
    let description = "The menu: each kind of fault, with its parameters and its price in tokens \
        for each started minute.";
    read_only_tool("reliability_list_faults", description)
}

async fn list_faults() -> CallToolResult {
    tool_result(Ok(json!({ "kinds": fault_menu::describe_kinds() })))
}

pub fn wait_deadline(timeout_seconds: Option<f64>) -> Instant {
    let seconds = timeout_seconds.unwrap_or(DEFAULT_WAIT_SECONDS).clamp(0.0, MAX_WAIT_SECONDS);
    Instant::now() + Duration::from_secs_f64(seconds)
}

pub fn tool(name: &'static str, description: &'static str) -> Tool {
    Tool::new(name, description, schema_for_empty_input())
}

fn read_only_tool(name: &'static str, description: &'static str) -> Tool {
    tool(name, description).with_annotations(ToolAnnotations::new().read_only(true))
}

/// A refused run is an error, and comes with what its agent would accept.
async fn run_result(client: &Client, run: Result<Run, Error>) -> CallToolResult {
    match run {
        Ok(run) if run.status == Status::Refused => {
            let agents = agent_summaries(client).await.unwrap_or_default();
            let mut refusal = summary::of_run(&run);
            refusal["accepted"] = json!(agents.iter().find(|agent| agent["name"] == run.executor));
            CallToolResult::structured_error(refusal)
        }
        run => tool_result(run.map(|run| summary::of_run(&run))),
    }
}

async fn agent_summaries(client: &Client) -> Result<Vec<Value>, Error> {
    let agents = agents::list(client).await?;
    Ok(agents.iter().filter(|agent| !agent.is_private).map(summary::of_agent).collect())
}

pub fn tool_result(outcome: Result<Value, Error>) -> CallToolResult {
    match outcome {
        Ok(content) => CallToolResult::structured(content),
        Err(error) => {
            let content = json!({ "status": error.status, "reason": error.message });
            CallToolResult::structured_error(content)
        }
    }
}
