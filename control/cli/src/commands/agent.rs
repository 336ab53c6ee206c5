//! `brownout agent`.

use std::path::{Path, PathBuf};

use brownout_agent::Listening;
use brownout_platform::Bound;
use brownout_policy::policy_file::Policy;
use crossbeam_channel::select;
use serde_json::json;

use crate::exit::{Error, Exit};
use crate::files;
use crate::output::Output;
use crate::session::{Purpose, Session, announce};
use crate::toxiproxy::{self, Options};

#[derive(clap::Args)]
pub struct Args {
    /// The policy file. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    serve(read(&args.policy)?, Some(&args.policy), output)
}

fn read(file: &Path) -> Result<Policy, Error> {
    let policy = files::policy(file)?;
    if policy.proxies.is_empty() && !policy.work.load && policy.toxiproxy.is_none() {
        return Err(Error::refused(format!(
            "{} has no [[proxy]] to serve, and allows no load",
            file.display()
        )));
    }
    Ok(policy)
}

pub fn serve(policy: Policy, file: Option<&Path>, output: &Output) -> Result<Exit, Error> {
    let options = Options { serves_metrics: policy.agent.metrics.is_some(), ..Options::default() };
    stay_up(&Session::start(policy, Purpose::Serve, output)?, file, options, output)
}

/// Until a signal comes. SIGHUP reads `file` again.
pub fn stay_up(
    session: &Session<'_>,
    file: Option<&Path>,
    options: Options,
    output: &Output,
) -> Result<Exit, Error> {
    let terms = session.agent.site().policy.toxiproxy.clone();
    let toxiproxy = terms.map(|terms| toxiproxy::serve(session, terms, options)).transpose()?;
    toxiproxy.iter().for_each(|url| output.note(format_args!("toxiproxy: {url}")));
    let site = session.agent.site();
    let proxy = |proxy: &Listening| json!({ "name": proxy.policy.name, "listen": proxy.address, "url": proxy.url() });
    let proxies: Vec<_> = site.proxies.iter().map(proxy).collect();
    output.result("", &json!({ "driver": site.driver(), "shards": site.shards, "api": session.api.map(Bound::local_url), "metrics": session.metrics, "toxiproxy": toxiproxy, "proxies": proxies }))?;
    output.print_notes_from_now_on()?;
    loop {
        select! {
            recv(session.signals.first) -> _ => break,
            recv(session.signals.hangups) -> _ => file.into_iter().for_each(|file| reload(session, file, output)),
            recv(session.relay_ended) -> _ => return Err(Error::broken("a shard has stopped, so the agent stops too")),
        }
    }
    output.notes.add("stopping: draining open connections".into());
    Ok(Exit::Passed)
}

pub fn reload(session: &Session<'_>, file: &Path, output: &Output) {
    let outcome =
        read(file).map_err(|error| error.message).and_then(|policy| session.agent.reload(policy));
    session.agent.monitor().note_reload(outcome.is_ok());
    let fields = json!({ "event": "reload", "ok": outcome.is_ok() });
    match outcome {
        Ok(()) => {
            announce(&session.agent.site(), |line| output.notes.add(line));
            output.notes.add_with(format!("reloaded {}", file.display()), fields);
        }
        Err(why) => {
            // A rotated access log still needs its new file.
            let _ = session.agent.reload(session.agent.site().policy.clone());
            output.notes.add_with(format!("error: the old policy stands: {why}"), fields);
        }
    }
}
