//! `brownout mcp`: serves the MCP tools on stdin and stdout.

use std::path::{Path, PathBuf};

use brownout_mcp::Explorer;
use brownout_runner::connect::AuthMethod;
use brownout_runner::{AgentMode, Error, LocalAgent, runtime};
use crossbeam_channel::{never, select};

use super::agent::{API_EXTENSIONS, reload};
use crate::auth::AuthArgs;
use crate::exit::Exit;
use crate::files;
use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Over HTTP, `brownout agent` and `brownout platform` serve the same tools at /mcp, except reliability_explore.",
    mut_arg("person", |arg| arg.hide(true))
)]
pub struct Args {
    /// Also serve this policy's proxies, as `brownout agent` would, for as long as the client stays
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Add the tool reliability_explore, with which the client can run any command as you
    #[arg(long)]
    allow_commands: bool,
    #[command(flatten)]
    auth: AuthArgs,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    if args.auth.method() == AuthMethod::Password || output.is_json() {
        return Err(Error::refused(
            "stdin and stdout are the client's here, so this takes neither --as nor --json; set BROWNOUT_TOKEN",
        ));
    }
    let local = match &args.policy {
        Some(file) => Some(LocalAgent::start(
            files::policy(file)?,
            AgentMode::Server(API_EXTENSIONS),
            output,
        )?),
        None => None,
    };
    output.spawn_log_writer()?;
    let explorer = match args.allow_commands {
        true => Some(Explorer::new(std::env::current_exe().map_err(Error::internal)?)),
        false => None,
    };
    let outcome = args.auth.with_client(output, |client| {
        let server = brownout_mcp::serve_stdio(client.clone(), explorer.clone());
        serve_until_stopped(server, local.as_ref().zip(args.policy.as_deref()), output)
    });
    if let Some(explorer) = explorer {
        explorer.stop();
    }
    outcome
}

/// `agent` is this process's own agent, with the file of its policy.
fn serve_until_stopped(
    server: impl Future<Output = Result<(), Error>> + Send + 'static,
    agent: Option<(&LocalAgent<'_>, &Path)>,
    output: &Output,
) -> Result<Exit, Error> {
    let (outcome_sender, server_ended) = crossbeam_channel::bounded(1);
    runtime().spawn(async move { outcome_sender.send(server.await) });
    let (stop_signal, reload_signal) = match agent {
        Some((local, _)) => (local.signals.stop.clone(), local.signals.reload.clone()),
        None => (never(), never()),
    };
    loop {
        select! {
            recv(server_ended) -> outcome => {
                outcome.map_err(Error::internal)??;
                return Ok(Exit::Passed);
            }
            recv(stop_signal) -> _ => return Ok(Exit::Passed),
            recv(reload_signal) -> _ => if let Some((local, file)) = agent {
                reload(local, file, output);
            },
        }
    }
}
