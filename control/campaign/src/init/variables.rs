//! Finds dependencies in environment variables, from a `.env` file or a compose file.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::dependency::{Dependency, scheme_suggested_by};
use super::discovered::DiscoveredProject;
use crate::secrets::ascii_regex;

/// A variable with one of these in its name says where the service is reached, not what it calls.
const INBOUND_WORDS: [&str; 9] =
    ["FRONTEND", "CORS", "LISTEN", "BIND", "ORIGIN", "CALLBACK", "REDIRECT", "PUBLIC", "PROXY"];
/// The browser or a test runner reads these, and calls the service itself.
const CLIENT_PREFIXES: [&str; 5] = ["VITE_", "REACT_APP_", "VUE_APP_", "PLAYWRIGHT_", "CYPRESS_"];
const ADDRESS_SUFFIXES: [&str; 6] =
    ["BOOTSTRAPSERVERS", "HOST", "ADDR", "ADDRESS", "ENDPOINT", "BROKERS"];

static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(r#"^\s*(?:export\s+)?([A-Za-z_]\w*)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*))"#)
});
/// Matches `${NAME:-default}`, and captures the default.
static SHELL_DEFAULT: LazyLock<Regex> = LazyLock::new(|| ascii_regex(r"\$\{\w+:?-([^}]*)\}"));

pub(super) type Variables = BTreeMap<String, String>;

pub(super) fn parse_env_file(text: &str) -> Variables {
    let mut variables = Variables::new();
    for groups in text.lines().filter_map(|line| ASSIGNMENT.captures(line)) {
        // The value is in a different group for each kind of quoting.
        if let Some(value) = groups.iter().skip(2).flatten().next() {
            variables.insert(groups[1].to_owned(), value.as_str().to_owned());
        }
    }
    variables
}

pub(super) fn read_variables(variables: &Variables, file: &str, project: &mut DiscoveredProject) {
    for (name, value) in variables {
        // The name ends up in a shell script, so it must be a plain identifier.
        if !ASSIGNMENT.is_match(&format!("{name}=")) || name.contains([' ', '=']) {
            continue;
        }
        let value = SHELL_DEFAULT.replace_all(value, "$1");
        project.service.read_variable(name, &value);
        if !value.contains('$') {
            project.environment.entry(name.clone()).or_insert_with(|| value.to_string());
        }
        if let Some(dependency) = dependency_in(name, &value, variables, file) {
            project.add_dependency(dependency);
        }
    }
}

pub(super) fn dependency_in(
    name: &str,
    value: &str,
    variables: &Variables,
    file: &str,
) -> Option<Dependency> {
    let upper_name = name.to_ascii_uppercase();
    if INBOUND_WORDS.iter().any(|word| upper_name.contains(word))
        || CLIENT_PREFIXES.iter().any(|prefix| upper_name.starts_with(prefix))
    {
        return None;
    }
    if value.contains("://") {
        return Dependency::from_url(value, Some(name), file);
    }
    if ["HOST", "SERVER_ADDRESS"].contains(&upper_name.as_str()) {
        return None;
    }
    // A variable such as `REDIS_HOST` may have its port in `REDIS_PORT`.
    if let Some(prefix) = upper_name.strip_suffix("HOST")
        && !value.contains(':')
    {
        let address = match variables.get(&format!("{prefix}PORT")) {
            Some(port) => format!("{value}:{}", SHELL_DEFAULT.replace_all(port, "$1")),
            None => value.into(),
        };
        return from_address(name, &address, false, file);
    }
    let names_address = ADDRESS_SUFFIXES.iter().any(|suffix| upper_name.ends_with(suffix));
    if names_address && upper_name.contains('_') {
        return from_address(name, value, true, file);
    }
    None
}

/// Reads an address without a scheme. The variable's name, the host or the port may suggest one.
fn from_address(
    name: &str,
    address: &str,
    variable_holds_port: bool,
    file: &str,
) -> Option<Dependency> {
    let scheme = scheme_suggested_by(&format!("{name} {address}")).unwrap_or_else(|| match address
        .rsplit(':')
        .next()
    {
        Some("5432") => "postgres",
        Some("6379") => "redis",
        _ => "tcp",
    });
    let mut dependency = Dependency::from_url(&format!("{scheme}://{address}"), Some(name), file)?;
    if let Some(variable) = &mut dependency.variable {
        let can_be_replaced = variable_holds_port && !address.contains([',', '/', '@', '?']);
        variable.value_affixes = can_be_replaced.then(Default::default);
    }
    Some(dependency)
}

pub(super) fn scalar_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
