//! An agent inside this process, linked to a platform that is embedded unless its policy names one.

use std::ffi::OsString;
use std::sync::Arc;

use brownout_agent::{Agent, Site};
use brownout_model::Run;
use brownout_platform::settings::Settings;
use brownout_platform::{Bound, Identity, Platform, Standing};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Replay, Scenario};
use crossbeam_channel::Receiver;
use rustix::process::{Resource, Rlimit, getrlimit};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::client::Client;
use crate::exit::Error;
use crate::follow::{Command, Follower};
use crate::link::{self, Peer, Relay};
use crate::output::Output;
use crate::reports::FOR_CONSOLE;
use crate::signals::Signals;
use crate::state::{self, runtime, wait};
use crate::{mcp, monitoring};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Takes runs from anyone with a token, until it is stopped.
    Serve,
    /// Runs what this process asks, and records that in the state folder.
    Run,
    /// The same, and keeps nothing.
    Try,
}

pub struct Session<'a> {
    pub agent: Arc<Agent>,
    pub signals: Signals,
    /// The embedded platform's, if it serves one.
    pub api: Option<Bound>,
    pub metrics: Option<String>,
    /// Closes when the relay has ended, which it does by itself only if the agent has stopped.
    pub relay_ended: Receiver<()>,
    stop_relay: watch::Sender<()>,
    /// With the agent's name there.
    embedded: Option<(Platform, String)>,
    output: &'a Output,
    /// As it was before the agent raised it. A command gets it back.
    descriptor_limit: Rlimit,
}

impl<'a> Session<'a> {
    /// Starts the policy's proxies, and says where they listen.
    pub fn start(policy: Policy, purpose: Purpose, output: &'a Output) -> Result<Self, Error> {
        match &policy.platform {
            Some(_) if purpose != Purpose::Serve => {
                return Err(Error::refused(
                    "this policy has a [platform], and this command runs an agent by itself",
                ));
            }
            Some(remote) => _ = link::client(remote)?,
            None => {}
        }
        let (signals, descriptor_limit) = (
            if purpose == Purpose::Serve {
                Signals::watch_for_reloads()
            } else {
                Signals::watch()
            }?,
            getrlimit(Resource::Nofile),
        );
        let agent = Arc::new(
            Agent::start(policy, Arc::new(|name| std::env::var(name).ok()))
                .map_err(Error::refused)?,
        );
        let site = agent.site();
        let metrics = site.policy.agent.metrics.filter(|_| purpose == Purpose::Serve);
        let metrics = metrics
            .map(|address| wait(monitoring::serve(address, agent.monitor().clone())))
            .transpose()?;
        metrics.iter().for_each(|url| output.note(format_args!("metrics: {url}")));
        let (peer, api) = match &site.policy.platform {
            Some(remote) => (Peer::Remote(remote.clone()), None),
            None => embed(&site.policy, purpose, output)?,
        };
        let (link, embedded) = match &peer {
            Peer::Embedded(platform, _) => wait(peer.connect(&agent, 0))
                .map(|(link, name)| (Some(link), Some((platform.clone(), name))))?,
            Peer::Remote(_) => (None, None),
        };
        let relay = Relay::new(agent.clone(), output.notes.clone(), purpose == Purpose::Serve)
            .map_err(Error::broken)?;
        let ((stop_relay, stop), (running, relay_ended)) =
            (watch::channel(()), crossbeam_channel::bounded(0));
        runtime().spawn(async move {
            relay.serve(peer, link, stop).await;
            drop(running);
        });
        if let Some((api, (platform, name))) = api.as_ref().zip(embedded.as_ref()) {
            output.note(format_args!("api: {}, where this agent is `{name}`", api.url()));
            if let Ok(link) = wait(platform.sign_in_link(&api.local_url())) {
                output.note(format_args!(
                    "console: {link} (works once; `brownout console` prints another)"
                ));
            }
        }
        announce(&site, |line| output.note(line));
        Ok(Self {
            agent,
            signals,
            api,
            metrics,
            relay_ended,
            stop_relay,
            embedded,
            output,
            descriptor_limit,
        })
    }

    /// The embedded platform's API.
    pub fn client(&self) -> Result<Client, Error> {
        Client::local(&self.embedded()?.0, Standing::User, None)
    }

