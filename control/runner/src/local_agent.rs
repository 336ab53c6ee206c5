//! An agent inside this process. Its platform is embedded too, unless its policy names one.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use brownout_agent::{Agent, ServedPolicy};
use brownout_model::{CommandExit, Run, ToAgent};
use brownout_platform::settings::Settings;
use brownout_platform::{AgentIdentity, InProcessCaller, Platform, ReportRenderer, ServerAddress};
use brownout_policy::counted;
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{DataFile, Replay, Scenario};
use crossbeam_channel::Receiver;
use rustix::process::{Resource, Rlimit, getrlimit};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::client::Client;
use crate::command::UserCommand;
use crate::error::Error;
use crate::follow::RunFollower;
use crate::link::{self, LinkRelay, LinkTarget};
use crate::reporter::{LogQueue, Reporter};
use crate::runtime::{block_on, runtime};
use crate::signals::Signals;
use crate::{monitoring, state};

/// A run that is cancelled still waits for its load's last responses.
const REPORT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub enum AgentMode {
    /// It takes runs from anyone with a token, until it is stopped.
    Server(ApiExtensions),
    /// It takes runs only from this process, and records them in the state folder.
    Private,
    /// It takes runs only from this process, and records nothing.
    Ephemeral,
}

/// What the front end adds to the API that a platform serves.
#[derive(Clone, Copy)]
pub struct ApiExtensions {
    pub routes: fn(&Platform) -> Router,
    /// How the console writes a run's report.
    pub reports: ReportRenderer,
}

/// Dropping it cancels its runs, waits for their reports to be stored, and drains the proxies.
pub struct LocalAgent<'a> {
    pub agent: Arc<Agent>,
    pub signals: Signals,
    /// Where the embedded platform serves its API, if it does.
    pub api_address: Option<ServerAddress>,
    pub metrics_url: Option<String>,
    /// Closes when the link's relay has ended, which it does unasked only if the agent has stopped.
    pub relay_ended: Receiver<()>,
    stop_relay: watch::Sender<()>,
    latest_report: watch::Receiver<Option<Box<Run>>>,
    embedded: Option<EmbeddedPlatform>,
    reporter: &'a dyn Reporter,
    /// The limit before the agent raised it, which is the one that a user's command gets.
    original_descriptor_limit: Rlimit,
}

struct EmbeddedPlatform {
    platform: Platform,
    agent_name: String,
}

impl<'a> LocalAgent<'a> {
    /// Starts the policy's proxies, and logs where they listen.
    pub fn start(
        policy: Policy,
        mode: AgentMode,
        reporter: &'a dyn Reporter,
    ) -> Result<Self, Error> {
        Self::start_with_secrets(policy, mode, |name| std::env::var(name).ok(), reporter)
    }

    /// As [`Self::start`], with `secrets` in the place of the environment.
    pub fn start_with_secrets(
        policy: Policy,
        mode: AgentMode,
        secrets: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
        reporter: &'a dyn Reporter,
    ) -> Result<Self, Error> {
        let is_server = matches!(mode, AgentMode::Server(_));
        if let Some(remote) = &policy.platform {
            if !is_server {
                return Err(Error::refused(
                    "this policy has a [platform], and this command runs an agent by itself",
                ));
            }
            link::check_settings(remote)?;
        }
        let signals = if is_server { Signals::watch_with_reload()? } else { Signals::watch()? };
        let original_descriptor_limit = getrlimit(Resource::Nofile);
        let agent = Agent::start(policy, Arc::new(secrets));
        let agent = Arc::new(agent.map_err(Error::refused)?);
        let metrics_url = if is_server { serve_metrics(&agent, reporter)? } else { None };

        let site = agent.served_policy();
        let (target, api_address) = match &site.policy.platform {
            Some(remote) => (LinkTarget::Remote(remote.clone()), None),
            None => start_embedded_platform(&site.policy, mode, reporter.log_queue())?,
        };
        // An embedded link is made now. The relay makes a remote one in the background, so that
        // traffic flows while the platform is down.
        let (link, embedded) = match &target {
            LinkTarget::Embedded(platform, _) => {
                let (link, agent_name) = block_on(target.connect(&agent, 0))?;
                (Some(link), Some(EmbeddedPlatform { platform: platform.clone(), agent_name }))
            }
            LinkTarget::Remote(_) => (None, None),
        };
        let relay = LinkRelay::new(agent.clone(), reporter.log_queue().clone(), is_server)
            .map_err(Error::internal)?;
        let latest_report = relay.latest_report();
        let (stop_relay, stop) = watch::channel(());
        let (closes_when_ended, relay_ended) = crossbeam_channel::bounded(0);
        runtime().spawn(async move {
            relay.run(target, link, stop).await;
            drop(closes_when_ended);
        });

        if let (Some(api_address), Some(embedded)) = (&api_address, &embedded) {
            embedded.log_addresses(api_address, reporter);
        }
        for line in startup_lines(&site) {
            reporter.write_log(line.into());
        }
        Ok(Self {
            agent,
            signals,
            api_address,
            metrics_url,
            relay_ended,
            stop_relay,
            embedded,
            latest_report,
            reporter,
            original_descriptor_limit,
        })
    }

