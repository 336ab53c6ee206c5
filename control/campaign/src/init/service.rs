//! Guesses how the project's own service is started, and where its clients reach it.

use super::routes::{self, Route};

const DEFAULT_PORT: u16 = 8080;

#[derive(Default)]
pub(super) struct ServiceInfo {
    pub port: Option<u16>,
    /// The variable that sets the port, if one was seen.
    pub port_variable: Option<(String, u16)>,
    /// Why the service may not be reachable at that port.
    pub port_note: Option<String>,
    pub routes: Vec<Route>,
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

    pub fn port(&self) -> u16 {
        self.port.unwrap_or(DEFAULT_PORT)
    }

    pub fn put_routes_under(&mut self, prefix: &str) {
        for route in &mut self.routes {
            if let Some(path) = routes::join(prefix, &route.path) {
                route.path = path;
            }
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
        let mut checks = self.routes.iter().filter(|route| route.is_health_check());
        checks.find(|route| route.method == "GET").map(|route| route.path.as_str())
    }

    pub fn route_for_load(&self) -> Option<&Route> {
        self.routes.iter().filter(|route| !route.is_health_check()).min_by_key(|route| route.rank())
    }

    pub fn method_of(&self, path: &str) -> Option<&str> {
        let routes = self.routes.iter().filter(|route| route.path == path);
        // "POST" sorts after "GET", and so is preferred.
        routes.map(|route| route.method.as_str()).max()
    }
}
