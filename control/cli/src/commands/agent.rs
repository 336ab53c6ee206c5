//! `brownout agent`.

use std::path::PathBuf;

use brownout_agent::Listening;
use brownout_policy::owner::Policy;
use crossbeam_channel::select;
use serde_json::json;

use crate::exit::{Error, Exit};
use crate::files;
use crate::output::Output;
use crate::session::{Purpose, Session};

#[derive(clap::Args)]
pub struct Args {
    /// The policy file
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let policy = files::policy(&args.policy)?;
    if policy.proxies.is_empty() && !policy.work.load {
        return Err(Error::refused(format!(
            "{} has no [[proxy]] to serve, and allows no load",
            args.policy.display()
        )));
    }
    serve(policy, output)
}

pub fn serve(policy: Policy, output: &Output) -> Result<Exit, Error> {
    let session = Session::start(policy, Purpose::Serve, output)?;
    let site = session.agent.site();
    let proxy = |proxy: &Listening| json!({ "name": proxy.policy.name, "listen": proxy.address, "url": proxy.url() });
    let proxies: Vec<_> = site.proxies.iter().map(proxy).collect();
    output.result("", &json!({ "driver": site.driver(), "shards": site.shards, "api": session.api, "proxies": proxies }))?;
    output.print_notes_from_now_on()?;
    select! {
        recv(session.signals.first) -> _ => output.notes.add("stopping: draining open connections".into()),
        recv(session.relay_ended) -> _ => return Err(Error::broken("a shard has stopped, so the agent stops too")),
    }
    Ok(Exit::Passed)
}
