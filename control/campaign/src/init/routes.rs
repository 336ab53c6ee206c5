//! Finds the routes that source code declares, and ranks them as targets for the load.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::words::has_word;
use crate::secrets::ascii_regex;

const MAX_ROUTES: usize = 5_000;
const MAX_MOUNTS: usize = 200;
const MAX_HANDLER_LINES: usize = 40;
const HEALTH_NAMES: [&str; 7] =
    ["health", "healthz", "health-check", "ready", "readyz", "ping", "status"];
/// A path with one of these words is not the service's daily work.
#[rustfmt::skip]
const SIDE_WORDS: [&str; 16] = [
    "login", "logout", "token", "password", "auth", "oauth", "admin", "private", "test", "debug",
    "metrics", "fallback", "webhook", "webhooks", "reset", "shutdown",
];

/// Matches a route, as common frameworks declare one. Other methods only end the handler before.
static ROUTE: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r#"(?:\b(?:app|\w*router|server|api|bp|r|e|mux)\.|@|\.Map|#\[)(?<method>get|post|put|patch|delete)\(\s*["'](?<path>/[^"']*)["']"#,
        r#"@(?<method2>get|post|put|patch|delete)Mapping\b(?:\(\s*(?:(?:value|path)\s*=\s*)?[{\[]?\s*"(?<path2>[^"]*)")?"#,
        r#""(?<method3>GET|POST) (?<path3>/[^"]*)""#,
        r#"route\("(?<path4>/[^"]*)",\s*(?<method4>get|post)\("#,
        r#"\.(?:route|HandleFunc)\(\s*["'](?<path5>/[^"' ]*)["'](?:[^\n]*?\b(?<method5>post)\b)?"#,
    ];
    ascii_regex(&format!("(?i){}", forms.join("|")))
});
/// Matches the prefix of all the routes in a file.
static FILE_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(
        r#"(?:APIRouter|Blueprint)\([^)]*prefix\s*=\s*["']([^"']*)|@RequestMapping\(\s*(?:(?:value|path)\s*=\s*)?"([^"]*)"[^{]*\bclass\b"#,
    )
});
/// Matches the line that puts a router under a prefix, which may be a constant's name.
static MOUNT: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(
        r#"\.(?:include_router|register_blueprint)\(\s*(?<router>[\w.]+)[^)]*prefix\s*=\s*["']?(?<prefix>[\w./-]+)|\bapp\.use\(\s*["'](?<prefix2>/[\w/-]*)["'],\s*(?<router2>\w+|require\([^)]*\))\s*\)"#,
    )
});
static PATH_CONSTANT: LazyLock<Regex> =
    LazyLock::new(|| ascii_regex(r#"\b([A-Z][A-Z0-9_]+)(?::\s*str)?\s*=\s*["'](/[\w/-]*)["']"#));
/// Only words are copied from a path, because any other segment could be a token.
static SEGMENT: LazyLock<Regex> = LazyLock::new(|| ascii_regex(r"^(?:[A-Za-z_-]{0,30}|v\d)$"));
static CALLS_DEPENDENCY: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(
        r"(?i)\b(?:db|conn|pool|crud|cache|database)\b|repo(?:sitory)?\.|session(?:dep|\.(?:add|exec|commit))|redis|mongo|sql|cursor|client\.|service\.|axios|httpx|\brequests\.|\bfetch\(|\.(?:query|save|insert|find|create|publish|execute)\w*\(",
    )
});
static NEEDS_LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(
        r"(?i)current_?(?:active_)?(?:super)?user|login_required|authorize|authenticate|require_?auth",
    )
});

pub(super) struct Route {
    pub method: String,
    /// Each parameter is written `{id}`.
    pub path: String,
    pub file: PathBuf,
    calls_dependency: bool,
    needs_login: bool,
    /// It is declared on a router, which another file may put under a prefix.
    is_on_router: bool,
}

impl Route {
    pub fn is_health_check(&self) -> bool {
        let last_segment = self.path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        HEALTH_NAMES.contains(&last_segment) && !self.path.contains('{')
    }

    /// The lowest is the best. A write is preferred, since that is where failures do most harm.
    pub fn rank(&self) -> [bool; 6] {
        [
            self.is_health_check(),
            has_word(&self.path, &SIDE_WORDS),
            !self.calls_dependency,
            self.needs_login,
            self.path.contains('{'),
            self.method != "POST",
        ]
    }
}

