//! `brownout toxiproxy`: a replacement for `toxiproxy-server`.

use std::ffi::OsString;
use std::path::PathBuf;

use brownout_policy::policy_file::Policy;
use brownout_runner::{AgentMode, Error, LocalAgent, block_on};
use brownout_toxiproxy::{ServerOptions, VERSION, resolve_listen_address};
use serde_json::{Value, json};

use super::agent;
use crate::exit::Exit;
use crate::files;
use crate::flags::{DriverArg, flag_error};
use crate::output::Output;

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

/// Toxiproxy's long flags have one dash, and clap needs two. Other commands are left as they are.
pub fn with_double_dashes(mut argv: Vec<OsString>) -> Vec<OsString> {
    let subcommand = argv.iter().skip(1).find(|word| !word.as_encoded_bytes().starts_with(b"-"));
    if subcommand.is_none_or(|name| name != "toxiproxy") {
        return argv;
    }
    for word in argv.iter_mut().skip(1) {
        if let [b'-', b'a'..=b'z', _, ..] = word.as_encoded_bytes() {
            let mut long_flag = OsString::from("-");
            long_flag.push(&word);
            *word = long_flag;
        }
    }
    argv
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    if args.version {
        return output.print_message(
            &json!({ "version": VERSION }),
            format_args!("toxiproxy-server version {VERSION}"),
        );
    }
    let config = args.config.as_deref().map(files::json).transpose()?;
    let has_toxics =
        |proxy: &Value| proxy["toxics"].as_array().is_some_and(|toxics| !toxics.is_empty());
    if config.iter().filter_map(Value::as_array).flatten().any(has_toxics) {
        output.log("warning: toxics in the config file are left out, as Toxiproxy leaves them out; add them through the API");
    }
    let local = LocalAgent::start(policy(args)?, AgentMode::Private, output)?;
    let options = ServerOptions {
        config,
        seed: args.seed.map(i64::unsigned_abs),
        serves_metrics: args.proxy_metrics == Some(true),
    };
    agent::serve_until_stopped(&local, None, options, output)
}

/// A policy that allows whatever Toxiproxy would, within the bounds that the flags give.
fn policy(args: &Args) -> Result<Policy, Error> {
    let is_bare_ipv6 = args.host.contains(':') && !args.host.starts_with('[');
    let host = if is_bare_ipv6 { format!("[{}]", args.host) } else { args.host.clone() };
    let listen = block_on(resolve_listen_address(&format!("{host}:{}", args.port)))
        .map_err(|error| Error::refused(format!("-host: {}", error.message)))?;
    // A seed gives the same random draws again only if one shard makes them all.
    let workers = args.seed.map(|_| 1);
    let policy = Policy::from_json(&json!({
        "agent": { "name": "toxiproxy", "environment": args.environment, "workers": workers, "driver": args.driver.driver },
        "work": { "faults": true },
        "budget": { "capacity": 1_000_000, "refill_every": "1ms" },
        "toxiproxy": {
            "listen": listen, "ports": "0-65535", "upstreams": "*", "expose": true,
            "allow_from": (!args.allow_from.is_empty()).then_some(&args.allow_from),
            "max_latency": args.max_latency, "max_error_share": 1, "max_fault_ttl": args.max_fault_ttl,
        },
    }));
    policy.map_err(flag_error)
}
