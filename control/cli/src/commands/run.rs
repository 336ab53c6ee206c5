//! `brownout run`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::exit::{Error, Exit};
use crate::output::Output;
use crate::session::Session;
use crate::{child, files};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario file
    scenario: PathBuf,
    /// The policy file. Its proxies listen for as long as the run lasts
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// The change under test, such as a pull request, to be kept in the run's record
    #[arg(long)]
    change: Option<String>,
    /// A command to run under the faults, with BROWNOUT_PROXY_<NAME> set for each proxy
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Args {
    pub fn wants_json(&self) -> bool {
        self.format == Some(Format::Json)
    }
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let (scenario, policy) = (files::scenario(&args.scenario)?, files::policy(&args.policy)?);
    args.command.first().map(child::ensure_runnable).transpose()?;
    let session = Session::start(policy, output)?;
    output.report(&session.run(scenario, &args.command, args.change.clone())?)
}
