//! `brownout capacity`: finds the rate at which one URL stops meeting an objective.

use brownout_runner::Error;
use serde_json::json;

use super::url_run::{RequestArgs, UrlRunArgs};
use crate::exit::Exit;
use crate::output::Output;
use crate::repeats::RepeatArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Requests per second to start from
    #[arg(long, default_value = "100")]
    rate: String,
    /// Never offer more [default: 50000]
    #[arg(long)]
    max_rate: Option<String>,
    /// Fail if the knee is below this rate
    #[arg(long, value_name = "RATE")]
    at_least: Option<String>,
    /// How long each trial lasts [default: 5s]
    #[arg(long)]
    window: Option<String>,
    /// The pause between trials [default: 2s]
    #[arg(long)]
    rest: Option<String>,
    /// Give up after this long [default: 10m]
    #[arg(long)]
    max_duration: Option<String>,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    flags: UrlRunArgs,
    #[command(flatten)]
    repeats: RepeatArgs,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    if !args.flags.has_objective() {
        return Err(Error::refused(
            "the knee is where an objective stops holding; give --p99-ms, --success-rate or both",
        ));
    }
    let mut load = args.request.to_load();
    load["rate"] = json!(args.rate);
    let capacity = json!({
        "max_rate": args.max_rate,
        "at_least": args.at_least,
        "rest": args.rest,
        "max_duration": args.max_duration,
    });
    let objective = json!({ "window": args.window });
    let scenario = json!({
        "name": "capacity",
        "load": load,
        "capacity": capacity,
        "objective": objective,
    });
    args.flags.run(scenario, &args.repeats, output)
}