    /// A client for the embedded platform's API.
    pub fn client(&self) -> Result<Client, Error> {
        Client::embedded(&self.embedded()?.platform, InProcessCaller::User, None)
    }

    /// The name by which the embedded platform knows the agent.
    pub fn name(&self) -> Result<&str, Error> {
        Ok(&self.embedded()?.agent_name)
    }

    /// Makes the request to run a scenario. The scenario's recording or data, if it has any, is handed
    /// straight to the agent instead of passing through the platform.
    pub fn prepare_run(&self, scenario: &Scenario) -> Value {
        if let Some(recording) = scenario.replay().and_then(Replay::recording) {
            self.reporter.write_log(format!("replaying {recording}").into());
            self.agent.set_recording(recording);
        }
        if let Some(DataFile::Loaded(table)) = scenario.data() {
            self.agent.add_data(table);
        }
        json!({ "scenario": scenario })
    }

    /// Runs to the end on this agent, with the command `argv` under the faults unless it is empty.
    pub fn run(&self, mut run_request: Value, argv: &[OsString]) -> Result<Run, Error> {
        run_request["agent"] = json!(self.name()?);
        run_request["with_command"] = json!(!argv.is_empty());
        let client = self.client()?;
        let run: Run = client.start_run(&run_request, None).fetch_blocking()?;
        self.follower(&client)
            .follow(run.clone(), Some(self.command(argv)))
            .or_else(|error| self.unstored_report(&run, error))
    }

    /// Runs to the end on this agent, with `drive` in the place of a command. See
    /// [`RunFollower::follow_driven`].
    pub fn run_driven(
        &self,
        scenario: &Scenario,
        change: Option<&str>,
        drive: impl FnOnce(&str, &Receiver<()>) -> CommandExit + Send,
    ) -> Result<Run, Error> {
        let mut run_request = self.prepare_run(scenario);
        run_request["agent"] = json!(self.name()?);
        run_request["with_command"] = json!(true);
        run_request["change"] = json!(change);
        let client = self.client()?;
        let run: Run = client.start_run(&run_request, None).fetch_blocking()?;
        self.follower(&client)
            .follow_driven(run.clone(), scenario.findings_settings.is_differential, drive)
            .or_else(|error| self.unstored_report(&run, error))
    }

    /// The run could not be followed through the store, as when the disk is full. The agent still has a verdict.
    fn unstored_report(&self, run: &Run, error: Error) -> Result<Run, Error> {
        self.agent.send(ToAgent::Cancel { run: run.id.clone() });
        let mut latest = self.latest_report.clone();
        let report = block_on(async {
            let is_ours = |report: &Option<Box<Run>>| {
                report.as_ref().is_some_and(|report| report.id == run.id)
            };
            timeout(REPORT_TIMEOUT, latest.wait_for(is_ours)).await.ok()?.ok()?.clone()
        });
        let Some(report) = report else { return Err(error) };
        self.reporter.write_log(
            format!("warning: the run's report is not stored: {}", error.message).into(),
        );
        Ok(Run {
            status: report.status,
            reason: report.reason,
            result: report.result,
            ..run.clone()
        })
    }

    /// A command with the proxies' variables, and with the limits that this process was started with.
    pub fn command<'c>(&self, argv: &'c [OsString]) -> UserCommand<'c> {
        let command = UserCommand::new(argv, &self.agent.served_policy().announcement().proxies);
        UserCommand { descriptor_limit: self.original_descriptor_limit, ..command }
    }

    fn follower<'f>(&'f self, client: &'f Client) -> RunFollower<'f> {
        RunFollower {
            client,
            reporter: self.reporter,
            signals: Some(&self.signals),
            local_agent: Some(&self.agent),
        }
    }

    fn embedded(&self) -> Result<&EmbeddedPlatform, Error> {
        self.embedded.as_ref().ok_or_else(|| Error::internal("there is no embedded platform"))
    }
}

