//! The tools that run commands. Only a server on stdio has them, and only if its user asks.

use std::sync::Arc;

use brownout_policy::measure::Verdict;
use brownout_runner::Error;
use rmcp::handler::server::common::FromContextPart;
use rmcp::handler::server::tool::{ToolCallContext, ToolRouter};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, Tool, ToolAnnotations};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::arguments::ExploreArgs;
use crate::explore_process::ExploreProcess;
use crate::explorer::Explorer;
use crate::summary;
use crate::tools::{POLL_INTERVAL, tool, tool_result, wait_deadline};

const PROGRESS_LINES: usize = 5;

pub fn router() -> ToolRouter<Explorer> {
    ToolRouter::new().with_route((explore_tool(), explore))
}

impl FromContextPart<ToolCallContext<'_, Self>> for Explorer {
    fn from_context_part(call: &mut ToolCallContext<'_, Self>) -> Result<Self, ErrorData> {
        Ok(call.service.clone())
    }
}

fn explore_tool() -> Tool {
    let description = "Find the bugs in an unchanged service: run its tests many times, and fault \
        each call that they cause on this machine. Their writes repeat, so use data that can be \
        lost. Waits for at most 50 seconds. If `done` is false, call again with no arguments.";
    tool("reliability_explore", description)
        .with_input_schema::<ExploreArgs>()
        .with_annotations(ToolAnnotations::new().destructive(true).open_world(true))
}

async fn explore(
    explorer: Explorer,
    Parameters(args): Parameters<ExploreArgs>,
    context: RequestContext<RoleServer>,
) -> CallToolResult {
    let process = match choose_process(&explorer, &args) {
        Ok(process) => process,
        Err(error) => return tool_result(Err(error)),
    };
    if args.cancel {
        process.request_stop();
    }
    let deadline = wait_deadline(args.timeout_seconds);
    while !process.has_exited() && Instant::now() < deadline && !context.ct.is_cancelled() {
        sleep_until(deadline.min(Instant::now() + POLL_INTERVAL)).await;
    }
    let Some(result) = final_result(&process) else { return progress(&process) };
    // The result of a cancelled call reaches nobody, so it is kept for the next one.
    if !context.ct.is_cancelled() {
        explorer.mark_reported(&process);
    }
    result
}

fn choose_process(explorer: &Explorer, args: &ExploreArgs) -> Result<Arc<ExploreProcess>, Error> {
    let flags = flags(args);
    match &args.command {
        None if flags.is_empty() => explorer.latest(),
        None => Err(Error::refused(
            "give a `command` to start an exploration, or no settings to wait for one",
        )),
        Some(_) if args.cancel => Err(Error::refused("`cancel` takes no `command`")),
        Some(command) if command.is_empty() => {
            Err(Error::refused("command: give a program and its arguments, such as [\"pytest\"]"))
        }
        Some(command) if flags.iter().chain(command).any(|word| word.contains('\0')) => {
            Err(Error::refused("an argument of a program cannot hold a NUL character"))
        }
        Some(command) => explorer.start_or_join([&flags[..], &["--".into()], command].concat()),
    }
}

/// Each value is joined to its flag, so that none can pass for another flag such as `--allow`.
fn flags(args: &ExploreArgs) -> Vec<String> {
    let max_attempts = args.max_attempts.map(|attempts| attempts.to_string());
    let valued: [(&str, &[String]); 11] = [
        ("start", args.start.as_slice()),
        ("ready", args.ready.as_slice()),
        ("reset", args.reset.as_slice()),
        ("skip", &args.skip),
        ("ca-env", &args.ca_env),
        ("time", args.time.as_slice()),
        ("stall", args.stall.as_slice()),
        ("only", &args.only),
        ("fail-on", &args.fail_on),
        ("max-attempts", max_attempts.as_slice()),
        ("safe-to-repeat", &args.safe_to_repeat),
    ];
    let mut flags = Vec::new();
    for (name, values) in valued {
        flags.extend(values.iter().map(|value| format!("--{name}={value}")));
    }
    flags.extend(args.map.then(|| "--map".into()));
    flags.extend(args.trust_idempotency_keys.then(|| "--trust-idempotency-keys".into()));
    flags
}

fn progress(process: &ExploreProcess) -> CallToolResult {
    let log = &process.state().log;
    let last_lines = Vec::from_iter(log.iter().skip(log.len().saturating_sub(PROGRESS_LINES)));
    tool_result(Ok(json!({
        "done": false,
        "elapsed_seconds": process.elapsed().as_secs(),
        "progress": last_lines,
        "next": "call reliability_explore with no arguments",
    })))
}

fn final_result(process: &ExploreProcess) -> Option<CallToolResult> {
    let state = process.state();
    Some(match state.outcome.as_ref()? {
        Ok(exploration) => {
            let mut report = summary::of_exploration(exploration);
            report["done"] = json!(true);
            // The log has what a failing command printed, which the report leaves out.
            if exploration.verdict == Verdict::Inconclusive {
                report["log"] = json!(state.log);
            }
            tool_result(Ok(report))
        }
        Err(error) => CallToolResult::structured_error(
            json!({ "status": error.status, "reason": error.message, "log": state.log }),
        ),
    })
}
