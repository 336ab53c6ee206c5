//! `brownout capacity`: finds the rate at which one URL stops meeting an objective.

use brownout_runner::Error;
use serde_json::json;

use super::url_run::{RequestArgs, UrlRunArgs};
use crate::exit::Exit;
use crate::output::Output;
use crate::repeats::RepeatArgs;

const DEFAULT_RATE: f64 = 100.0;

#[derive(clap::Args)]
pub struct Args {
    /// Requests per second to start from [default: 100, or --max-rate if that is lower]
    #[arg(long)]
    rate: Option<String>,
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
    let max_rate = args.max_rate.as_ref().and_then(|text| text.parse().ok());
    load["rate"] = args
        .rate
        .as_ref()
        .map_or(json!(DEFAULT_RATE.min(max_rate.unwrap_or(DEFAULT_RATE))), |rate| json!(rate));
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
