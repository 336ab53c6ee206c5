//! Waits until agents have ended faults, so that a script's next request no longer meets them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use brownout_runner::Client;
use serde_json::Value;

use crate::output::Output;

/// By then a silent agent has lost its link, which ends its faults too.
const TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Waits until these runs, and their parts on a fleet's agents, have no live fault.
pub fn wait_until_runs_have_no_faults(runs: &[Value], client: &Client, output: &Output) {
    let parts = runs.iter().filter_map(|run| run["parts"].as_array()).flatten();
    let ids =
        Vec::from_iter(runs.iter().map(|run| &run["id"]).chain(parts.map(|part| &part["run"])));
    wait_until_ended(|fault| ids.contains(&&fault["run"]), client, output);
}

/// The order to end them has been given already, so a failure here is only a warning.
pub fn wait_until_ended(is_awaited: impl Fn(&Value) -> bool, client: &Client, output: &Output) {
    let deadline = Instant::now() + TIMEOUT;
    let cause = loop {
        let live: Value = match client.get("faults", &[]).fetch_blocking() {
            Ok(live) => live,
            Err(error) => break error.message,
        };
        if !live["items"].as_array().into_iter().flatten().any(&is_awaited) {
            return;
        }
        if Instant::now() >= deadline {
            break "`brownout faults list` still shows them".into();
        }
        sleep(POLL_INTERVAL);
    };
    output.log(format_args!("warning: the end of the faults is not confirmed: {cause}"));
}
