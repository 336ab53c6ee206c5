//! Makes the text of the files that `init` writes.

use brownout_policy::address::HttpUrl;
use toml::Value;

use super::cases;
use super::dependency::{Dependency, EnvVariable, is_same_endpoint};
use super::discovered::DiscoveredProject;
use super::options::{DraftedProxy, InitOptions, InitReport};
use super::routes::fill_parameters;
use super::service::ServiceInfo;
use crate::error::{Error, Result};

const MAX_DEPENDENCIES: usize = 32;

struct Draft {
    /// Each dependency, with the port of its proxy.
    proxies: Vec<(Dependency, u16)>,
    /// The assignments that `start` exports to point the service at the proxies.
    variables: Vec<String>,
    url: HttpUrl,
    method: String,
    notes: Vec<String>,
}

fn toml_string(text: impl Into<String>) -> String {
    Value::String(text.into()).to_string()
}

/// Returns the report, and each file's name under `brownout/` with its text.
pub(super) fn draft_files(
    project: DiscoveredProject,
    options: &InitOptions,
) -> Result<(InitReport, Vec<(String, String)>)> {
    let DiscoveredProject { dependencies, service, mut notes, guess_notes, .. } = project;
    notes.extend(guess_notes);
    let mut draft = Draft::new(&service, notes, options)?;
    for dependency in dependencies {
        draft.add_dependency(dependency, options.first_port)?;
    }
    if draft.proxies.is_empty() {
        let reason = "no outbound dependency was found in environment files, compose files or source, so there is nothing to draft";
        draft.notes.insert(0, reason.into());
        return Err(Error::refused(draft.notes.join(". ")));
    }
    let start = options.start.clone().or(service.start_command());
    if start.is_none() {
        draft.note_missing_start();
    }
    if let Some((name, port)) = &service.port_variable
        && *port == draft.url.endpoint.port
    {
        draft.variables.push(format!("{name}={port}"));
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

impl Draft {
    fn new(service: &ServiceInfo, mut notes: Vec<String>, options: &InitOptions) -> Result<Self> {
        let url = match &options.url {
            Some(url) => url.clone(),
            None => {
                notes.push("The load's request is a guess. It must make the service call its dependencies; --url names another.".into());
                notes.extend(service.port_note.clone());
                let port = service.port();
                let path =
                    fill_parameters(service.route_for_load().map_or("/", |route| &route.path));
                HttpUrl::parse(&format!("http://127.0.0.1:{port}{path}"))
                    .map_err(Error::Internal)?
            }
        };
        let method = options.method.as_deref().or(service.method_of(url.path()));
        let method = method.unwrap_or("GET").to_ascii_uppercase();
        Ok(Self { proxies: Vec::new(), variables: Vec::new(), url, method, notes })
    }

    /// Dependencies with the same upstream share one proxy.
    fn add_dependency(&mut self, mut dependency: Dependency, first_port: u16) -> Result<()> {
        let upstream = &dependency.upstream;
        if is_same_endpoint(upstream, &self.url.endpoint) {
            return Ok(());
        }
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
            .find(|port| *port != upstream.port && !self.uses_port(*port))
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
        self.proxies.push((dependency, port));
        Ok(())
    }

    fn uses_port(&self, port: u16) -> bool {
        let mut proxies = self.proxies.iter();
        port == self.url.endpoint.port
            || proxies
                .any(|(dependency, listen)| *listen == port || dependency.upstream.port == port)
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
        let load = format!("{} {}", self.method, self.url);
        InitReport { dependencies, load, notes: self.notes, ..InitReport::default() }
    }

    fn scenario_files(&self) -> Vec<(String, String)> {
        let mut files = Vec::new();
        for (dependency, _) in &self.proxies {
            for case in cases::for_protocol(dependency.protocol) {
                let name = format!("scenarios/{}-{}.toml", dependency.name, case.name);
                files.push((name, case.scenario(dependency, &self.request_toml())));
            }
        }
        files
    }

    fn policy_toml(&self) -> String {
        let mut text = String::from("[work]\nfaults = true\nload = true\n");
        if !self.url.endpoint.is_loopback() {
            text += &format!("targets = [{}]\n", toml_string(self.service_url("/")));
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
        }
        text
    }

    fn service_url(&self, path: &str) -> String {
        HttpUrl { target: path.into(), ..self.url.clone() }.to_string()
    }

    fn request_toml(&self) -> String {
        let body =
            "headers = { content-type = \"application/json\" }\nbody = '{\"id\": \"{{uuid}}\"}'\n";
        let has_body = ["POST", "PUT", "PATCH"].contains(&self.method.as_str());
        format!(
            "url = {}\nmethod = {}\n{}",
            toml_string(self.url.to_string()),
            toml_string(&*self.method),
            if has_body { body } else { "" }
        )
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
            self.request_toml()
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
