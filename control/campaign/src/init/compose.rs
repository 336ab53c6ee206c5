//! What compose files say: settings, stock services, and the ports that reach them from outside.

use std::collections::BTreeMap;

use brownout_policy::address::Endpoint;
use serde_json::Value;

use super::dependency::{Dependency, scheme_suggested_by};
use super::survey::Survey;

#[derive(Default)]
pub(super) struct Compose {
    /// For each service, its own ports and those on this machine.
    published: BTreeMap<String, BTreeMap<u16, u16>>,
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// From `"127.0.0.1:8080:80/tcp"`, `"${PORT:-8080}:80"` or the long form.
fn port_pair(port: &Value) -> Option<(u16, u16)> {
    let short = if port.is_object() {
        format!("{}:{}", text(&port["published"]), text(&port["target"]))
    } else {
        text(port)
    };
    let mut numbers =
        short.split('/').next()?.rsplit(':').map(|part| part.trim_matches(['-', '}']).parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

fn environment(service: &Value) -> BTreeMap<String, String> {
    let listed = service["environment"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.as_str()?.split_once('='));
    let mapped = service["environment"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.clone(), text(value)));
    listed.map(|(name, value)| (name.into(), value.into())).chain(mapped).collect()
}

impl Compose {
    pub fn read(&mut self, yaml: &str, file: &str, survey: &mut Survey) {
        // The parser's message quotes the file, which may hold passwords.
        let Ok(document) = serde_saphyr::from_str::<Value>(yaml) else {
            return survey
                .notes
                .push(format!("{file} is not YAML that can be read, and was left out."));
        };
        for (name, service) in document["services"].as_object().into_iter().flatten() {
            let ports: Vec<_> =
                service["ports"].as_array().into_iter().flatten().filter_map(port_pair).collect();
            let image = service["image"]
                .as_str()
                .and_then(|image| image.split(':').next()?.rsplit('/').next());
            match image.and_then(scheme_suggested_by) {
                Some((scheme, _)) => {
                    survey.add(Dependency::from_url(&format!("{scheme}://{name}"), None, file))
                }
                // Where some are built here, the others' settings are not this project's.
                None if service.get("build").is_none() && yaml.contains("build:") => {}
                None => {
                    survey.front.port =
                        survey.front.port.or(ports.first().map(|(_, outside)| *outside));
                    survey.read_settings(&environment(service), file);
                }
            }
            self.published.entry(name.to_ascii_lowercase()).or_default().extend(ports);
        }
    }

    /// A service's name means nothing outside its network, so its published port takes its place.
    pub fn complete(&self, survey: &mut Survey) {
        for Dependency { upstream, .. } in &mut survey.dependencies {
            let Some(ports) = self.published.get(&upstream.host) else { continue };
            match ports.get(&upstream.port) {
                Some(port) => *upstream = Endpoint { host: "127.0.0.1".into(), port: *port },
                None => {
                    let note = format!(
                        "Compose does not publish {upstream}. Publish it, or run Brownout in that network."
                    );
                    survey.notes.extend((!survey.notes.contains(&note)).then_some(note));
                }
            }
        }
    }
}
