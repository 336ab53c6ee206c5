//! Chooses the Spring settings that are in force, and finds dependencies in them.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::dependency::{Dependency, is_same_endpoint, proxy_name_from};
use super::discovered::DiscoveredProject;
use super::spring_file::{Document, variable_name};
use super::variables::{Variables, dependency_in};
use super::words::has_word;
use crate::secrets::ascii_regex;

const MAX_NESTING: usize = 4;
const MAX_VALUE_BYTES: usize = 2_048;
const MAX_PROFILES: usize = 32;
const ACTIVE_PROFILES: &str = "SPRING_PROFILES_ACTIVE";
const SECRET_WORDS: [&str; 6] = ["PASSWORD", "PASS", "PWD", "SECRET", "TOKEN", "KEY"];
/// Settings with these words hold links, or addresses that no request makes the service call.
#[rustfmt::skip]
const IGNORED_WORDS: [&str; 10] = [
    "info", "springdoc", "swagger", "management", "eureka", "zipkin", "flyway", "liquibase",
    "config", "logging",
];

/// Matches an innermost `${NAME}` or `${NAME:default}`.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| ascii_regex(r"\$\{([\w.-]+)(?::([^{}]*))?\}"));
static WHOLE_VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| ascii_regex(r"^\$\{([A-Z_][A-Z0-9_]*)(?::(?:[^{}]|\{[^{}]*\})*)?\}$"));

/// Of several modules, only the one that holds the load's route is the service.
pub(super) fn read_settings(documents: &[Document], project: &mut DiscoveredProject) {
    let mut modules: Vec<&PathBuf> = documents.iter().map(|document| &document.module).collect();
    modules.sort();
    modules.dedup();
    let route_file = project.service.route_for_load().map(|route| route.file.clone());
    let holds_route = |module: &Path| route_file.as_ref().is_some_and(|it| it.starts_with(module));
    let own_module = modules.iter().copied().rfind(|module| holds_route(module));
    let environment = project.environment.clone();
    for path in modules {
        let documents = documents.iter().filter(|document| document.module == *path).collect();
        let module = Module { documents, environment: &environment };
        for profile in module.profiles() {
            project.keep_for_map(module.dependencies(profile));
        }
        project.keep_for_map(module.dependencies("default"));
        if own_module.is_none_or(|own| own == path) {
            module.read(project);
        }
    }
}

struct Module<'a> {
    documents: Vec<&'a Document>,
    environment: &'a Variables,
}