    /// The start of a request to run this scenario. Its recording, if it has one, goes straight to the agent.
    pub fn order(&self, scenario: &Scenario) -> Value {
        for recording in scenario.replay().into_iter().filter_map(Replay::recording) {
            self.output.note(format_args!("replaying {recording}"));
            self.agent.lend(recording);
        }
        json!({ "scenario": scenario })
    }

    /// The agent's, on the embedded platform.
    pub fn name(&self) -> Result<String, Error> {
        Ok(self.embedded()?.1.clone())
    }

    fn embedded(&self) -> Result<&(Platform, String), Error> {
        self.embedded.as_ref().ok_or_else(|| Error::broken("there is no embedded platform"))
    }

    /// Starts a run on this agent, and `command` under its faults unless that is empty.
    pub fn run(&self, mut order: Value, command: &[OsString]) -> Result<Run, Error> {
        (order["agent"], order["with_command"]) = (json!(self.name()?), json!(!command.is_empty()));
        let client = self.client()?;
        let run = client.post("runs", &[], &order).wait()?;
        let command = Command {
            words: command,
            proxies: self.agent.site().announcement().proxies,
            descriptor_limit: self.descriptor_limit,
        };
        Follower {
            client: &client,
            output: self.output,
            signals: Some(&self.signals),
            agent: Some(&self.agent),
        }
        .follow(run, Some(command))
    }
}

/// Ends the runs, waits for their reports to be stored, and then drains the proxies.
impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.agent.monitor().note_stopping();
        let _ = self.stop_relay.send(());
        let _ = self.relay_ended.recv();
        self.embedded.iter().for_each(|(platform, _)| wait(platform.close()));
        self.output.flush_notes();
    }
}

/// Returns where the API listens too, if one is served.
fn embed(
    policy: &Policy,
    purpose: Purpose,
    output: &Output,
) -> Result<(Peer, Option<Bound>), Error> {
    let folder = (purpose != Purpose::Try).then(state::folder).transpose()?;
    let settings =
        if purpose == Purpose::Serve { state::settings(None)? } else { Settings::default() };
    let (address, platform) = (
        policy.agent.api.unwrap_or(settings.listen),
        state::open(folder.as_deref(), settings, &output.notes)?,
    );
    let name = policy
        .agent
        .name
        .clone()
        .unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    wait(async {
        platform.ensure_local_account().await?;
        let (Some(folder), Purpose::Serve) = (&folder, purpose) else {
            platform.start_chores(false);
            let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(6).collect();
            return Ok((
                Peer::Embedded(platform, Identity::Private(format!("{name}-{suffix}"))),
                None,
            ));
        };
        platform.ensure_local_token(&folder.join("token")).await?;
        let api = match platform.listen(address, mcp::routes(&platform), FOR_CONSOLE).await {
            // Another agent has the usual port. Commands find either through the state folder.
            Err(_) if policy.agent.api.is_none() && address == Settings::default().listen => {
                platform
                    .listen((address.ip(), 0).into(), mcp::routes(&platform), FOR_CONSOLE)
                    .await?
            }
            listening => listening?,
        };
        platform.publish(&api.local_url())?;
        platform.start_chores(true);
        Ok((Peer::Embedded(platform, Identity::Embedded(name)), Some(api)))
    })
}

pub fn announce(site: &Site, note: impl Fn(String)) {
    site.fallback.iter().for_each(|why| note(format!("using epoll, because {why}")));
    for proxy in &site.proxies {
        let sides = [
            ("TLS in", proxy.policy.tls.is_some()),
            ("TLS out", proxy.policy.upstream_tls.is_some()),
        ];
        let tls: String =
            sides.iter().filter(|(_, is_on)| *is_on).map(|(side, _)| format!(", {side}")).collect();
        let (name, protocol) = (&proxy.policy.name, proxy.policy.protocol.name());
        note(format!(
            "proxy {name}: {} -> {} ({protocol}{tls})",
            proxy.address, proxy.policy.upstream
        ));
    }

    if !site.proxies.is_empty() {
        note(format!(
            "ready: {} on {}",
            brownout_policy::counted(site.shards as u64, "shard"),
            site.driver()
        ));
    }
}
