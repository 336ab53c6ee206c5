//! Reads the map that `brownout explore` printed, and takes the dependencies from it.

use std::fs;
use std::path::Path;

use brownout_model::Exploration;
use brownout_model::exploration::Dependency as SeenDependency;
use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::Protocol;
use serde_json::error::Category;

use super::dependency::{Dependency, is_plain, is_same_endpoint, proxy_name_from};
use super::discovered::DiscoveredProject;
use crate::error::{Error, Result};

pub(super) struct Map {
    pub exploration: Exploration,
    dependencies: Vec<Dependency>,
    notes: Vec<String>,
}

impl Map {
    pub fn read(path: &Path) -> Result<Self> {
        let refuse = |cause: String| Error::refused(format!("--map {}: {cause}", path.display()));
        let bytes = fs::read(path).map_err(|error| refuse(format!("cannot read it: {error}")))?;
        let exploration = parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|cause| {
            refuse(format!("{cause}. Save what `brownout explore --map --json -- CMD` prints"))
        })?;
        let (mut dependencies, mut notes) = (Vec::new(), Vec::new());
        for (number, seen) in (1..).zip(&exploration.dependencies) {
            let address = &seen.address;
            if address.ends_with(":*") {
                notes.push(format!("{address} was left out, because its port varies."));
                continue;
            }
            let dependency = dependency_from(seen)
                .map_err(|cause| refuse(format!("dependency {number} {cause}")))?;
            dependencies.push(dependency);
            if let Some(why) = &seen.untouched {
                notes
                    .push(format!("The exploration did not read the traffic to {address}: {why}."));
            }
        }
        if dependencies.is_empty() {
            let reason = exploration.reason.as_ref().map(|reason| format!(" ({reason})"));
            return Err(refuse(format!(
                "it has no dependency at a fixed address, so there is nothing to draft{}",
                reason.unwrap_or_default()
            )));
        }
        Ok(Self { exploration, dependencies, notes })
    }

    /// What the files said is kept only to give the map's dependencies their names and variables.
    pub fn replace_dependencies(&self, project: &mut DiscoveredProject) {
        let mut from_files = std::mem::take(&mut project.dependencies);
        from_files.append(&mut project.unused);
        from_files.retain(|found| {
            self.dependencies.iter().any(|seen| is_same_endpoint(&seen.upstream, &found.upstream))
        });
        // A variable gives a better name than an image does.
        from_files.sort_by_key(|found| found.variable.is_none());
        let mut variable_names = Vec::new();
        for seen in &self.dependencies {
            let count_before = project.dependencies.len();
            for found in &from_files {
                let variable_name = found.variable.as_ref().map(|variable| &variable.name);
                if is_same_endpoint(&found.upstream, &seen.upstream)
                    && !variable_name.is_some_and(|name| variable_names.contains(&name))
                {
                    variable_names.extend(variable_name);
                    project.dependencies.push(named_after(seen, found));
                }
            }
            if project.dependencies.len() == count_before {
                project.dependencies.push(seen.clone());
            }
        }
        project.guess_notes.clear();
        project.notes.extend(self.notes.iter().cloned());
    }
}

/// Most of the parser's messages are not shown, because the wrong file may hold passwords.
fn parse(text: &str) -> Result<Exploration, String> {
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    serde_json::from_str(text).map_err(|error| {
        let place = format!("line {}, column {}", error.line(), error.column());
        match error.classify() {
            Category::Data if error.to_string().starts_with("missing field") => {
                format!("it is not an exploration: {error}")
            }
            Category::Data => format!("it is not an exploration: unexpected value at {place}"),
            Category::Eof => format!("its JSON is cut off at {place}"),
            Category::Syntax | Category::Io => format!("it is not JSON at {place}"),
        }
    })
}

fn dependency_from(seen: &SeenDependency) -> Result<Dependency, &'static str> {
    let upstream = Endpoint::parse(&seen.address).ok().filter(|parsed| is_plain(&parsed.host));
    let upstream = upstream.ok_or("has an address that is not host:port")?;
    let protocol = Protocol::ALL.into_iter().find(|known| known.name() == seen.protocol);
    let protocol = protocol.ok_or("has a protocol that this version does not know")?;
    let name = proxy_name_from(&upstream.host).unwrap_or_else(|| match protocol.has_commands() {
        true => protocol.name().into(),
        false => format!("{}-{}", protocol.name(), upstream.port),
    });
    // A TCP proxy passes the client's own TLS on, and a PostgreSQL proxy negotiates it.
    let is_tls = seen.tls && protocol.has_requests() && !protocol.negotiates_tls();
    Ok(Dependency { name, protocol, is_tls, upstream, variable: None, found_in: "the map".into() })
}

fn named_after(seen: &Dependency, found: &Dependency) -> Dependency {
    let mut variable = found.variable.clone();
    // The rewritten value suits only a proxy that treats TLS as the file's URL implied.
    if let Some(variable) = &mut variable
        && seen.is_tls != found.is_tls
    {
        variable.value_affixes = None;
    }
    Dependency {
        name: found.name.clone(),
        variable,
        found_in: format!("the map and {}", found.found_in),
        ..seen.clone()
    }
}
