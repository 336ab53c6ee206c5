//! Finds dependencies in the quoted URLs of source code.

use std::sync::LazyLock;

use regex::Regex;

use super::dependency::Dependency;
use crate::secrets::ascii_regex;

/// Source code names these in links and namespaces, and does not call them.
const DOCUMENTATION_HOSTS: [&str; 12] = [
    "w3.org",
    "json-schema.org",
    "xmlsoap.org",
    "schema.org",
    "apache.org",
    "opensource.org",
    "wikipedia.org",
    "ietf.org",
    "example.com",
    "example.org",
    "example",
    "invalid",
];

/// Matches a URL in quotes. If the line shows it to be the default of an environment variable, the
/// first group is that variable.
static QUOTED_URL: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(
        r#"(?:(?i:env)\w*(?:\.\w+)??[.(\[:]+\s*["']?([A-Z][A-Z0-9_]+)\b[^"'`]*?["']?[^"'`]*)?["'`]([a-z][a-z0-9+:]*://[^\s"'`]+)"#,
    )
});

/// Matches a line whose URL is a link, or says where the service or its front end is reached.
static INBOUND_LINE: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(
        r"(?i)href|cors|origins?\b|front_?end|redirect|listening|console\.log\(|\bprint(?:ln|f)?!?\(",
    )
});

/// Comments become empty lines, so that the others keep their numbers.
pub(super) fn without_comments(text: &str) -> String {
    let is_comment = |line: &str| {
        ["#", "//", "*", "/*"].iter().any(|mark| line.starts_with(mark)) && !line.starts_with("#[")
    };
    let lines = text.lines().map(|line| if is_comment(line.trim_start()) { "" } else { line });
    Vec::from_iter(lines).join("\n")
}

pub(super) fn dependencies_in(code: &str, file: &str) -> Vec<Dependency> {
    let mut dependencies = Vec::new();
    let mut is_in_inbound_list = false;
    for (line_number, line) in (1..).zip(code.lines()) {
        let before_url = line.split("://").next().unwrap_or_default();
        if is_in_inbound_list || INBOUND_LINE.is_match(before_url) {
            is_in_inbound_list =
                line.trim_end().ends_with('[') || (is_in_inbound_list && !line.contains(']'));
            continue;
        }
        for groups in QUOTED_URL.captures_iter(line) {
            let variable = groups.get(1).map(|name| name.as_str());
            let found =
                Dependency::from_url(&groups[2], variable, &format!("{file}:{line_number}"));
            dependencies.extend(found.filter(|found| !is_documentation_host(&found.upstream.host)));
        }
    }
    dependencies
}

fn is_documentation_host(host: &str) -> bool {
    let is_under = |domain: &&str| host == *domain || host.ends_with(&format!(".{domain}"));
    DOCUMENTATION_HOSTS.iter().any(is_under) || host == "github.com" || host.starts_with("docs.")
}
