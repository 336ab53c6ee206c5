//! `brownout replay`: repeats an earlier run, or sends the requests of a recording.

use std::path::Path;

use brownout_runner::Error;
use serde_json::json;

use super::run::LaunchArgs;
use super::url_run::UrlRunArgs;
use crate::exit::Exit;
use crate::output::Output;

#[derive(clap::Args)]
#[command(mut_group("UrlRunArgs", |group| group.requires("url")))]
pub struct Args {
    /// An earlier run's id, or with --url an access log or a HAR file
    #[arg(value_name = "RUN|FILE")]
    source: String,
    #[command(flatten)]
    pub launch: LaunchArgs,
    /// Where to send the file's requests, with no path. Nothing goes anywhere else
    #[arg(long, help_heading = "Replaying a file", conflicts_with_all = ["policy", "agent", "no_wait", "idempotency_key", "change", "command", "person", "operator"])]
    url: Option<String>,
    /// A multiple of the file's own pace [default: 1]
    #[arg(long, help_heading = "Replaying a file", requires = "url")]
    speed: Option<String>,
    /// Also send what is not a GET, HEAD or OPTIONS
    #[arg(long, help_heading = "Replaying a file", requires = "url")]
    unsafe_methods: bool,
    /// Whose requests to take from a HAR file [default: the host with the most]
    #[arg(long, help_heading = "Replaying a file", requires = "url")]
    host: Option<String>,
    #[command(flatten, next_help_heading = "Replaying a file")]
    flags: UrlRunArgs,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    match &args.url {
        Some(url) => {
            let load = json!({
                "url": url,
                "replay": args.source,
                "speed": args.speed,
                "unsafe_methods": args.unsafe_methods,
                "host": args.host,
            });
            args.flags.run(json!({ "name": "replay", "load": load }), &args.launch.repeats, output)
        }
        None if Path::new(&args.source).exists() => {
            Err(Error::refused("say where the file's requests go, with --url"))
        }
        None => args.launch.start(json!({ "replay": args.source.trim() }), output),
    }
}
