//! Reads compose files for their variables, their stock services and their published ports.

use std::collections::BTreeMap;

use brownout_policy::address::Endpoint;
use serde_json::Value;

use super::dependency::{Dependency, scheme_suggested_by};
use super::discovered::DiscoveredProject;
use super::variables::{Variables, read_variables};

#[derive(Default)]
pub(super) struct ComposeReader {
    /// For each service, this maps its container ports to ports on this machine.
    published_ports: BTreeMap<String, BTreeMap<u16, u16>>,
}

impl ComposeReader {
    pub fn read(&mut self, yaml: &str, file: &str, project: &mut DiscoveredProject) {
        // The parser's message is not shown, because it quotes the file, which may hold passwords.
        let Ok(document) = serde_saphyr::from_str::<Value>(yaml) else {
            project.notes.push(format!("{file} is not YAML that can be read, and was left out."));
            return;
        };
        let builds_any_service = yaml.contains("build:");
        for (name, service) in document["services"].as_object().into_iter().flatten() {
            let port_entries = service["ports"].as_array().into_iter().flatten();
            let ports: Vec<_> = port_entries.filter_map(parse_port_mapping).collect();
            // If some services are built here, only those are the project's own.
            let is_own_service = service.get("build").is_some() || !builds_any_service;
            if let Some(scheme) = image_name(service).and_then(scheme_suggested_by) {
                if let Some(dependency) =
                    Dependency::from_url(&format!("{scheme}://{name}"), None, file)
                {
                    project.add_dependency(dependency);
                }
            } else if is_own_service {
                if let Some(&(_, host_port)) = ports.first() {
                    project.service.port.get_or_insert(host_port);
                }
                read_variables(&service_variables(service), file, project);
            }
            self.published_ports.entry(name.to_ascii_lowercase()).or_default().extend(ports);
        }
    }

    /// A service's name resolves only inside its network, so its published port takes its place.
    pub fn use_published_ports(&self, project: &mut DiscoveredProject) {
        for Dependency { upstream, .. } in &mut project.dependencies {
            let Some(ports) = self.published_ports.get(&upstream.host) else { continue };
            if let Some(&port) = ports.get(&upstream.port) {
                *upstream = Endpoint { host: "127.0.0.1".into(), port };
                continue;
            }
            let note = format!(
                "Compose does not publish {upstream}. Publish it, or run Brownout in that network."
            );
            if !project.notes.contains(&note) {
                project.notes.push(note);
            }
        }
    }
}

/// Returns `redis` for the image `docker.io/library/redis:8`.
fn image_name(service: &Value) -> Option<&str> {
    let without_tag = service["image"].as_str()?.split(':').next()?;
    without_tag.rsplit('/').next()
}

/// Returns the container port and the host port of `"127.0.0.1:8080:80/tcp"`, `"${PORT:-8080}:80"`
/// or the long form.
fn parse_port_mapping(entry: &Value) -> Option<(u16, u16)> {
    let short_form = if entry.is_object() {
        format!("{}:{}", scalar_text(&entry["published"]), scalar_text(&entry["target"]))
    } else {
        scalar_text(entry)
    };
    let mut parts_from_end = short_form.split('/').next()?.rsplit(':');
    let mut next_port = || parts_from_end.next()?.trim_matches(['-', '}']).parse().ok();
    Some((next_port()?, next_port()?))
}

/// Compose takes either a list of `NAME=value` or a map.
fn service_variables(service: &Value) -> Variables {
    let mut variables = Variables::new();
    match &service["environment"] {
        Value::Array(entries) => {
            for (name, value) in entries.iter().filter_map(|entry| entry.as_str()?.split_once('='))
            {
                variables.insert(name.into(), value.into());
            }
        }
        Value::Object(entries) => {
            for (name, value) in entries {
                variables.insert(name.clone(), scalar_text(value));
            }
        }
        _ => {}
    }
    variables
}

fn scalar_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