#[derive(Default)]
pub(super) struct RouteReader {
    routes: Vec<Route>,
    /// Each router's name, with its prefix.
    mounts: Vec<(String, String)>,
    constants: BTreeMap<String, String>,
}

impl RouteReader {
    pub fn read(&mut self, code: &str, file: &Path) {
        for found in MOUNT.captures_iter(code).take(MAX_MOUNTS - self.mounts.len()) {
            let [router, prefix] = ["router", "prefix"].map(|name| group(&found, name));
            self.mounts.extend(router.map(String::from).zip(prefix.map(String::from)));
        }
        for found in PATH_CONSTANT.captures_iter(code) {
            self.constants.entry(found[1].into()).or_insert_with(|| found[2].into());
        }
        let prefix = FILE_PREFIX.captures(code);
        let prefix = prefix.and_then(|found| found.iter().skip(1).flatten().next());
        let prefix = prefix.map_or("", |prefix| prefix.as_str());
        let mut declarations = ROUTE.captures_iter(code).peekable();
        while let Some(found) = declarations.next()
            && self.routes.len() < MAX_ROUTES
        {
            let method = group(&found, "method").unwrap_or("GET").to_ascii_uppercase();
            let path = join(prefix, group(&found, "path").unwrap_or_default());
            let (Some(path), "GET" | "POST") = (path, method.as_str()) else { continue };
            let declaration = found.get_match();
            let end = declarations.peek().map_or(code.len(), |next| next.get_match().start());
            let handler = || code[declaration.end()..end].lines().take(MAX_HANDLER_LINES);
            let receiver = declaration.as_str().split('.').next().unwrap_or_default();
            self.routes.push(Route {
                method,
                path,
                file: file.into(),
                calls_dependency: handler().any(|line| CALLS_DEPENDENCY.is_match(line)),
                needs_login: handler().any(|line| NEEDS_LOGIN.is_match(line)),
                is_on_router: receiver.to_ascii_lowercase().ends_with("router")
                    || code.contains("Blueprint("),
            });
        }
    }

    /// Puts each router's routes under the prefix at which it is mounted.
    pub fn into_routes(mut self) -> Vec<Route> {
        let is_in = |router: &str, route: &Route| {
            let stem = route.file.file_stem().unwrap_or_default().to_string_lossy();
            let stem = stem.split('.').next().unwrap_or_default().trim_end_matches('s');
            !stem.is_empty() && router.to_ascii_lowercase().contains(&stem.to_ascii_lowercase())
        };
        let on_routers = || self.routes.iter().filter(|route| route.is_on_router);
        // A router that is named after no file is taken to hold all the others.
        let (inner, outer): (Vec<_>, Vec<_>) = (self.mounts.iter())
            .partition(|(router, _)| on_routers().any(|route| is_in(router, route)));
        let outer = outer.first().filter(|_| outer.len() == 1);
        for route in self.routes.iter_mut().filter(|route| route.is_on_router) {
            let own = inner.iter().find(|(router, _)| is_in(router, route));
            for (_, prefix) in [own, outer].into_iter().flatten() {
                let constant = self.constants.get(prefix.rsplit('.').next().unwrap_or_default());
                let prefix = constant.unwrap_or(prefix);
                if prefix.starts_with('/')
                    && let Some(path) = join(prefix, &route.path)
                {
                    route.path = path;
                }
            }
        }
        self.routes
    }
}

/// Each form in a pattern has its own groups, which differ in a digit at the end.
fn group<'a>(found: &Captures<'a>, name: &str) -> Option<&'a str> {
    let mut names = ["", "2", "3", "4", "5"].iter().map(|digit| format!("{name}{digit}"));
    names.find_map(|name| found.name(&name)).map(|text| text.as_str())
}

/// Returns `None` for a path that should not be copied.
pub(super) fn join(prefix: &str, path: &str) -> Option<String> {
    let mut joined = String::new();
    for segment in prefix.split('/').chain(path.split('/')).filter(|segment| !segment.is_empty()) {
        let is_parameter = segment.starts_with(['{', ':', '<']);
        if !is_parameter && !SEGMENT.is_match(segment) {
            return None;
        }
        joined += "/";
        joined += if is_parameter { "{id}" } else { segment };
    }
    if path.ends_with('/') || joined.is_empty() {
        joined += "/";
    }
    Some(joined)
}

pub(super) fn fill_parameters(path: &str) -> String {
    let segments = path.split('/').map(|segment| if segment.contains('{') { "1" } else { segment });
    Vec::from_iter(segments).join("/")
}