impl Drop for LocalAgent<'_> {
    fn drop(&mut self) {
        self.agent.monitor().note_stopping();
        let _ = self.stop_relay.send(());
        let _ = self.relay_ended.recv();
        if let Some(embedded) = &self.embedded {
            block_on(embedded.platform.close());
        }
        self.reporter.flush_log_queue();
    }
}

impl EmbeddedPlatform {
    fn log_addresses(&self, api_address: &ServerAddress, reporter: &dyn Reporter) {
        let line = format!("api: {}, where this agent is `{}`", api_address.url(), self.agent_name);
        reporter.write_log(line.into());
        if let Ok(link) = block_on(self.platform.sign_in_link(&api_address.local_url())) {
            let line = format!("console: {link} (works once; `brownout console` prints another)");
            reporter.write_log(line.into());
        }
    }
}

/// Returns the URL of the metrics, if the policy asks for them.
fn serve_metrics(agent: &Agent, reporter: &dyn Reporter) -> Result<Option<String>, Error> {
    let Some(address) = agent.served_policy().policy.agent.metrics else { return Ok(None) };
    let url = block_on(monitoring::serve(address, agent.monitor().clone()))?;
    reporter.write_log(format!("metrics: {url}").into());
    Ok(Some(url))
}

/// Also returns where the platform's API listens, if it is served.
fn start_embedded_platform(
    policy: &Policy,
    mode: AgentMode,
    log_queue: &LogQueue,
) -> Result<(LinkTarget, Option<ServerAddress>), Error> {
    let name = match &policy.agent.name {
        Some(name) => name.clone(),
        None => rustix::system::uname().nodename().to_string_lossy().into_owned(),
    };
    let folder = match mode {
        AgentMode::Server(extensions) => {
            let folder = state::folder()?;
            let settings = state::settings(None)?;
            let (platform, address) = serve_api(policy, &folder, settings, extensions, log_queue)?;
            return Ok((
                LinkTarget::Embedded(platform, AgentIdentity::Embedded(name)),
                Some(address),
            ));
        }
        AgentMode::Private => Some(state::folder()?),
        AgentMode::Ephemeral => None,
    };
    let platform = state::open_platform(folder.as_deref(), Settings::default(), log_queue)?;
    block_on(platform.ensure_local_account())?;
    let _runtime_context = runtime().enter();
    platform.start_maintenance(false);
    // Several commands may share the state folder, and each needs an agent name of its own.
    let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(6).collect();
    Ok((LinkTarget::Embedded(platform, AgentIdentity::Private(format!("{name}-{suffix}"))), None))
}

fn serve_api(
    policy: &Policy,
    folder: &Path,
    settings: Settings,
    extensions: ApiExtensions,
    log_queue: &LogQueue,
) -> Result<(Platform, ServerAddress), Error> {
    let address = policy.agent.api.unwrap_or(settings.listen);
    let is_default_address = policy.agent.api.is_none() && address == Settings::default().listen;
    let platform = state::open_platform(Some(folder), settings, log_queue)?;
    let listen =
        |address| platform.listen(address, (extensions.routes)(&platform), extensions.reports);
    let bound = block_on(async {
        platform.ensure_local_account().await?;
        platform.ensure_local_token(&folder.join("token")).await?;
        let bound = match listen(address).await {
            // Another agent has the default port. Any port will do, because commands look the
            // address up in the state folder.
            Err(_) if is_default_address => listen((address.ip(), 0).into()).await?,
            outcome => outcome?,
        };
        platform.publish(&bound.local_url())?;
        platform.start_maintenance(true);
        Ok::<_, Error>(bound)
    })?;
    Ok((platform, bound))
}

/// The log lines that say where an agent's proxies listen, and on which driver.
pub fn startup_lines(site: &ServedPolicy) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(reason) = &site.fallback {
        lines.push(format!("using epoll, because {reason}"));
    }
    for proxy in &site.proxies {
        let policy = &proxy.policy;
        let tls_in = if policy.tls.is_some() { ", TLS in" } else { "" };
        let tls_out = if policy.upstream.tls.is_some() { ", TLS out" } else { "" };
        lines.push(format!(
            "proxy {}: {} -> {} ({}{tls_in}{tls_out})",
            policy.name,
            proxy.address,
            policy.upstream,
            policy.protocol.name(),
        ));
        lines.extend(
            policy
                .routes
                .iter()
                .map(|route| format!("  route {} -> {}", route.name, route.upstream)),
        );
    }
    if !site.proxies.is_empty() {
        lines.push(format!("ready: {} on {}", counted(site.shards as u64, "shard"), site.driver()));
    }
    lines
}
