//! `brownout load`: sends load to one URL.

use brownout_runner::Error;
use serde_json::json;

use super::url_run::{RequestArgs, UrlRunArgs};
use crate::exit::Exit;
use crate::flags::parse_duration;
use crate::output::Output;
use crate::repeats::RepeatArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Requests per second
    #[arg(long)]
    rate: String,
    /// How long, such as 30s
    #[arg(long)]
    duration: String,
    /// First rise evenly from nothing to the rate, over this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ramp: Option<std::time::Duration>,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    flags: UrlRunArgs,
    #[command(flatten)]
    repeats: RepeatArgs,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let mut load = args.request.to_load();
    match args.ramp {
        Some(ramp) if !ramp.is_zero() => {
            load["stage"] = json!([
                { "rate": args.rate, "duration": brownout_policy::show_duration(ramp), "ramp": true },
                { "rate": args.rate, "duration": args.duration },
            ]);
        }
        _ => {
            load["rate"] = json!(args.rate);
            load["duration"] = json!(args.duration);
        }
    }
    args.flags.run(json!({ "name": "load", "baseline": "0s", "load": load }), &args.repeats, output)
}
