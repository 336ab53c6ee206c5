//! Finding credentials and private addresses in text, and taking them out.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

pub(crate) const HIDDEN: &str = "[redacted]";
/// Still a host, so that a scenario with it can be read.
const HIDDEN_HOST: &str = "redacted.invalid";

struct Rule {
    what: &'static str,
    /// Its first group is the part to hide.
    pattern: Regex,
    is_real: fn(&str) -> bool,
    stand_in: &'static str,
}

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let always: fn(&str) -> bool = |_| true;
    let is_no_word: fn(&str) -> bool = |text| text.contains(|c: char| !c.is_ascii_alphabetic());
    let known_keys = concat!(
        r"\b((?:AKIA|ASIA)[0-9A-Z]{16}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{10,}",
        r"|[sr]k_(?:live|test)_\w{10,}|sk-[\w-]*[A-Za-z0-9]{20,}|AIza[\w-]{35}|brownout_[a-z]+_[0-9a-z]{40}",
        r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|hooks\.slack\.com/services/[\w/]+)",
    );
    let key = "(?i)(?:password|passwd|secret|token|(?:api|access|private|secret)[_-]?key|authorization|cookie)";
    let word = r#"([^\s"'\\,;&`{}\[\]]{6,})"#;
    let quoted = format!(r#"{key}\\?["']?[ \t]*[:=][ \t]*\\?["']([^\s"'\\{{\[][^\n"'\\]{{3,}})"#);
    let (assigned, told) = (format!("{key}={word}"), format!(r"{key}:[ \t]+{word}"));
    let rules = [
        (
            "a private key",
            r"(-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\w+/=\s:,]|\\[nr])*)",
            always,
            HIDDEN,
        ),
        ("a credential", known_keys, always, HIDDEN),
        ("a password in a URL", r#"://[^\s/:@"']*:([^\s/@"'\[\\]+)@"#, always, HIDDEN),
        ("a credential", r"(?i)\b(?:bearer|basic) +([\w.~+/=-]{11,}[\w=])", is_no_word, HIDDEN),
        ("a credential", &quoted, always, HIDDEN),
        ("a credential", &assigned, always, HIDDEN),
        ("a credential", &told, is_no_word, HIDDEN),
        ("a private address", r"\b(\d{1,3}(?:\.\d{1,3}){3})\b", is_private, HIDDEN_HOST),
        (
            "a private address",
            r"(?i)(\[?\bf[c-e][0-9a-f]{2}:[0-9a-f:]*[0-9a-f]\]?)",
            is_private,
            HIDDEN_HOST,
        ),
        (
            "a private name",
            r"(?i)\b((?:[a-z0-9-]+\.)+(?:internal|local|localdomain|lan|corp|intranet|svc|home\.arpa))\b",
            |name| !name.starts_with("env."),
            HIDDEN_HOST,
        ),
    ];
    let rule = |(what, pattern, is_real, stand_in)| Rule {
        what,
        pattern: self::pattern(pattern),
        is_real,
        stand_in,
    };
    rules.into_iter().map(rule).collect()
});

/// Its classes are ASCII, since Unicode's take far longer to compile.
pub(crate) fn pattern(text: &str) -> Regex {
    let ascii =
        text.replace(r"\w", "[[:word:]]").replace(r"\d", "[0-9]").replace(r"\b", r"(?-u:\b)");
    Regex::new(&ascii).expect("the patterns are fixed, and tested")
}

/// Loopback says nothing about anyone's network.
pub(crate) fn is_private(host: &str) -> bool {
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

impl Rule {
    fn places(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let found = self.pattern.captures_iter(text).filter_map(|groups| groups.get(1));
        found.filter(|found| (self.is_real)(found.as_str())).map(|found| found.range())
    }
}

/// For each kind of thing that is there, the line of the first and what it is. Never the thing itself.
pub(crate) fn find(text: &str) -> impl Iterator<Item = (usize, &'static str)> {
    RULES.iter().filter_map(|rule| {
        Some((text[..rule.places(text).next()?.start].matches('\n').count() + 1, rule.what))
    })
}

pub(crate) fn redact(text: &str) -> String {
    RULES.iter().fold(text.to_owned(), |text, rule| {
        let (mut clean, mut copied) = (String::new(), 0);
        for place in rule.places(&text) {
            clean.extend([&text[copied..place.start], rule.stand_in]);
            copied = place.end;
        }
        clean + &text[copied..]
    })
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
            let clean = redact(&text);
            assert!(!clean.contains(secret), "{clean}");
            assert_eq!(find(&clean).next(), None, "{clean}");
            assert_eq!(find(&brownout_model::text::escape(&clean)).next(), None, "{clean}");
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
