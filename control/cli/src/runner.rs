//! Starting the runs of a campaign or a trial, in the same two ways as `brownout run`.

use std::ffi::OsString;
use std::time::Duration;

use brownout_campaign::{Error as CampaignError, Matrix, Runner};
use brownout_model::{Announcement, Run};
use brownout_platform::root_cause;
use brownout_policy::address::HttpUrl;
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Scenario, admit, admit_faults};
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use crate::client::{Client, Who, http_client};
use crate::exit::Error;
use crate::files;
use crate::follow::{Command, Follower};
use crate::output::Output;
use crate::session::{Purpose, Session};
use crate::signals::Signals;
use crate::state::wait;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PROBE_BYTES: usize = 4 << 20;

struct Runs<'a> {
    place: Place<'a>,
    output: &'a Output,
}

enum Place<'a> {
    Own(&'a Session<'a>),
    Platform { client: &'a Client, agent: String, signals: Signals },
}

/// Checks the fence and every scenario, and sends nothing to any target.
pub fn rehearse(matrix: &Matrix, who: &Who, output: &Output) -> Result<(), Error> {
    match &matrix.plan.policy {
        Some(file) => admit_all(matrix, &files::policy(file)?),
        None => who.act(output, |client| find_agent(matrix, client).map(drop)),
    }
}

pub fn with_runner<T>(
    matrix: &Matrix,
    who: &Who,
    output: &Output,
    work: impl FnOnce(&dyn Runner) -> Result<T, CampaignError>,
) -> Result<T, Error> {
    let quiet = output.without_progress();
    let Some(file) = &matrix.plan.policy else {
        return who.act(output, |client| {
            let place = Place::Platform {
                client,
                agent: find_agent(matrix, client)?,
                signals: Signals::watch()?,
            };
            Ok(work(&Runs { place, output: &quiet })?)
        });
    };
    let policy = files::policy(file)?;
    admit_all(matrix, &policy)?;
    let session = Session::start(policy, Purpose::Run, &quiet)?;
    Ok(work(&Runs { place: Place::Own(&session), output: &quiet })?)
}

fn refusal(scenario: &Scenario, why: impl std::fmt::Display) -> Error {
    Error::refused(format!("the scenario `{}` is refused: {why}", scenario.name))
}

fn admit_all(matrix: &Matrix, policy: &Policy) -> Result<(), Error> {
    matrix.fence(&Announcement::new(policy, "", std::iter::repeat(String::new())), false)?;
    matrix
        .scenarios()
        .try_for_each(|scenario| admit(scenario, policy).map_err(|why| refusal(scenario, why)))
}

fn agents(client: &Client) -> Result<Vec<(String, Announcement)>, Error> {
    let page: Value = client.get("agents", &[]).wait()?;
    let read = |agent: &Value| {
        Some((
            agent["name"].as_str()?.into(),
            serde_json::from_value(agent["policy"].clone()).ok()?,
        ))
    };
    Ok(page["items"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|agent| agent["connected"] == true)
        .filter_map(read)
        .collect())
}

fn find_agent(matrix: &Matrix, client: &Client) -> Result<String, Error> {
    let mut connected = agents(client)?;
    connected.retain(|(name, _)| matrix.plan.agent.as_ref().is_none_or(|wanted| wanted == name));
    let [(name, announced)] = &connected[..] else {
        return Err(Error::refused(match &matrix.plan.agent {
            Some(wanted) => format!("no agent named `{wanted}` is connected"),
            None => format!(
                "{} agents are connected; name a `policy` or an `agent` in the plan",
                connected.len()
            ),
        }));
    };
    matrix.fence(announced, false)?;
    if let Some(bounds) = announced.fault_bounds() {
        matrix.scenarios().try_for_each(|scenario| {
            admit_faults(scenario, &bounds).map_err(|why| refusal(scenario, why))
        })?;
    }
    Ok(name.clone())
}

impl Runner for Runs<'_> {
    fn agent(&self) -> Result<Announcement, CampaignError> {
        match &self.place {
            Place::Own(session) => Ok(session.agent.site().announcement()),
            Place::Platform { client, agent, .. } => {
                let found = agents(client)?.into_iter().find(|(name, _)| name == agent);
                Ok(found
                    .ok_or_else(|| {
                        Error::broken(format!("the agent `{agent}` is no longer connected"))
                    })?
                    .1)
            }
        }
    }

    fn run(&self, scenario: &Scenario, words: &[OsString]) -> Result<Run, CampaignError> {
        let (client, agent, signals) = match &self.place {
            Place::Own(session) => return Ok(session.run(session.order(scenario), words)?),
            Place::Platform { client, agent, signals } => (client, agent, signals),
        };
        let order =
            json!({ "scenario": scenario, "agent": agent, "with_command": !words.is_empty() });
        let run: Run = client.start_run(&order, None).wait()?;
        if run.awaits_confirmation() {
            client.post("runs/{}/cancel", &[&run.id], &json!({})).wait::<Value>()?;
            return Err(
                Error::refused(format!("the agent `{agent}` now counts as production")).into()
            );
        }
        // The command's words set the proxies' variables themselves.
        let command =
            Command { words, proxies: Vec::new(), descriptor_limit: getrlimit(Resource::Nofile) };
        Ok(Follower { client, output: self.output, signals: Some(signals), agent: None }
            .follow(run, Some(command))?)
    }

    fn fetch(&self, url: &HttpUrl, headers: &[(String, String)]) -> Result<Vec<u8>, String> {
        let request = http_client(url, None)
            .map_err(|error| error.message)?
            .get(url.to_string())
            .timeout(PROBE_TIMEOUT);
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let failed = |error: reqwest::Error| {
            format!("{}: {}", url.without_query(), root_cause(&error.without_url()))
        };
        wait(async {
            let (mut answer, mut body) = (request.send().await.map_err(failed)?, Vec::new());
            if !answer.status().is_success() {
                return Err(format!("{} answered {}", url.without_query(), answer.status()));
            }
            while let Some(chunk) = answer.chunk().await.map_err(failed)? {
                body.extend(chunk);
                if body.len() > MAX_PROBE_BYTES {
                    return Err(format!(
                        "{} answered with over {} MiB",
                        url.without_query(),
                        MAX_PROBE_BYTES >> 20
                    ));
                }
            }
            Ok(body)
        })
    }

    fn is_stopping(&self) -> bool {
        match &self.place {
            Place::Own(session) => session.signals.has_come(),
            Place::Platform { signals, .. } => signals.has_come(),
        }
    }

    fn note(&self, line: &str) {
        self.output.note(line);
    }
}
