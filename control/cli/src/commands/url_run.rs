//! A run against one URL, whose scenario and policy are built from flags. `load`, `capacity` and
//! `replay FILE` share it.

use std::path::Path;

use brownout_policy::database_url::DatabaseUrl;
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;
use brownout_runner::{AgentMode, Error, LocalAgent};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::files;
use crate::flags::{DriverArg, flag_error, parse_headers};
use crate::output::Output;
use crate::repeats::RepeatArgs;

/// The name under which the scenario refers to the password that was in its URL.
const URL_PASSWORD_VARIABLE: &str = "BROWNOUT_DATABASE_PASSWORD";

#[derive(clap::Args)]
pub struct UrlRunArgs {
    /// A header, as 'Name: value'; may be repeated
    #[arg(long, short = 'H')]
    header: Vec<String>,
    /// http, http2 or grpc [default: http]
    #[arg(long)]
    protocol: Option<String>,
    /// Trust this CA instead of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<String>,
    /// The name to expect in the server's certificate
    #[arg(long)]
    server_name: Option<String>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<String>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<String>,
    /// Accept any certificate
    #[arg(long)]
    insecure: bool,
    /// How long a request may take before it counts as failed [default: 10s]
    #[arg(long)]
    timeout: Option<String>,
    /// Requests that fall due while this many are open are counted and not sent [default: 2000]
    #[arg(long)]
    max_in_flight: Option<String>,
    /// Fail below this share of successes, such as 99%
    #[arg(long)]
    success_rate: Option<String>,
    /// Fail if more than 1% of requests take longer than this many milliseconds
    #[arg(long)]
    p99_ms: Option<String>,
    #[command(flatten)]
    driver: DriverArg,
}

#[derive(clap::Args)]
pub struct RequestArgs {
    /// Where to send it. Nothing goes anywhere else. {{uuid}} and {{seq}} differ in each request, here or in a header or body
    url: String,
    /// The default is GET, or POST with a body
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// The body of each request
    #[arg(long, conflicts_with = "body_file")]
    body: Option<String>,
    /// A file to use as the body; for gRPC, one encoded message
    #[arg(long, value_name = "FILE", visible_alias = "message-file")]
    body_file: Option<String>,
    /// For redis://, the command and its arguments, such as 'INCR k{{seq}}'
    #[arg(long, conflicts_with = "query", value_parser = parse_command)]
    command: Option<Words>,
    /// For postgres:// and mysql://, the SQL
    #[arg(long)]
    query: Option<String>,
    /// A parameter of the query; may be repeated
    #[arg(long, requires = "query", allow_negative_numbers = true)]
    param: Option<Vec<String>>,
    /// The environment variable that holds the database's password
    #[arg(long, value_name = "NAME")]
    password_env: Option<String>,
    /// The most connections to a database [default: 32]
    #[arg(long)]
    connections: Option<String>,
    /// even or poisson [default: even]
    #[arg(long)]
    arrivals: Option<String>,
}

/// The alias keeps clap from taking the words for a repeated flag.
type Words = Vec<String>;

fn parse_command(text: &str) -> Result<Words, &'static str> {
    shlex::split(text).ok_or("a quote is not closed")
}

impl RequestArgs {
    /// The `[load]` table for this request.
    pub fn to_load(&self) -> Value {
        json!({
            "url": self.url,
            "method": self.method,
            "body": self.body,
            "body_file": self.body_file,
            "arrivals": self.arrivals,
            "command": self.command,
            "query": self.query,
            "params": self.param,
            "password": self.password_env.as_ref().map(|name| json!({ "env": name })),
            "connections": self.connections,
        })
    }
}

impl UrlRunArgs {
    /// Adds these flags to the scenario, and runs it on an agent that may reach only its URL.
    pub fn run(
        &self,
        mut scenario: Value,
        repeats: &RepeatArgs,
        output: &Output,
    ) -> Result<Exit, Error> {
        self.apply_to(&mut scenario)?;
        let (target, url_password) = take_password_from_url(&mut scenario["load"]);
        let secrets = Vec::from_iter(scenario["load"]["password"].get("env"));
        let mut scenario = Scenario::from_json(&scenario).map_err(flag_error)?;
        files::read_attachments(&mut scenario, Path::new(""))?;
        let policy = json!({
            "agent": { "driver": self.driver.driver },
            "work": { "load": true, "targets": [target], "secrets": secrets, "max_rate": max_rate(&scenario) },
        });
        let policy = Policy::from_json(&policy).map_err(flag_error)?;
        let lookup = move |name: &str| {
            url_password
                .clone()
                .filter(|_| name == URL_PASSWORD_VARIABLE)
                .or_else(|| std::env::var(name).ok())
        };
        let local = LocalAgent::start_with_secrets(policy, AgentMode::Ephemeral, lookup, output)?;
        let run_request = local.prepare_run(&scenario);
        repeats
            .run(&local.client()?, &local.signals, output, || local.run(run_request.clone(), &[]))
    }

    pub fn has_objective(&self) -> bool {
        self.success_rate.is_some() || self.p99_ms.is_some()
    }

    fn apply_to(&self, scenario: &mut Value) -> Result<(), Error> {
        let load = &mut scenario["load"];
        if !self.header.is_empty() {
            load["headers"] = parse_headers(&self.header)?;
        }
        load["protocol"] = json!(self.protocol);
        load["timeout"] = json!(self.timeout);
        load["max_in_flight"] = json!(self.max_in_flight);
        load["tls"] = self.tls_table();
        if self.has_objective() {
            let objective = &mut scenario["objective"];
            objective["success_rate"] = json!(self.success_rate);
            objective["p99_ms"] = json!(self.p99_ms);
            objective["measure"] = json!("load");
        }
        Ok(())
    }

    /// Returns null if no TLS flag was given.
    fn tls_table(&self) -> Value {
        let values = [&self.ca, &self.server_name, &self.cert, &self.key];
        if !self.insecure && values.iter().all(|value| value.is_none()) {
            return Value::Null;
        }
        json!({
            "ca": self.ca,
            "server_name": self.server_name,
            "cert": self.cert,
            "key": self.key,
            "verify": self.insecure.then_some(false),
        })
    }
}

/// Returns the target that the policy must allow, and any password that was in a database's URL.
/// That becomes a secret, because the report has a hash of the scenario.
fn take_password_from_url(load: &mut Value) -> (Value, Option<String>) {
    let Some(Ok(url)) = load["url"].as_str().and_then(DatabaseUrl::parse) else {
        return (load["url"].clone(), None);
    };
    load["url"] = url.without_password().into();
    let password = url.password.clone().filter(|_| load["password"].is_null());
    if password.is_some() {
        load["password"] = json!({ "env": URL_PASSWORD_VARIABLE });
    }
    (url.server().into(), password)
}

/// The rate that the policy must allow. With null, the policy's default applies.
fn max_rate(scenario: &Scenario) -> Value {
    match (&scenario.capacity, &scenario.load) {
        (Some(capacity), _) => json!(capacity.max_rate),
        (None, Some(load)) if load.replay.is_none() => json!(load.peak_rate()),
        (None, _) => Value::Null,
    }
}
