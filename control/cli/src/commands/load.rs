//! `brownout load`.

use serde_json::json;

use super::one_url::{Flags, Request};
use crate::exit::{Error, Exit};
use crate::output::Output;
use crate::repeats::Repeats;

#[derive(clap::Args)]
pub struct Args {
    /// Requests per second
    #[arg(long)]
    rate: String,
    /// How long, such as 30s
    #[arg(long)]
    duration: String,
    /// First rise evenly from nothing to the rate, over this long
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    ramp: Option<std::time::Duration>,
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    repeats: Repeats,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let (mut load, rate) = (args.request.load(), &args.rate);
    match args.ramp.filter(|ramp| !ramp.is_zero()).map(brownout_policy::show_duration) {
        Some(ramp) => {
            load["stage"] = json!([{ "rate": rate, "duration": ramp, "ramp": true }, { "rate": rate, "duration": args.duration }])
        }
        None => (load["rate"], load["duration"]) = (json!(rate), json!(args.duration)),
    }
    args.flags.run(json!({ "name": "load", "baseline": "0s", "load": load }), &args.repeats, output)
}
