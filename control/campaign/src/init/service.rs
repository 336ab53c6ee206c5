//! Guesses how the project's own service is started, and where its clients reach it.

use std::sync::LazyLock;

use regex::Regex;

use crate::secrets::ascii_regex;

const HEALTH_PATHS: [&str; 6] = ["/health", "/healthz", "/ready", "/readyz", "/ping", "/status"];

/// Matches a route with no parameters, as common frameworks declare one.
static ROUTE: LazyLock<Regex> = LazyLock::new(|| {
    let path = r"(/[a-z/_-]{0,40})";
    ascii_regex(&format!(
        r#"(?i)(?:\b(?:app|router|server|api|r|e|mux)\.|@|\.Map)(get|post)(?:Mapping)?\(\s*["']{path}["']|"(GET|POST) {path}"|route\("{path}",\s*(get|post)\("#
    ))
});

#[derive(Default)]
pub(super) struct ServiceInfo {
    pub port: Option<u16>,
    /// The variable that sets the port, if one was seen.
    pub port_variable: Option<(String, u16)>,
    /// The method and path of each route, in the order found.
    routes: Vec<(String, String)>,
    /// The process names in the Procfile.
    processes: Vec<String>,
}

impl ServiceInfo {
    pub fn read_variable(&mut self, name: &str, value: &str) {
        let is_port_variable = ["PORT", "APP_PORT", "HTTP_PORT", "SERVER_PORT"].contains(&name);
        if is_port_variable
            && self.port.is_none()
            && let Ok(port @ 1..) = value.parse()
        {
            self.port = Some(port);
            self.port_variable = Some((name.into(), port));
        }
    }

    pub fn read_source(&mut self, line: &str) {
        for found in ROUTE.captures_iter(line) {
            // Each framework's syntax has its own groups, and they come in either order.
            let groups = found.iter().skip(1).flatten().map(|group| group.as_str());
            let (paths, methods): (Vec<_>, Vec<_>) =
                groups.partition(|group| group.starts_with('/'));
            self.routes.push((methods.concat().to_ascii_uppercase(), paths.concat()));
        }
    }

    pub fn read_procfile(&mut self, text: &str) {
        self.processes.clear();
        for line in text.lines() {
            let Some((name, _)) = line.split_once(':') else { continue };
            // This also leaves out comments, which start with `#`.
            let is_plain =
                name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            if is_plain && !name.is_empty() && name != "release" {
                self.processes.push(name.into());
            }
        }
    }

    /// The script reads the Procfile when it runs. Copying its commands could copy a credential.
    pub fn start_command(&self) -> Option<String> {
        const RUN: &str = r#"run() { sh -c "$(sed -n "s/^\xef\xbb\xbf//; s/\r//; s/^$1://p" Procfile)" || kill $$; }"#;
        let runs: String = self.processes.iter().map(|name| format!("run {name} &\n")).collect();
        (!runs.is_empty()).then(|| format!("{RUN}\n{runs}wait\n"))
    }

    pub fn health_path(&self) -> Option<&str> {
        self.routes
            .iter()
            .find(|(method, path)| method == "GET" && HEALTH_PATHS.contains(&path.as_str()))
            .map(|(_, path)| path.as_str())
    }

    /// Prefers a write, since that is where failures do most harm.
    pub fn route_for_load(&self) -> Option<&(String, String)> {
        let business_routes =
            self.routes.iter().filter(|(_, path)| !HEALTH_PATHS.contains(&path.as_str()));
        business_routes.min_by_key(|(method, _)| method != "POST")
    }

    pub fn method_of(&self, path: &str) -> Option<&str> {
        let routes = self.routes.iter().filter(|(_, route_path)| route_path == path);
        // "POST" sorts after "GET", and so is preferred.
        routes.map(|(method, _)| method.as_str()).max()
    }
}
