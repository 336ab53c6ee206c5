//! `brownout faults add`: one fault, made from flags.

use brownout_model::{Run, Status};
use brownout_policy::scenario::Scenario;
use serde::Serialize;
use serde_json::{Value, json};

use crate::client::{Client, Who};
use crate::commands::{headers, in_terms_of_flags};
use crate::exit::{Error, Exit};
use crate::output::Output;
use crate::signals::Signals;

/// How long a run may take to begin before it is reported as queued.
const START_PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

/// Serialises as a `[[fault]]`.
#[derive(clap::Args, Serialize)]
pub struct Args {
    /// The proxy's name in the agent's policy
    proxy: String,
    /// `brownout faults menu` lists the kinds
    kind: String,
    /// How long it lasts, such as 30s
    #[arg(long)]
    ttl: String,
    /// Which agent, where several have such a proxy
    #[arg(long)]
    #[serde(skip)]
    agent: Option<String>,
    /// The part of the matching requests to hit, such as 20%
    #[arg(long)]
    share: Option<String>,
    /// End after this many hits
    #[arg(long)]
    count: Option<String>,
    /// latency, slow_close, blackhole: such as 400ms
    #[arg(long)]
    delay: Option<String>,
    /// latency: evenly either way
    #[arg(long)]
    jitter: Option<String>,
    /// latency: the median, with --p99
    #[arg(long)]
    p50: Option<String>,
    /// latency: the 99th percentile
    #[arg(long)]
    p99: Option<String>,
    /// answer or request
    #[arg(long)]
    direction: Option<String>,
    /// throttle
    #[arg(long)]
    bytes_per_second: Option<String>,
    /// throttle: connection or proxy
    #[arg(long)]
    per: Option<String>,
    /// slice: the size of a piece
    #[arg(long)]
    bytes: Option<String>,
    /// slice: between pieces
    #[arg(long)]
    gap: Option<String>,
    /// error: the HTTP status
    #[arg(long)]
    status: Option<String>,
    /// error: by name or number
    #[arg(long)]
    grpc_code: Option<String>,
    /// error: a SQLSTATE, or the first word of a Redis error
    #[arg(long)]
    code: Option<String>,
    /// error: such as 2s
    #[arg(long)]
    retry_after: Option<String>,
    /// error
    #[arg(long)]
    body: Option<String>,
    /// truncate, blackhole
    #[arg(long)]
    after_bytes: Option<String>,
    /// blackhole: count the delay from the first byte that is discarded
    #[arg(long, num_args = 0, default_missing_value = "true")]
    on_data: Option<bool>,
    /// blackhole: end with a reset
    #[arg(long, num_args = 0, default_missing_value = "true")]
    reset: Option<bool>,
    /// packet_loss: such as 10%
    #[arg(long)]
    loss_rate: Option<String>,
    /// packet_loss: added to the rate right after a loss
    #[arg(long)]
    correlation: Option<String>,
    /// error: a header of the answer, as 'Name: value'; may be repeated
    #[arg(long)]
    #[serde(skip)]
    answer_header: Vec<String>,
    #[command(flatten)]
    #[serde(rename = "match")]
    matcher: Matcher,
    #[command(flatten)]
    #[serde(skip)]
    objective: Objective,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Which requests")]
struct Matcher {
    #[arg(long)]
    method: Option<String>,
    #[arg(long)]
    path: Option<String>,
    #[arg(long)]
    path_prefix: Option<String>,
    /// As 'Name: value'; may be repeated
    #[arg(long)]
    #[serde(skip)]
    header: Vec<String>,
    /// On Redis or PostgreSQL; may be repeated
    #[arg(long)]
    command: Option<Vec<String>>,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "An objective, which production needs")]
struct Objective {
    /// End the fault below this share of successes, such as 99%
    #[arg(long)]
    success_rate: Option<String>,
    /// End the fault if over 1% of requests take longer than this many milliseconds
    #[arg(long)]
    p99_ms: Option<String>,
    /// What is judged at a time, and watched before the fault starts [default: 1m]
    #[arg(long)]
    window: Option<String>,
}

pub fn run(args: &Args, who: &Who, output: &Output) -> Result<Exit, Error> {
    let mut fault = json!(args);
    fault["headers"] = headers(&args.answer_header)?;
    fault["match"]["header"] = headers(&args.matcher.header)?;
    let (fault, objective) = (without_nulls(fault), without_nulls(json!(args.objective)));
    Scenario::from_json(&json!({ "fault": fault, "objective": objective }))
        .map_err(in_terms_of_flags)?;
    who.act(output, |client| {
        let signals = Signals::watch()?;
 let mut run: Run = client.post("faults", &[], &json!({ "fault": fault, "objective": objective, "agent": args.agent })).wait()?;
 let mut is_live = run.status == Status::Running;
 // A token that cannot read learns no more than that the run is queued.
 if run.status == Status::Queued && objective.is_null() {
    is_live = has_begun(&run.id, client, &signals);
    if signals.has_come() { run = client.post("runs/{}/cancel", &[&run.id], &json!({})).wait()?; is_live = false; }
    run = client.get("runs/{}", &[&run.id]).wait().unwrap_or(run);
 }
 if is_live { return output.done(&json!(run), format_args!("{} on {} is live for {}, in {}", args.kind, args.proxy, args.ttl, run.id)); }
 match &run.reason {
    Some(why) if why.contains("[objective]") => output.note("an objective here is --success-rate or --p99-ms"),
    None if run.status == Status::Queued => output.note(format_args!("not live yet: it starts when its turn comes, within 15 minutes, unless you `brownout runs cancel {}`", run.id)),
    _ => {}
 }
 output.report_start(&run)
 })
}

fn has_begun(run: &str, client: &Client, signals: &Signals) -> bool {
    let (frames, given_up) =
        (client.listen("runs/{}/events", run, Some(0)), crossbeam_channel::after(START_PATIENCE));
    loop {
        crossbeam_channel::select! {
                recv(frames) -> heard => match heard {
                    Ok(Ok((_, frame))) if frame["event"] == "timeline" => return true,
                    Ok(Ok(_)) => {}
                    _ => return false,
                },
                recv(signals.first) -> _ => return false,
                recv(given_up) -> _ => return false,
        }
    }
}

/// A table of nothing but nulls is null too.
fn without_nulls(json: Value) -> Value {
    let Value::Object(entries) = json else { return json };
    let kept: serde_json::Map<_, _> = entries
        .into_iter()
        .map(|(key, value)| (key, without_nulls(value)))
        .filter(|(_, value)| !value.is_null())
        .collect();
    if kept.is_empty() { Value::Null } else { kept.into() }
}
