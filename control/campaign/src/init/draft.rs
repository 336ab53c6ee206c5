//! The text of the files that `init` writes.

use brownout_policy::address::{Endpoint, HttpUrl};
use toml::Value;

use super::dependency::Dependency;
use super::survey::Survey;
use super::{Drafted, Hints, Proxied, cases};
use crate::error::{Error, Result};

const MAX_DEPENDENCIES: usize = 32;
const USUAL_PORT: u16 = 8080;

struct Sketch {
    /// Each with its proxy's port.
    proxies: Vec<(Dependency, u16)>,
    /// For `start`: variables that point the service at the proxies.
    settings: Vec<String>,
    url: HttpUrl,
    method: String,
    notes: Vec<String>,
}

fn quoted(text: impl Into<String>) -> String {
    Value::String(text.into()).to_string()
}

/// Each file with its name under `brownout/`.
pub(super) fn draft(mut survey: Survey, hints: &Hints) -> Result<(Drafted, Vec<(String, String)>)> {
    let mut sketch = Sketch::new(&mut survey, hints)?;
    survey
        .dependencies
        .into_iter()
        .try_for_each(|dependency| sketch.add(dependency, hints.first_port))?;
    if sketch.proxies.is_empty() {
        let why = "no outbound dependency was found in environment files, compose files or source, so there is nothing to draft";
        return Err(Error::refused(
            [why.into()].into_iter().chain(sketch.notes).collect::<Vec<String>>().join(". "),
        ));
    }
    let mut scenarios = Vec::new();
    for (dependency, _) in &sketch.proxies {
        for case in cases::for_protocol(dependency.protocol) {
            scenarios.push((
                format!("scenarios/{}-{}.toml", dependency.name, case.name),
                case.scenario(dependency, &sketch.request()),
            ));
        }
    }
    let start = hints.start.clone().or(survey.front.start_command());
    if start.is_none() {
        let settings = if sketch.settings.is_empty() {
            String::new()
        } else {
            format!(" with {}", sketch.settings.join(" "))
        };
        sketch.notes.push(format!(
            "Put a `start` command in campaign.toml, or start the service yourself{settings}."
        ));
    }
    let port =
        survey.front.port_variable.iter().filter(|(_, port)| *port == sketch.url.endpoint.port);
    sketch.settings.extend(port.map(|(name, port)| format!("{name}={port}")));
    let mut files = vec![
        ("policy.toml".into(), sketch.policy()),
        ("campaign.toml".into(), sketch.campaign(&scenarios, start)),
        (".gitignore".into(), "/evidence/\n/trials/\n".into()),
        ("scenarios/smoke.toml".into(), sketch.smoke(survey.front.health())),
    ];
    files.extend(scenarios);
    let proxied = |(dependency, port): &(Dependency, u16)| Proxied {
        name: dependency.name.clone(),
        protocol: dependency.protocol.name(),
        upstream: dependency.upstream.to_string(),
        listen: format!("127.0.0.1:{port}"),
        found_in: dependency.found_in.clone(),
    };
    let (dependencies, load) =
        (sketch.proxies.iter().map(proxied).collect(), format!("{} {}", sketch.method, sketch.url));
    Ok((Drafted { dependencies, load, notes: sketch.notes, ..Drafted::default() }, files))
}

impl Sketch {
    fn new(survey: &mut Survey, hints: &Hints) -> Result<Self> {
        let (front, mut notes) = (&survey.front, std::mem::take(&mut survey.notes));
        let guess = || {
            notes.push("The load's request is a guess. It must make the service call its dependencies; --url names another.".into());
            let path = front.busiest_route().map_or("/", |(_, path)| path);
            HttpUrl::parse(&format!("http://127.0.0.1:{}{path}", front.port.unwrap_or(USUAL_PORT)))
                .map_err(Error::Broken)
        };
        let url = hints.url.clone().map_or_else(guess, Ok)?;
        let method = hints
            .method
            .as_deref()
            .or(front.method_of(url.path()))
            .unwrap_or("GET")
            .to_ascii_uppercase();
        Ok(Self { proxies: Vec::new(), settings: Vec::new(), url, method, notes })
    }

