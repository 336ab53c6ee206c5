//! `brownout faults end`: ends faults that were added by hand, and leaves every other run alone.

use brownout_policy::counted;
use brownout_runner::Error;
use serde_json::{Value, json};

use crate::auth::AuthArgs;
use crate::exit::Exit;
use crate::fault_wait::wait_until_ended;
use crate::output::Output;

pub fn run(
    run_id: &str,
    index: Option<usize>,
    auth: &AuthArgs,
    output: &Output,
) -> Result<Exit, Error> {
    let ended = auth.with_client(output, |client| {
        let live: Value = client.get("faults", &[]).fetch_blocking()?;
        let mut ended = live["items"].as_array().cloned().unwrap_or_default();
        ended.retain(|fault| {
            fault["run"] == run_id && index.is_none_or(|index| fault["index"] == index)
        });
        if ended.is_empty() {
            return Err(Error::refused(
                "no such fault is live; `brownout faults list` shows those that are",
            ));
        }
        for fault in &ended {
            client
                .delete("runs/{}/faults/{}", &[run_id, &fault["index"].to_string()])
                .fetch_blocking::<Value>()?;
        }
        let is_awaited = |fault: &Value| {
            fault["run"] == run_id && ended.iter().any(|ended| ended["index"] == fault["index"])
        };
        wait_until_ended(is_awaited, client, output);
        Ok(ended)
    })?;
    output.print_message(
        &json!({ "items": ended }),
        format!("ended {}", counted(ended.len() as u64, "fault")),
    )
}
