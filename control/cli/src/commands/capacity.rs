//! `brownout capacity`.

use serde_json::json;

use super::one_url::{Flags, Request};
use crate::exit::{Error, Exit};
use crate::output::Output;
use crate::repeats::Repeats;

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
    request: Request,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    repeats: Repeats,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    if !args.flags.has_objective() {
        return Err(Error::refused(
            "the knee is where an objective stops holding; give --p99-ms, --success-rate or both",
        ));
    }
    let mut load = args.request.load();
    load["rate"] = json!(args.rate);
    let capacity = json!({ "max_rate": args.max_rate, "at_least": args.at_least, "rest": args.rest, "max_duration": args.max_duration });
    args.flags.run(json!({ "name": "capacity", "load": load, "capacity": capacity, "objective": { "window": args.window } }), &args.repeats, output)
}
