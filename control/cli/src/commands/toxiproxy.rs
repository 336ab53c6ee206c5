//! `brownout toxiproxy`.

use std::ffi::OsString;
use std::path::PathBuf;

use brownout_policy::policy_file::Policy;
use serde_json::{Value, json};

use super::{DriverArg, agent};
use crate::exit::{Error, Exit};
use crate::files;
use crate::output::Output;
use crate::session::{Purpose, Session};
use crate::state::wait;
use crate::toxiproxy::{Options, VERSION, resolve};

#[derive(clap::Args)]
#[command(
    after_help = "Flags take one dash or two. With TOXIPROXY_AUTH_TOKEN set, every route needs it as a bearer token."
)]
pub struct Args {
    /// Where the API listens
    #[arg(long, default_value = "localhost")]
    host: String,
    /// Its port
    #[arg(long, default_value_t = 8474)]
    port: u16,
    /// Addresses or ranges that may use the API and the proxies [default: loopback and the private ranges]
    #[arg(long, value_name = "RANGE", value_delimiter = ',')]
    allow_from: Vec<String>,
    /// Proxies to start with, as the JSON that /populate takes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Seeds toxicity, jitter and loss
    #[arg(long, allow_negative_numbers = true)]
    seed: Option<i64>,
    /// Serve each proxy's bytes at /metrics
    #[arg(long, alias = "runtime-metrics", overrides_with = "proxy_metrics", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    proxy_metrics: Option<bool>,
    /// Print the version of Toxiproxy whose API this is
    #[arg(long)]
    version: bool,
    /// The most that toxics add to an exchange, and when an endless timeout closes
    #[arg(long, default_value = "1m", value_name = "DURATION")]
    max_latency: String,
    /// When a toxic ends by itself
    #[arg(long, default_value = "10m", value_name = "DURATION")]
    max_fault_ttl: String,
    /// For the record. Production is refused
    #[arg(long, default_value = "test")]
    environment: String,
    #[command(flatten)]
    driver: DriverArg,
}

/// Toxiproxy's flags have one dash.
pub fn with_two_dashes(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut words: Vec<_> = words.collect();
    if words
        .iter()
        .skip(1)
        .find(|word| !word.as_encoded_bytes().starts_with(b"-"))
        .is_some_and(|word| word == "toxiproxy")
    {
        for word in words
            .iter_mut()
            .skip(1)
            .filter(|word| matches!(word.as_encoded_bytes(), [b'-', b'a'..=b'z', _, ..]))
        {
            *word = ["-".as_ref(), word.as_os_str()].join("".as_ref());
        }
    }
    words
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    if args.version {
        return output.done(
            &json!({ "version": VERSION }),
            format_args!("toxiproxy-server version {VERSION}"),
        );
    }
    let config = args.config.as_deref().map(files::json).transpose()?;
    let has_toxics =
        |proxy: &Value| proxy["toxics"].as_array().is_some_and(|toxics| !toxics.is_empty());
    if config.iter().filter_map(Value::as_array).flatten().any(has_toxics) {
        output.note("warning: toxics in the config file are left out, as Toxiproxy leaves them out; add them through the API");
    }
    let host = if args.host.contains(':') && !args.host.starts_with('[') {
        format!("[{}]", args.host)
    } else {
        args.host.clone()
    };
    let listen = wait(resolve(&format!("{host}:{}", args.port)))
        .map_err(|problem| Error::refused(format!("-host: {}", problem.error)))?;
    // One shard, so that a seed gives the same draws again.
    let policy = Policy::from_json(&json!({
        "agent": { "name": "toxiproxy", "environment": args.environment, "workers": args.seed.map(|_| 1), "driver": args.driver.driver },
        "work": { "faults": true },
        "budget": { "capacity": 1_000_000, "refill_every": "1ms" },
        "toxiproxy": {
            "listen": listen, "ports": "0-65535", "upstreams": "*", "expose": true,
            "allow_from": (!args.allow_from.is_empty()).then_some(&args.allow_from),
            "max_latency": args.max_latency, "max_error_share": 1, "max_fault_ttl": args.max_fault_ttl,
        },
    }));
    let session = Session::start(policy.map_err(super::in_terms_of_flags)?, Purpose::Run, output)?;
    let options = Options {
        config,
        seed: args.seed.map(i64::unsigned_abs),
        serves_metrics: args.proxy_metrics == Some(true),
    };
    agent::stay_up(&session, None, options, output)
}
