//! Guessing how the service is started, and where its own callers reach it.

use std::sync::LazyLock;

use regex::Regex;

use crate::scan::pattern;

const HEALTH_PATHS: [&str; 6] = ["/health", "/healthz", "/ready", "/readyz", "/ping", "/status"];

/// A route with no parameters, as common frameworks declare one.
static ROUTE: LazyLock<Regex> = LazyLock::new(|| {
    let path = r"(/[a-z/_-]{0,40})";
    pattern(&format!(
        r#"(?i)(?:\b(?:app|router|server|api|r|e|mux)\.|@|\.Map)(get|post)(?:Mapping)?\(\s*["']{path}["']|"(GET|POST) {path}"|route\("{path}",\s*(get|post)\("#
    ))
});

#[derive(Default)]
pub(super) struct Front {
    pub port: Option<u16>,
    /// The variable that sets the port, if one was seen.
    pub port_variable: Option<(String, u16)>,
    /// Each a method and a path, in the order found.
    routes: Vec<(String, String)>,
    /// The names in the Procfile.
    processes: Vec<String>,
}

impl Front {
    pub fn read_setting(&mut self, name: &str, value: &str) {
        if let (None, "PORT" | "APP_PORT" | "HTTP_PORT" | "SERVER_PORT", Ok(port @ 1..)) =
            (self.port, name, value.parse())
        {
            (self.port, self.port_variable) = (Some(port), Some((name.into(), port)));
        }
    }

    pub fn read_source(&mut self, line: &str) {
        for found in ROUTE.captures_iter(line) {
            let (paths, methods): (Vec<_>, Vec<_>) = found
                .iter()
                .skip(1)
                .flatten()
                .map(|part| part.as_str())
                .partition(|part| part.starts_with('/'));
            self.routes.push((methods.concat().to_ascii_uppercase(), paths.concat()));
        }
    }

    pub fn read_procfile(&mut self, text: &str) {
        let entries = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .filter_map(|line| line.split_once(':'));
        let is_plain = |name: &&str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        self.processes = entries
            .map(|(name, _)| name)
            .filter(is_plain)
            .filter(|name| *name != "release")
            .map(Into::into)
            .collect();
    }

    /// It reads the Procfile as it runs, since a command there may hold a credential.
    pub fn start_command(&self) -> Option<String> {
        const RUN: &str = r#"run() { sh -c "$(sed -n "s/^\xef\xbb\xbf//; s/\r//; s/^$1://p" Procfile)" || kill $$; }"#;
        let runs: String = self.processes.iter().map(|name| format!("run {name} &\n")).collect();
        (!runs.is_empty()).then(|| format!("{RUN}\n{runs}wait\n"))
    }

    pub fn health(&self) -> Option<&str> {
        self.routes
            .iter()
            .find(|(method, path)| method == "GET" && HEALTH_PATHS.contains(&path.as_str()))
            .map(|(_, path)| path.as_str())
    }

    /// A write if there is one, since that is where failures do most harm.
    pub fn busiest_route(&self) -> Option<&(String, String)> {
        let own = self.routes.iter().filter(|(_, path)| !HEALTH_PATHS.contains(&path.as_str()));
        own.min_by_key(|(method, _)| method != "POST")
    }

    pub fn method_of(&self, path: &str) -> Option<&str> {
        self.routes.iter().filter(|route| route.1 == path).map(|(method, _)| method.as_str()).max()
    }
}
