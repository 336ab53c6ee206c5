//! `brownout load`: a scenario and a policy made from flags.

use std::path::Path;

use brownout_policy::owner::Policy;
use brownout_policy::scenario::Scenario;
use serde_json::{Value, json};

use super::{DriverArg, headers, in_terms_of_flags};
use crate::exit::{Error, Exit};
use crate::files;
use crate::output::Output;
use crate::session::{Purpose, Session};

#[derive(clap::Args)]
pub struct Args {
    /// Where to send it. Nothing goes anywhere else
    url: String,
    /// Requests per second
    #[arg(long)]
    rate: String,
    /// How long, such as 30s
    #[arg(long)]
    duration: String,
    /// The default is GET, or POST with a body
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// A header, as 'Name: value'; may be repeated
    #[arg(long, short = 'H')]
    header: Vec<String>,
    /// The body of each request
    #[arg(long, conflicts_with = "body_file")]
    body: Option<String>,
    /// A file to use as the body; for gRPC, one encoded message
    #[arg(long, value_name = "FILE", visible_alias = "message-file")]
    body_file: Option<String>,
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

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let mut scenario = Scenario::from_json(&args.scenario()?).map_err(in_terms_of_flags)?;
    files::attach(&mut scenario, Path::new(""))?;
    let policy = json!({
        "agent": { "driver": args.driver.driver },
        "work": { "load": true, "targets": [args.url], "max_rate": args.rate },
    });
    let session = Session::start(
        Policy::from_json(&policy).map_err(in_terms_of_flags)?,
        Purpose::Try,
        output,
    )?;
    output.report(&session.run(scenario, &[], None)?)
}

impl Args {
    fn scenario(&self) -> Result<Value, Error> {
        let headers = headers(&self.header)?;
        let verify = self.insecure.then_some(false);
        let tls = json!({ "ca": self.ca, "server_name": self.server_name, "cert": self.cert, "key": self.key, "verify": verify });
        let objective = (self.success_rate.is_some() || self.p99_ms.is_some())
            .then(|| json!({ "success_rate": self.success_rate, "p99_ms": self.p99_ms, "measure": "load" }));
        Ok(json!({
                   "name": "load",
                   "baseline": "0s",
                   "objective": objective,
                   "load": {
                       "url": self.url,
                       "rate": self.rate,
                       "duration": self.duration,
                       "method": self.method,
                       "headers": headers,
                       "body": self.body,
        "body_file": self.body_file,
        "protocol": self.protocol,
        "tls": tls.as_object().is_some_and(|keys| !keys.values().all(Value::is_null)).then_some(&tls),
                       "timeout": self.timeout,
                       "max_in_flight": self.max_in_flight,
                   },
               }))
    }
}