    fn add(&mut self, mut dependency: Dependency, first_port: u16) -> Result<()> {
        let is_same = |a: &Endpoint, b: &Endpoint| {
            a == b || (a.port == b.port && a.is_loopback() && b.is_loopback())
        };
        if is_same(&dependency.upstream, &self.url.endpoint) {
            return Ok(());
        }
        let known = self
            .proxies
            .iter()
            .find(|(known, _)| is_same(&known.upstream, &dependency.upstream))
            .map(|(_, port)| *port);
        if known.is_none() && self.proxies.len() == MAX_DEPENDENCIES {
            let note = format!("Only the first {MAX_DEPENDENCIES} dependencies were drafted.");
            self.notes.extend((!self.notes.contains(&note)).then_some(note));
            return Ok(());
        }
        let is_taken = |port: &u16| {
            let ports =
                self.proxies.iter().flat_map(|(other, listen)| [other.upstream.port, *listen]);
            ports
                .chain([dependency.upstream.port, self.url.endpoint.port])
                .any(|taken| taken == *port)
        };
        let port = known.or_else(|| (first_port..=u16::MAX).find(|port| !is_taken(port)));
        let port = port.ok_or_else(|| Error::refused("--first-port leaves too few ports"))?;
        match dependency.variable.as_ref().map(|variable| (&variable.name, &variable.frame)) {
            Some((name, Some((before, after)))) => {
                self.settings.push(format!("{name}={before}127.0.0.1:{port}{after}"))
            }
            Some((name, None)) => self.notes.push(format!(
                "Point {name} at 127.0.0.1, port {port}. The rest of its value was not copied."
            )),
            None if known.is_none() => self.notes.push(format!(
                "Point the service at 127.0.0.1:{port} instead of {}.",
                dependency.upstream
            )),
            None => {}
        }
        if known.is_none() {
            let names = std::iter::once(dependency.name.clone())
                .chain((2..).map(|number| format!("{}-{number}", dependency.name)));
            dependency.name = { names }
                .find(|name| self.proxies.iter().all(|(other, _)| other.name != *name))
                .unwrap_or_default();
            if dependency.may_be_live() {
                self.notes.push(format!(
                    "{} may be live, so it is on the deny list. Give `{}` a stand-in in policy.toml, or take it off the list.",
                    dependency.upstream.host, dependency.name
                ));
            }
            self.proxies.push((dependency, port));
        }
        Ok(())
    }

    fn policy(&self) -> String {
        let mut text = String::from("[work]\nfaults = true\nload = true\n");
        if !self.url.endpoint.is_loopback() {
            text += &format!("targets = [{}]\n", quoted(self.at("/")));
        }
        for (dependency, port) in &self.proxies {
            text += &format!(
                "\n# From {}\n[[proxy]]\nname = \"{}\"\nlisten = \"127.0.0.1:{port}\"\nupstream = {}\nprotocol = \"{}\"\nmax_latency = \"5s\"\n",
                dependency.found_in,
                dependency.name,
                quoted(dependency.upstream_url()),
                dependency.protocol.name(),
            );
            if dependency.protocol.is_http() && !dependency.upstream.is_loopback() {
                text += "rewrite_host = true\n";
            }
        }
        text
    }

    fn at(&self, path: &str) -> String {
        HttpUrl { target: path.into(), ..self.url.clone() }.to_string()
    }

    fn request(&self) -> String {
        let body =
            "headers = { content-type = \"application/json\" }\nbody = '{\"id\": \"{{uuid}}\"}'\n";
        let has_body = ["POST", "PUT", "PATCH"].contains(&self.method.as_str());
        format!(
            "url = {}\nmethod = {}\n{}",
            quoted(self.url.to_string()),
            quoted(&*self.method),
            if has_body { body } else { "" }
        )
    }

    fn smoke(&self, health: Option<&str>) -> String {
        let health = health.map(|path| {
            format!("[[check]]\nname = \"the service is up\"\nurl = {}\n\n", quoted(self.at(path)))
        });
        format!(
            "{}[[check]]\nname = \"one request succeeds\"\n{}",
            health.unwrap_or_default(),
            self.request()
        )
    }

    fn campaign(&self, scenarios: &[(String, String)], start: Option<String>) -> String {
        let live = self.proxies.iter().filter(|(dependency, _)| dependency.may_be_live());
        let deny: Vec<_> = live.map(|(dependency, _)| quoted(&*dependency.upstream.host)).collect();
        let exports =
            self.settings.iter().map(|setting| format!("export {setting}\n")).collect::<String>();
        let start = start.map_or("# start = \"./run-my-service\"".into(), |start| {
            format!("start = {}", quoted(exports + &start))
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
