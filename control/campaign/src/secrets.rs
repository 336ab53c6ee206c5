//! Finds credentials and private addresses in text, and redacts them.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

pub(crate) const REDACTED: &str = "[redacted]";
/// This is a valid host name, so that a redacted scenario can still be parsed.
const REDACTED_HOST: &str = "redacted.invalid";

struct SecretRule {
    description: &'static str,
    /// Its first group is the part to hide.
    pattern: Regex,
    /// Rules out matches that only look like secrets.
    is_secret: fn(&str) -> bool,
    replacement: &'static str,
}

static RULES: LazyLock<Vec<SecretRule>> = LazyLock::new(|| {
    let always: fn(&str) -> bool = |_| true;
    let has_non_letter: fn(&str) -> bool = |text| text.contains(|c: char| !c.is_ascii_alphabetic());
    let known_keys = concat!(
        r"\b((?:AKIA|ASIA)[0-9A-Z]{16}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{10,}",
        r"|[sr]k_(?:live|test)_\w{10,}|sk-[\w-]*[A-Za-z0-9]{20,}|AIza[\w-]{35}|brownout_[a-z]+_[0-9a-z]{40}",
        r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|hooks\.slack\.com/services/[\w/]+)",
    );
    let secret_name = "(?i)(?:password|passwd|secret|token|(?:api|access|private|secret)[_-]?key|authorization|cookie)";
    let value = r#"([^\s"'\\,;&`{}\[\]]{6,})"#;
    let quoted =
        format!(r#"{secret_name}\\?["']?[ \t]*[:=][ \t]*\\?["']([^\s"'\\{{\[][^\n"'\\]{{3,}})"#);
    let after_equals = format!("{secret_name}={value}");
    let after_colon = format!(r"{secret_name}:[ \t]+{value}");
    let rules = [
        (
            "a private key",
            r"(-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\w+/=\s:,]|\\[nr])*)",
            always,
            REDACTED,
        ),
        ("a credential", known_keys, always, REDACTED),
        ("a password in a URL", r#"://[^\s/:@"']*:([^\s/@"'\[\\]+)@"#, always, REDACTED),
        (
            "a credential",
            r"(?i)\b(?:bearer|basic) +([\w.~+/=-]{11,}[\w=])",
            has_non_letter,
            REDACTED,
        ),
        ("a credential", &quoted, always, REDACTED),
        ("a credential", &after_equals, always, REDACTED),
        ("a credential", &after_colon, has_non_letter, REDACTED),
        ("a private address", r"\b(\d{1,3}(?:\.\d{1,3}){3})\b", is_private, REDACTED_HOST),
        (
            "a private address",
            r"(?i)(\[?\bf[c-e][0-9a-f]{2}:[0-9a-f:]*[0-9a-f]\]?)",
            is_private,
            REDACTED_HOST,
        ),
        (
            "a private name",
            r"(?i)\b((?:[a-z0-9-]+\.)+(?:internal|local|localdomain|lan|corp|intranet|svc|home\.arpa))\b",
            |name| !name.starts_with("env."),
            REDACTED_HOST,
        ),
    ];
    let rule = |(description, pattern, is_secret, replacement)| SecretRule {
        description,
        pattern: ascii_regex(pattern),
        is_secret,
        replacement,
    };
    rules.into_iter().map(rule).collect()
});

/// Compiles a pattern with ASCII character classes, because Unicode's take far longer to compile.
pub(crate) fn ascii_regex(text: &str) -> Regex {
    let ascii =
        text.replace(r"\w", "[[:word:]]").replace(r"\d", "[0-9]").replace(r"\b", r"(?-u:\b)");
    Regex::new(&ascii).expect("the patterns are fixed, and tested")
}

/// Loopback does not count, because it reveals nothing about anyone's network.
fn is_private(host: &str) -> bool {
    let is_shared =
        |address: Ipv4Addr| address.to_bits() >> 22 == Ipv4Addr::new(100, 64, 0, 0).to_bits() >> 22;
    match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => {
            address.is_private() || address.is_link_local() || is_shared(address)
        }
        Ok(IpAddr::V6(address)) => address.is_unique_local() || address.is_unicast_link_local(),
        Err(_) => false,
    }
}

impl SecretRule {
    fn matches_in(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let found = self.pattern.captures_iter(text).filter_map(|groups| groups.get(1));
        found.filter(|found| (self.is_secret)(found.as_str())).map(|found| found.range())
    }

    fn redact(&self, text: &str) -> String {
        let mut redacted = String::new();
        let mut copied_up_to = 0;
        for range in self.matches_in(text) {
            redacted.extend([&text[copied_up_to..range.start], self.replacement]);
            copied_up_to = range.end;
        }
        redacted + &text[copied_up_to..]
    }
}

/// For each kind of secret in the text, returns the line number of the first and a description.
/// The secret itself is never returned.
pub(crate) fn find(text: &str) -> impl Iterator<Item = (usize, &'static str)> {
    RULES.iter().filter_map(|rule| {
        let first = rule.matches_in(text).next()?;
        let line_number = text[..first.start].matches('\n').count() + 1;
        Some((line_number, rule.description))
    })
}

pub(crate) fn redact(text: &str) -> String {
    let mut text = text.to_owned();
    for rule in RULES.iter() {
        text = rule.redact(&text);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_found_is_gone_after_redaction() {
        let filler = "a1".repeat(20);
        for (text, secret) in [
            (format!("key AKIA{}", "A7".repeat(8)), "A7A7"),
            (format!("ghp_{filler}"), "a1a1"),
            (format!("brownout_token_{filler}"), "a1a1"),
            (format!("Authorization: Bearer {filler}"), "a1a1"),
            (format!("-----BEGIN EC {} KEY-----\n{filler}\n", "PRIVATE"), "a1a1"),
            ("postgres://shop:hunter2@db/shop".into(), "hunter2"),
            (r#"body = "{\"password\": \"hunter2\"}""#.into(), "hunter2"),
            ("/pay?api_key=hunter2&x=1".into(), "hunter2"),
            ("DB_PASSWORD = 'hunter2'".into(), "hunter2"),
            (r#""client_secret": "ab,cd horse""#.into(), "horse"),
            ("cannot reach 10.1.2.3:80 or 100.64.0.9".into(), "10"),
            ("http://[fd00::12]:80/".into(), "fd00"),
            ("http://pay.shop.svc.cluster.local/".into(), "shop"),
        ] {
            assert!(find(&text).next().is_some(), "{text}");
            let redacted = redact(&text);
            assert!(!redacted.contains(secret), "{redacted}");
            assert_eq!(find(&redacted).next(), None, "{redacted}");
            assert_eq!(find(&brownout_model::text::escape(&redacted)).next(), None, "{redacted}");
        }
    }

    #[test]
    fn ordinary_words_pass() {
        for text in [
            "http://127.0.0.1:8080/orders and 192.0.2.1, version 1.2.3.4",
            "basic authentication is off.",
            "Reads .env.local; token: refresh is slow",
            "\"tokens\": 1234567, 2026-01-31T09:00:00Z, sha256:fd00aa",
            "task-ships-each-order-exactly-once",
        ] {
            assert_eq!((find(text).next(), &*redact(text)), (None, text));
        }
    }
}
