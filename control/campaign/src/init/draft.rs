//! Makes the text of the files that `init` writes.

use std::collections::BTreeSet;

use brownout_policy::address::HttpUrl;
use toml::Value;

use super::cases;
use super::dependency::{Dependency, EnvVariable, is_same_endpoint};
use super::discovered::DiscoveredProject;
use super::load::{Load, Request};
use super::map::Map;
use super::options::{DraftedProxy, InitOptions, InitReport};
use crate::error::{Error, Result};

const MAX_DEPENDENCIES: usize = 32;
const EXPLORE_NOTE: &str = "To draft from real traffic, save what `brownout explore --map --json -- CMD` prints, and pass it to --map.";

struct Draft {
    /// Each dependency, with the port of its proxy.
    proxies: Vec<(Dependency, u16)>,
    /// The assignments that `start` exports to point the service at the proxies.
    variables: Vec<String>,
    load: Load,
    /// The ports of the service and its dependencies, on which no proxy can listen.
    taken_ports: Vec<u16>,
    notes: Vec<String>,
}

fn toml_string(text: impl Into<String>) -> String {
    Value::String(text.into()).to_string()
}

/// Returns the report, and each file's name under `brownout/` with its text.
pub(super) fn draft_files(
    mut project: DiscoveredProject,
    map: Option<&Map>,
    options: &InitOptions,
) -> Result<(InitReport, Vec<(String, String)>)> {
    if let Some(map) = map {
        map.replace_dependencies(&mut project);
    }
    let fronts = map.map(|map| map.exploration.front_requests.as_slice());
    let load = Load::choose(&mut project, fronts, options)?;
    let DiscoveredProject { mut dependencies, service, mut notes, guess_notes, .. } = project;
    notes.extend(guess_notes);
    if map.is_none() {
        dependencies.retain(|found| !is_same_endpoint(&found.upstream, &load.main.url.endpoint));
    }
    let service_ports = load.requests().map(|request| request.url.endpoint.port);
    let taken_ports =
        service_ports.chain(dependencies.iter().map(|found| found.upstream.port)).collect();
    let mut draft = Draft { proxies: Vec::new(), variables: Vec::new(), load, taken_ports, notes };
    for dependency in dependencies {
        draft.add_dependency(dependency, options.first_port)?;
    }
    if draft.proxies.is_empty() {
        let reason = "no outbound dependency was found in environment files, compose files, Spring settings or source, so there is nothing to draft.";
        draft.notes.insert(0, reason.into());
        draft.notes.push(EXPLORE_NOTE.into());
        return Err(Error::refused(draft.notes.join(" ")));
    }
    let start = options.start.clone().or(service.start_command());
    if start.is_none() {
        draft.note_missing_start();
    }
    if let Some((name, port)) = &service.port_variable
        && *port == draft.load.main.url.endpoint.port
    {
        draft.variables.push(format!("{name}={port}"));
    }
    if map.is_none() {
        draft.notes.push(EXPLORE_NOTE.into());
    }
    let scenarios = draft.scenario_files();
    let mut files = vec![
        ("policy.toml".into(), draft.policy_toml()),
        ("campaign.toml".into(), draft.campaign_toml(&scenarios, start)),
        (".gitignore".into(), "/evidence/\n/trials/\n".into()),
        ("scenarios/smoke.toml".into(), draft.smoke_toml(service.health_path())),
    ];
    files.extend(scenarios);
    Ok((draft.into_report(), files))
}

fn request_toml(request: &Request) -> String {
    let body =
        "headers = { content-type = \"application/json\" }\nbody = '{\"id\": \"{{uuid}}\"}'\n";
    let has_body = ["POST", "PUT", "PATCH"].contains(&request.method.as_str());
    format!(
        "url = {}\nmethod = {}\n{}",
        toml_string(request.url.to_string()),
        toml_string(&*request.method),
        if has_body { body } else { "" }
    )
}

impl Draft {
    /// Dependencies with the same upstream share one proxy.
    fn add_dependency(&mut self, mut dependency: Dependency, first_port: u16) -> Result<()> {
        let upstream = &dependency.upstream;
        let existing =
            self.proxies.iter().find(|(other, _)| is_same_endpoint(&other.upstream, upstream));
        if let Some(&(_, port)) = existing {
            if let Some(variable) = &dependency.variable {
                self.point_at_proxy(variable, port);
            }
            return Ok(());
        }
        if self.proxies.len() == MAX_DEPENDENCIES {
            let note = format!("Only the first {MAX_DEPENDENCIES} dependencies were drafted.");
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
            return Ok(());
        }
        let port = (first_port..=u16::MAX)
            .find(|port| !self.taken_ports.contains(port))
            .ok_or_else(|| Error::refused("--first-port leaves too few ports"))?;
        match &dependency.variable {
            Some(variable) => self.point_at_proxy(variable, port),
            None => self
                .notes
                .push(format!("Point the service at 127.0.0.1:{port} instead of {upstream}.")),
        }
        dependency.name = self.unused_name(&dependency.name);
        if dependency.may_be_live() {
            self.notes.push(format!(
                "{} may be live, so it is on the deny list. Give `{}` a stand-in in policy.toml, or take it off the list.",
                dependency.upstream.host, dependency.name
            ));
        }
        let is_rewritten =
            dependency.variable.as_ref().is_some_and(|it| it.value_affixes.is_some());
        if dependency.is_tls && !is_rewritten {
            let name = &dependency.name;
            self.notes.push(format!("The proxy `{name}` adds the TLS, so connect to it without."));
        }
        self.taken_ports.push(port);
        self.proxies.push((dependency, port));
        Ok(())
    }