impl Module<'_> {
    fn read(&self, project: &mut DiscoveredProject) {
        let active = self.resolve(&format!("${{{ACTIVE_PROFILES}:default}}"), &self.settings(""));
        let active = match self.dependencies(&active).is_empty() && active == "default" {
            true => self.guess_profile(project).map_or(active, String::from),
            false => active,
        };
        for dependency in self.dependencies(&active) {
            project.add_dependency(dependency);
        }
        let settings = self.settings(&active);
        let value_of = |name: &str| Some(self.resolve(settings.get(name)?, &settings));
        if let Some(port) = value_of("SERVER_PORT") {
            project.service.read_variable("SERVER_PORT", &port);
        }
        if let Some(prefix) = value_of("SERVER_SERVLET_CONTEXTPATH") {
            project.service.put_routes_under(&prefix);
        }
    }

    /// Many projects have an embedded database by default, and a profile for each real one.
    fn guess_profile(&self, project: &mut DiscoveredProject) -> Option<&str> {
        let mut profiles: Vec<_> = (self.profiles().into_iter())
            .map(|profile| (profile, self.dependencies(profile)))
            .filter(|(_, dependencies)| !dependencies.is_empty())
            .collect();
        profiles.sort_by_key(|(profile, dependencies)| {
            (
                dependencies.iter().any(Dependency::may_be_live),
                !has_word(profile, &["dev", "local"]),
                // More kinds of bug can show in a protocol that the proxy reads.
                !dependencies.iter().all(|dependency| dependency.protocol.has_requests()),
            )
        });
        let ((profile, _), others) = profiles.split_first()?;
        // A compose file often has a server for every profile.
        project.set_aside(|found| {
            let mut others = others.iter().flat_map(|(_, dependencies)| dependencies);
            found.variable.is_none()
                && others.any(|other| is_same_endpoint(&other.upstream, &found.upstream))
        });
        project.guess_notes.push(format!(
            "Spring's default profile names no dependency, so the drafts are for another. Start the service with {ACTIVE_PROFILES}={profile}."
        ));
        Some(profile)
    }

    fn profiles(&self) -> Vec<&str> {
        let profiles = self.documents.iter().flat_map(|document| &document.profiles);
        let mut profiles: Vec<_> = profiles.map(String::as_str).collect();
        profiles.sort_unstable();
        profiles.dedup();
        profiles.retain(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)));
        profiles.truncate(MAX_PROFILES);
        profiles
    }

    /// Later documents win. `active` is a list of profiles with commas between them.
    fn documents_for(&self, active: &str) -> Vec<&Document> {
        let mut documents = self.documents.clone();
        documents.retain(|document| document.profiles.is_empty());
        for profile in active.split(',').map(str::trim) {
            let is_for_profile = |it: &&&Document| it.profiles.iter().any(|name| name == profile);
            documents.extend(self.documents.iter().filter(is_for_profile));
        }
        documents
    }

    fn settings(&self, active: &str) -> Variables {
        self.documents_for(active).iter().flat_map(|document| document.settings.clone()).collect()
    }

    fn dependencies(&self, active: &str) -> Vec<Dependency> {
        let (documents, written) = (self.documents_for(active), self.settings(active));
        let mut values = Variables::new();
        for (name, value) in &written {
            let value = self.environment.get(name).unwrap_or(value);
            values.insert(name.clone(), self.resolve(value, &written));
            if let Some(prefix) = name.strip_suffix("REDIS_PORT") {
                values.entry(format!("{prefix}REDIS_HOST")).or_insert("localhost".into());
            }
        }
        let mut dependencies = Vec::new();
        for (name, value) in values.iter().filter(|(name, _)| !has_word(name, &IGNORED_WORDS)) {
            let source = documents.iter().rfind(|document| document.settings.contains_key(name));
            let file = source.or(documents.first()).map_or("", |document| &document.file);
            let Some(mut dependency) = dependency_in(name, value, &values, file) else { continue };
            let own_variable = (written.get(name).and_then(|it| WHOLE_VARIABLE.captures(it)))
                .filter(|_| !self.environment.contains_key(name));
            let variable_name = own_variable.map_or(name.clone(), |found| found[1].into());
            let subject = variable_name.trim_start_matches("SPRING_").trim_start_matches("DATA_");
            dependency.name = proxy_name_from(subject).unwrap_or(dependency.name);
            if let Some(variable) = &mut dependency.variable {
                variable.name = variable_name;
            }
            dependencies.push(dependency);
        }
        dependencies
    }

    /// A secret, or a name with no value, becomes `$`, which no host or port can hold.
    fn resolve(&self, value: &str, settings: &Variables) -> String {
        let mut value = value.to_owned();
        for _ in 0..MAX_NESTING {
            if value.len() > MAX_VALUE_BYTES {
                return "$".into();
            }
            let replaced = PLACEHOLDER.replace_all(&value, |found: &Captures| {
                let name = variable_name(&found[1]);
                let setting = settings.get(&name).filter(|it| !it.contains(&found[0]));
                let known = self.environment.get(&name).or(setting).map(String::as_str);
                let is_secret =
                    name.split('_').any(|word| SECRET_WORDS.iter().any(|it| word.ends_with(it)));
                let text = known.or(found.get(2).map(|default| default.as_str()));
                text.filter(|it| !is_secret && it.len() <= MAX_VALUE_BYTES)
                    .unwrap_or("$")
                    .to_owned()
            });
            value = replaced.into_owned();
        }
        value
    }
}
