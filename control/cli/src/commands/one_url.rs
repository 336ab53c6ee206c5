//! What `load`, `capacity` and `replay FILE` share: a scenario and a policy made from flags.

use std::path::Path;

use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;
use serde_json::{Value, json};

use super::{DriverArg, headers, in_terms_of_flags};
use crate::exit::{Error, Exit};
use crate::files;
use crate::output::Output;
use crate::repeats::Repeats;
use crate::session::{Purpose, Session};

#[derive(clap::Args)]
pub struct Flags {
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
pub struct Request {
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
    /// even or poisson [default: even]
    #[arg(long)]
    arrivals: Option<String>,
}

impl Request {
    pub fn load(&self) -> Value {
        json!({ "url": self.url, "method": self.method, "body": self.body, "body_file": self.body_file, "arrivals": self.arrivals })
    }
}

impl Flags {
    /// Completes the scenario, and runs it on an agent that may reach its URL alone and keeps nothing.
    pub fn run(
        &self,
        mut scenario: Value,
        repeats: &Repeats,
        output: &Output,
    ) -> Result<Exit, Error> {
        let tls = json!({ "ca": self.ca, "server_name": self.server_name, "cert": self.cert, "key": self.key, "verify": self.insecure.then_some(false) });
        let load = &mut scenario["load"];
        (load["headers"], load["protocol"]) = (headers(&self.header)?, json!(self.protocol));
        (load["timeout"], load["max_in_flight"]) = (json!(self.timeout), json!(self.max_in_flight));
        load["tls"] = json!(
            tls.as_object().is_some_and(|keys| !keys.values().all(Value::is_null)).then_some(&tls)
        );
        let url = load["url"].clone();
        if self.has_objective() {
            let objective = &mut scenario["objective"];
            (objective["success_rate"], objective["p99_ms"], objective["measure"]) =
                (json!(self.success_rate), json!(self.p99_ms), json!("load"));
        }
        let mut scenario = Scenario::from_json(&scenario).map_err(in_terms_of_flags)?;
        files::attach(&mut scenario, Path::new(""))?;
        let max_rate = match (&scenario.capacity, &scenario.load) {
            (Some(capacity), _) => capacity.max_rate,
            (None, load) => {
                load.as_ref().filter(|load| load.replay.is_none()).map(|load| load.peak_rate())
            }
        };
        let policy = json!({ "agent": { "driver": self.driver.driver }, "work": { "load": true, "targets": [url], "max_rate": max_rate } });
        let session = Session::start(
            Policy::from_json(&policy).map_err(in_terms_of_flags)?,
            Purpose::Try,
            output,
        )?;
        let order = session.order(&scenario);
        repeats
            .run(&session.client()?, &session.signals, output, || session.run(order.clone(), &[]))
    }

    pub fn has_objective(&self) -> bool {
        self.success_rate.is_some() || self.p99_ms.is_some()
    }
}