    fn unused_name(&self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let mut number = 1;
        while self.proxies.iter().any(|(other, _)| other.name == name) {
            number += 1;
            name = format!("{wanted}-{number}");
        }
        name
    }

    fn point_at_proxy(&mut self, variable: &EnvVariable, port: u16) {
        let name = &variable.name;
        match &variable.value_affixes {
            Some((prefix, suffix)) => {
                self.variables.push(format!("{name}={prefix}127.0.0.1:{port}{suffix}"))
            }
            None => self.notes.push(format!(
                "Point {name} at 127.0.0.1, port {port}. The rest of its value was not copied."
            )),
        }
    }

    fn note_missing_start(&mut self) {
        let mut note =
            String::from("Put a `start` command in campaign.toml, or start the service yourself");
        if !self.variables.is_empty() {
            note += &format!(" with {}", self.variables.join(" "));
        }
        self.notes.push(note + ".");
    }

    fn into_report(self) -> InitReport {
        let mut dependencies = Vec::new();
        for (dependency, port) in self.proxies {
            dependencies.push(DraftedProxy {
                name: dependency.name,
                protocol: dependency.protocol.name(),
                upstream: dependency.upstream.to_string(),
                listen: format!("127.0.0.1:{port}"),
                found_in: dependency.found_in,
            });
        }
        let load = self.load.main.to_string();
        InitReport { dependencies, load, notes: self.notes, ..InitReport::default() }
    }

    fn scenario_files(&self) -> Vec<(String, String)> {
        let mut files = Vec::new();
        for (dependency, _) in &self.proxies {
            let request = request_toml(self.load.request_for(&dependency.upstream));
            for case in cases::for_protocol(dependency.protocol) {
                let name = format!("scenarios/{}-{}.toml", dependency.name, case.name);
                files.push((name, case.scenario(dependency, &request)));
            }
        }
        files
    }

    fn policy_toml(&self) -> String {
        let mut text = String::from("[work]\nfaults = true\nload = true\n");
        let urls = self.load.requests().map(|request| &request.url);
        let targets: BTreeSet<_> = (urls.filter(|url| !url.endpoint.is_loopback()))
            .map(|url| toml_string(HttpUrl { target: "/".into(), ..url.clone() }.to_string()))
            .collect();
        if !targets.is_empty() {
            text += &format!("targets = [{}]\n", Vec::from_iter(targets).join(", "));
        }
        for (dependency, port) in &self.proxies {
            text += &format!(
                "\n# From {}\n[[proxy]]\nname = \"{}\"\nlisten = \"127.0.0.1:{port}\"\nupstream = {}\nprotocol = \"{}\"\nmax_latency = \"5s\"\n",
                dependency.found_in,
                dependency.name,
                toml_string(dependency.upstream_url()),
                dependency.protocol.name(),
            );
            if dependency.protocol.is_http() && !dependency.upstream.is_loopback() {
                text += "rewrite_host = true\n";
            }
            if dependency.is_tls && !dependency.protocol.is_http() {
                text += "upstream_tls = {}\n";
            }
        }
        text
    }

    fn service_url(&self, path: &str) -> String {
        HttpUrl { target: path.into(), ..self.load.main.url.clone() }.to_string()
    }

    fn smoke_toml(&self, health_path: Option<&str>) -> String {
        let health_path = health_path.map(|path| {
            format!(
                "[[check]]\nname = \"the service is up\"\nurl = {}\n\n",
                toml_string(self.service_url(path))
            )
        });
        format!(
            "{}[[check]]\nname = \"one request succeeds\"\n{}",
            health_path.unwrap_or_default(),
            request_toml(&self.load.main)
        )
    }

    fn campaign_toml(&self, scenarios: &[(String, String)], start: Option<String>) -> String {
        let live = self.proxies.iter().filter(|(dependency, _)| dependency.may_be_live());
        let deny: Vec<_> =
            live.map(|(dependency, _)| toml_string(&*dependency.upstream.host)).collect();
        let exports =
            self.variables.iter().map(|setting| format!("export {setting}\n")).collect::<String>();
        let start = start.map_or("# start = \"./run-my-service\"".into(), |start| {
            format!("start = {}", toml_string(exports + &start))
        });
        let cases: String = scenarios
            .iter()
            .map(|(file, _)| format!("\n[[case]]\nscenario = \"{file}\"\n"))
            .collect();
        format!(
            "policy = \"policy.toml\"\nsmoke = \"scenarios/smoke.toml\"\ndirectory = \"..\"\n\n\
             # Hosts and networks that this campaign must never reach.\ndeny = [{}]\n\n{start}\n{cases}\n[soak]\nduration = \"15m\"\n",
            deny.join(", ")
        )
    }
}
