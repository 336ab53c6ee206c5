//! `brownout agent`: serves a policy's proxies until it is stopped.

use std::path::{Path, PathBuf};

use brownout_platform::ServerAddress;
use brownout_policy::policy_file::Policy;
use brownout_runner::{AgentMode, ApiExtensions, Error, LocalAgent, LogLine, startup_lines};
use brownout_toxiproxy::ServerOptions;
use crossbeam_channel::select;
use serde_json::json;

use crate::exit::Exit;
use crate::files;
use crate::output::Output;
use crate::report_format::CONSOLE_REPORTS;

/// Wherever the platform's API is served, MCP and the console's reports are served with it.
pub const API_EXTENSIONS: ApiExtensions =
    ApiExtensions { routes: brownout_mcp::routes, reports: CONSOLE_REPORTS };

#[derive(clap::Args)]
pub struct Args {
    /// The policy file. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    serve(read_policy(&args.policy)?, Some(&args.policy), output)
}

pub fn serve(policy: Policy, policy_file: Option<&Path>, output: &Output) -> Result<Exit, Error> {
    let serves_metrics = policy.agent.metrics.is_some();
    let local = LocalAgent::start(policy, AgentMode::Server(API_EXTENSIONS), output)?;
    let toxiproxy_options = ServerOptions { serves_metrics, ..ServerOptions::default() };
    serve_until_stopped(&local, policy_file, toxiproxy_options, output)
}

/// Also serves Toxiproxy's API if the policy asks for it. SIGHUP reloads `policy_file`.
pub fn serve_until_stopped(
    local: &LocalAgent<'_>,
    policy_file: Option<&Path>,
    toxiproxy_options: ServerOptions,
    output: &Output,
) -> Result<Exit, Error> {
    let mut toxiproxy_url = None;
    if let Some(settings) = local.agent.served_policy().policy.toxiproxy.clone() {
        let url = brownout_toxiproxy::serve(local, settings, toxiproxy_options)?;
        output.log(format_args!("toxiproxy: {url}"));
        toxiproxy_url = Some(url);
    }
    print_addresses(local, toxiproxy_url.as_deref(), output)?;
    output.spawn_log_writer()?;
    loop {
        select! {
            recv(local.signals.stop) -> _ => break,
            recv(local.signals.reload) -> _ => if let Some(file) = policy_file {
                reload(local, file, output);
            },
            recv(local.relay_ended) -> _ => {
                return Err(Error::internal("a shard has stopped, so the agent stops too"));
            }
        }
    }
    output.log_queue.push("stopping: draining open connections");
    Ok(Exit::Passed)
}

pub fn reload(local: &LocalAgent<'_>, policy_file: &Path, output: &Output) {
    let outcome = match read_policy(policy_file) {
        Ok(policy) => local.agent.reload(policy),
        Err(error) => Err(error.message),
    };
    local.agent.monitor().note_reload(outcome.is_ok());
    let fields = json!({ "event": "reload", "ok": outcome.is_ok() });
    let text = match outcome {
        Ok(()) => {
            for line in startup_lines(&local.agent.served_policy()) {
                output.log_queue.push(line);
            }
            format!("reloaded {}", policy_file.display())
        }
        Err(reason) => {
            // Reloading the old policy still reopens the access log, which may have been rotated.
            let _ = local.agent.reload(local.agent.served_policy().policy.clone());
            format!("error: the old policy stands: {reason}")
        }
    };
    output.log_queue.push(LogLine { text, fields });
}

fn read_policy(file: &Path) -> Result<Policy, Error> {
    let policy = files::policy(file)?;
    if policy.proxies.is_empty() && !policy.work.load && policy.toxiproxy.is_none() {
        let file = file.display();
        return Err(Error::refused(format!(
            "{file} has no [[proxy]] to serve, and allows no load"
        )));
    }
    Ok(policy)
}

/// This prints only under `--json`. Otherwise the addresses are in the log.
fn print_addresses(
    local: &LocalAgent<'_>,
    toxiproxy_url: Option<&str>,
    output: &Output,
) -> Result<(), Error> {
    let site = local.agent.served_policy();
    let mut proxies = Vec::new();
    for proxy in &site.proxies {
        proxies.push(
            json!({ "name": proxy.policy.name, "listen": proxy.address, "url": proxy.url() }),
        );
    }
    let document = json!({
        "driver": site.driver(),
        "shards": site.shards,
        "api": local.api_address.map(ServerAddress::local_url),
        "metrics": local.metrics_url,
        "toxiproxy": toxiproxy_url,
        "proxies": proxies,
    });
    output.print_result("", &document)
}
