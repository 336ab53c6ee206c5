//! `brownout faults add`: starts one fault that is described by flags.

use std::time::Duration;

use brownout_model::{Run, Status};
use brownout_policy::scenario::Scenario;
use brownout_runner::events::subscribe_to_run;
use brownout_runner::{Client, Error, Signals};
use crossbeam_channel::select;
use serde::Serialize;
use serde_json::{Value, json};

use crate::auth::AuthArgs;
use crate::exit::Exit;
use crate::flags::{flag_error, parse_headers};
use crate::output::Output;

/// How long a run may take to begin before it is reported as queued.
const START_TIMEOUT: Duration = Duration::from_secs(3);

/// These flags serialise as a `[[fault]]`.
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
    /// latency, connect_delay, slow_close, blackhole: such as 400ms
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
    /// slice: how many bytes larger or smaller a piece may be
    #[arg(long)]
    variation: Option<String>,
    /// slice: between pieces
    #[arg(long)]
    gap: Option<String>,
    /// error: the HTTP status
    #[arg(long)]
    status: Option<String>,
    /// error: by name or number
    #[arg(long)]
    grpc_code: Option<String>,
    /// error: a database's or a broker's error, such as 40001, 1213 or READONLY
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
    /// bad_certificate: expired, wrong_name or untrusted
    #[arg(long)]
    problem: Option<String>,
    /// stale: how old an answer may be
    #[arg(long)]
    age: Option<String>,
    /// error: a header of the answer, as 'Name: value'; may be repeated
    #[arg(long)]
    #[serde(skip)]
    answer_header: Vec<String>,
    #[command(flatten)]
    #[serde(rename = "match")]
    matcher: MatchArgs,
    #[command(flatten)]
    #[serde(skip)]
    objective: ObjectiveArgs,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Which requests")]
struct MatchArgs {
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
    /// The caller's address or range; may be repeated
    #[arg(long)]
    from: Option<Vec<String>>,
    /// The request's Host
    #[arg(long)]
    host: Option<String>,
    /// W3C baggage, as key=value; may be repeated
    #[arg(long, value_parser = parse_baggage, value_delimiter = ',')]
    #[serde(skip)]
    baggage: Vec<(String, String)>,
    /// One replica, as host:port
    #[arg(long)]
    upstream: Option<String>,
    /// On a database or a broker; may be repeated
    #[arg(long)]
    command: Option<Vec<String>>,
    /// A table, the start of a key, a collection, a queue, an exchange or a topic
    #[arg(long)]
    target: Option<String>,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "An objective, which production needs")]
struct ObjectiveArgs {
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

pub fn run(args: &Args, auth: &AuthArgs, output: &Output) -> Result<Exit, Error> {
    let mut fault = json!(args);
    fault["headers"] = parse_headers(&args.answer_header)?;
    fault["match"]["header"] = parse_headers(&args.matcher.header)?;
    fault["match"]["baggage"] = args.matcher.baggage.iter().cloned().collect();
    let fault = without_nulls(fault);
    let objective = without_nulls(json!(args.objective));
    Scenario::from_json(&json!({ "fault": fault, "objective": objective })).map_err(flag_error)?;
    let request = json!({ "fault": fault, "objective": objective, "agent": args.agent });
    auth.with_client(output, |client| {
        let (run, is_live) = start_fault(client, &request)?;
        if is_live {
            let Args { kind, proxy, ttl, .. } = args;
            let message = format!("{kind} on {proxy} is live for {ttl}, in {}", run.id);
            return output.print_message(&json!(run), message);
        }
        log_advice(&run, output);
        output.print_started_run(&run)
    })
}

/// Returns the fault's run, and whether the fault is live.
fn start_fault(client: &Client, request: &Value) -> Result<(Run, bool), Error> {
    let signals = Signals::watch()?;
    let mut run: Run = client.post("faults", &[], request).fetch_blocking()?;
    // With an objective, a whole window is watched before the fault starts, so we do not wait for it.
    if run.status != Status::Queued || !request["objective"].is_null() {
        let is_live = run.status == Status::Running;
        return Ok((run, is_live));
    }
    let mut is_live = wait_until_live(&run.id, client, &signals);
    if signals.is_stop_requested() {
        run = client.cancel_run(&run.id).fetch_blocking()?;
        is_live = false;
    }
    // A token without the read scope gets an error here, and learns only that the run was queued.
    let latest = client.get_run(&run.id).fetch_blocking().unwrap_or(run);
    Ok((latest, is_live))
}

fn wait_until_live(run_id: &str, client: &Client, signals: &Signals) -> bool {
    let events = subscribe_to_run(client, run_id);
    let timeout = crossbeam_channel::after(START_TIMEOUT);
    loop {
        select! {
            recv(events) -> event => match event {
                Ok(Ok(event)) if event.data["event"] == "timeline" => return true,
                Ok(Ok(_)) => {}
                _ => return false,
            },
            recv(signals.stop) -> _ => return false,
            recv(timeout) -> _ => return false,
        }
    }
}

fn parse_baggage(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as key=value")?;
    Ok((key.trim().into(), value.trim().into()))
}

fn log_advice(run: &Run, output: &Output) {
    match &run.reason {
Some(reason) if reason.contains("[objective]") => {
output.log("an objective here is --success-rate or --p99-ms");
}
None if run.status == Status::Queued => output.log(format_args!(
            "not live yet: it starts when its turn comes, within 15 minutes, unless you `brownout runs cancel {}`",
            run.id
        )),
_ => {}
}
}

/// Removes null fields at every depth. An object that is left empty becomes null itself.
fn without_nulls(json: Value) -> Value {
    let Value::Object(entries) = json else { return json };
    let mut kept = serde_json::Map::new();
    for (key, value) in entries {
        let value = without_nulls(value);
        if !value.is_null() {
            kept.insert(key, value);
        }
    }
    if kept.is_empty() { Value::Null } else { kept.into() }
}
