//! `brownout agent`.

use std::path::PathBuf;

use brownout_agent::Listening;
use brownout_model::FromAgent;
use crossbeam_channel::select;
use serde_json::json;

use crate::exit::{Error, Exit};
use crate::files;
use crate::output::Output;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// The policy file
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let policy = files::policy(&args.policy)?;
    if policy.proxies.is_empty() {
        return Err(Error::refused(format!("{} has no [[proxy]] to serve", args.policy.display())));
    }
    let session = Session::start(policy, output)?;
    let site = session.agent.site();
    let proxy = |proxy: &Listening| json!({ "name": proxy.policy.name, "listen": proxy.address, "url": proxy.url() });
    let proxies: Vec<_> = site.proxies.iter().map(proxy).collect();
    output.result(
        "",
        &json!({ "driver": site.driver(), "shards": site.shards, "proxies": proxies }),
    )?;
    loop {
        select! {
            recv(session.signals.first) -> _ => break,
            recv(session.agent.news()) -> news => {
                let news = news.map_err(|_| Error::broken("a shard has stopped, so the agent stops too"))?;
                if let FromAgent::Trouble { proxy, what } = news {
                    output.note(format_args!("warning: proxy {proxy}: {what}"));
                }
            }
        }
    }
    output.note("stopping: draining open connections");
    Ok(Exit::Passed)
}
