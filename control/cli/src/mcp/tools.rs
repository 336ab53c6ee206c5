//! The tools.

use std::time::Duration;

use brownout_model::compare::Comparison;
use brownout_model::{Run, Status};
use brownout_policy::scenario::Scenario;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::CallToolResult;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::arguments::{
    self, CancelRun, CompareRuns, GetRun, ListRuns, RunFaults, StartRun, WaitRun,
};
use super::{Server, brief};
use crate::client::Client;
use crate::exit::Error;

/// Within the minute that clients and the platform give a request.
const MAX_WAIT_SECONDS: f64 = 50.0;
const LOOK_EVERY: Duration = Duration::from_millis(200);

type Context = RequestContext<RoleServer>;

#[tool_router(vis = "pub(super)")]
impl Server {
    /// Start a run of checks, load, faults or a search for capacity, or replay an earlier run. Returns at once; then call reliability_wait_run.
    #[tool]
    async fn reliability_start_run(
        &self,
        Parameters(given): Parameters<StartRun>,
        context: Context,
    ) -> CallToolResult {
        let scenario = match given.scenario {
            Some(arguments::Scenario::Text(text)) if text.trim_start().starts_with('{') => {
                serde_json::from_str(&text).map_err(|error| error.to_string())
            }
            Some(arguments::Scenario::Text(text)) if text.contains('=') => {
                Scenario::from_toml(text.as_bytes(), "unnamed")
                    .map(|scenario| json!(scenario))
                    .map_err(|problem| problem.to_string())
            }
            other => Ok(json!(other)),
        };
        match scenario {
            Ok(scenario) => {
                let order = json!({ "scenario": scenario, "replay": given.replay, "agent": given.agent, "change": given.change });
                start(&self.client(&context), &order, given.idempotency_key).await
            }
            Err(why) => answer(Err(Error::refused(format!("scenario: {why}")))),
        }
    }

    /// Start a run that injects bounded faults at an agent's proxies. In production it is only queued, until a person confirms it.
    #[tool]
    async fn reliability_run_faults(
        &self,
        Parameters(given): Parameters<RunFaults>,
        context: Context,
    ) -> CallToolResult {
        let scenario = json!({ "name": given.name.as_deref().unwrap_or("faults"), "fault": given.faults, "load": given.load, "objective": given.objective });
        start(
            &self.client(&context),
            &json!({ "scenario": scenario, "agent": given.agent, "change": given.change }),
            given.idempotency_key,
        )
        .await
    }

    /// A run's status and, once it has ended, its verdict and what that rests on.
    #[tool(annotations(read_only_hint = true))]
    async fn reliability_get_run(
        &self,
        Parameters(given): Parameters<GetRun>,
        context: Context,
    ) -> CallToolResult {
        let client = self.client(&context);
        match client.get("runs/{}", &[&given.run_id]).answer::<Run>().await {
            Ok(run) if given.full => answer(Ok(json!(run))),
            run => report(&client, run).await,
        }
    }

    /// Wait for a run to end, for at most 50 seconds. If `done` is false, call again.
    #[tool(annotations(read_only_hint = true))]
    async fn reliability_wait_run(
        &self,
        Parameters(given): Parameters<WaitRun>,
        context: Context,
    ) -> CallToolResult {
        let patience = Duration::from_secs_f64(
            given.timeout_seconds.unwrap_or(30.0).clamp(0.0, MAX_WAIT_SECONDS),
        );
        let (client, deadline) = (self.client(&context), Instant::now() + patience);
        loop {
            match client.get("runs/{}", &[&given.run_id]).answer::<Run>().await {
                Ok(run)
                    if !run.status.is_final()
                        && Instant::now() < deadline
                        && !context.ct.is_cancelled() =>
                {
                    sleep_until(deadline.min(Instant::now() + LOOK_EVERY)).await
                }
                run => return report(&client, run).await,
            }
        }
    }

    /// End a run's faults and load now, or take it out of the queue.
    #[tool(annotations(idempotent_hint = true, destructive_hint = false))]
    async fn reliability_cancel_run(
        &self,
        Parameters(given): Parameters<CancelRun>,
        context: Context,
    ) -> CallToolResult {
        answer(
            self.client(&context)
                .post("runs/{}/cancel", &[&given.run_id], &json!({}))
                .answer()
                .await
                .map(|run| brief::run(&run)),
        )
    }

    /// Say whether a change regressed, improved or left unchanged what two runs of one scenario measured.
    #[tool(annotations(read_only_hint = true))]
    async fn reliability_compare_runs(
        &self,
        Parameters(given): Parameters<CompareRuns>,
        context: Context,
    ) -> CallToolResult {
        let comparison = self
            .client(&context)
            .get("compare", &[])
            .query(&json!(given))
            .answer::<Comparison>()
            .await;
        answer(comparison.map(|comparison| brief::comparison(&comparison)))
    }

    /// The latest ten runs, to find one to compare with.
    #[tool(annotations(read_only_hint = true))]
    async fn reliability_list_runs(
        &self,
        Parameters(given): Parameters<ListRuns>,
        context: Context,
    ) -> CallToolResult {
        let mut query = json!(given);
        query["limit"] = json!(10);
        answer(
            self.client(&context)
                .get("runs", &[])
                .query(&query)
                .answer()
                .await
                .map(|page| brief::runs(&page)),
        )
    }

    /// The agents, each with its environment, where it may send load, and its proxies with their bounds and kinds of fault.
    #[tool(annotations(read_only_hint = true))]
    async fn reliability_list_agents(&self, context: Context) -> CallToolResult {
        answer(agents(&self.client(&context)).await.map(|agents| json!({ "agents": agents })))
    }

    /// The menu: each kind of fault, with its parameters and its price in tokens for each started minute.
    #[tool(annotations(read_only_hint = true))]
    async fn reliability_list_faults(&self) -> CallToolResult {
        answer(Ok(json!({ "kinds": crate::commands::faults::kinds() })))
    }
}

async fn start(client: &Client, order: &Value, idempotency_key: Option<String>) -> CallToolResult {
    report(client, client.start_run(order, idempotency_key.as_deref()).answer().await).await
}

/// A refused run comes with what its agent would accept.
async fn report(client: &Client, run: Result<Run, Error>) -> CallToolResult {
    match run {
        Ok(run) if run.status == Status::Refused => {
            let mut refusal = brief::run(&run);
            refusal["accepted"] = json!(
                agents(client)
                    .await
                    .unwrap_or_default()
                    .into_iter()
                    .find(|agent| agent["name"] == run.executor)
            );
            CallToolResult::structured_error(refusal)
        }
        run => answer(run.map(|run| brief::run(&run))),
    }
}

async fn agents(client: &Client) -> Result<Vec<Value>, Error> {
    client.get("agents", &[]).answer().await.map(|page| brief::agents(&page))
}

fn answer(outcome: Result<Value, Error>) -> CallToolResult {
    outcome.map_or_else(
        |error| {
            CallToolResult::structured_error(
                json!({ "status": error.status, "reason": error.message }),
            )
        },
        CallToolResult::structured,
    )
}
