//! Writes up a failed attempt for the person who has to fix it.

use brownout_model::ConditionState;
use brownout_model::text::escape;
use brownout_policy::scenario::Scenario;
use serde_json::Value;

use super::format::AttemptReceipt;
use crate::secrets::{REDACTED, redact};

/// These headers keep their values. The value of any other header may be a credential
/// that no pattern knows.
const HARMLESS_HEADERS: [&str; 5] =
    ["accept", "content-type", "idempotency-key", "retry-after", "user-agent"];

pub(super) fn render(receipt: &AttemptReceipt) -> String {
    let attempt = &receipt.attempt;
    let recovery = attempt.recovery_ms.map_or("not seen".into(), |ms| format!("{ms} ms"));
    let mut facts = vec![
        ("What happened", attempt.reason.clone().unwrap_or_default()),
        ("Candidate", receipt.candidate.to_string()),
        ("When", format!("{} to {}", attempt.began, attempt.ended)),
    ];
    facts.extend(receipt.faults.iter().map(|fault| ("Fault", fault.clone())));
    facts.extend(
        attempt.run.iter().map(|run| ("Run", format!("{}: {}", run.id, run.describe_counts()))),
    );
    facts.push(("Recovery", recovery));
    facts.extend(attempt.findings().map(|finding| ("Finding", finding.describe())));
    let invariants = attempt.run.iter().flat_map(|run| &run.invariants);
    for (name, state) in invariants {
        if *state == ConditionState::Broken {
            facts.push(("Broken invariant", name.clone()));
        }
    }
    let facts: String =
        facts.iter().map(|(label, text)| format!("- **{label}:** {}\n", escape(text))).collect();
    let scenario = receipt.incident_name("toml");
    let outage = if attempt.restored.is_some() {
        ", between the case's inject and restore commands"
    } else {
        ""
    };
    format!(
        "# Attempt {}: {} failed\n\n{facts}\n## Reproducing it\n\n\
         With the service running, from the evidence folder{outage}:\n\n\
         ```sh\nbrownout run {scenario} --policy POLICY\n```\n\n\
         If the plan has `[capture]`, write `--capture -- COMMAND` in place of the policy. \
         Where that scenario says `redacted`, put the real value back first.\n",
        receipt.number,
        escape(receipt.case_name()),
    )
}

/// Returns the scenario as TOML, with the seed that failed and without credentials.
pub(crate) fn reproducer(scenario: &Scenario, seed: Option<u64>) -> String {
    let mut scenario = scenario.clone();
    // TOML has no integers beyond those of an i64.
    scenario.seed = seed.filter(|seed| i64::try_from(*seed).is_ok());
    let mut json = serde_json::to_value(&scenario).unwrap_or_default();
    redact_json(&mut json, false);
    toml::to_string(&json)
        .unwrap_or_else(|error| format!("# This scenario cannot be written as TOML: {error}\n"))
}

fn redact_json(json: &mut Value, is_headers: bool) {
    match json {
        Value::String(text) => *text = redact(text),
        Value::Array(items) => items.iter_mut().for_each(|item| redact_json(item, false)),
        Value::Object(entries) => {
            for (key, value) in entries {
                let is_opaque = (is_headers && !HARMLESS_HEADERS.contains(&key.as_str()))
                    || key == "body_base64";
                if is_opaque && value.is_string() {
                    *value = REDACTED.into();
                }
                if (key == "url" || key == "path")
                    && let Some((path, query)) =
                        value.as_str().and_then(|text| text.split_once('?'))
                {
                    *value = format!("{path}?{}", redact_query(query)).into();
                }
                redact_json(value, key == "headers" || key == "header");
            }
        }
        _ => {}
    }
}

/// Redacts every value except small numbers and placeholders, which cannot be secrets.
fn redact_query(query: &str) -> String {
    let pair = |pair: &str| match pair.split_once('=') {
        Some((_, value)) if value.starts_with("{{") || value.parse::<u16>().is_ok() => {
            pair.to_owned()
        }
        Some((name, _)) => format!("{name}={REDACTED}"),
        None => REDACTED.into(),
    };
    query.split('&').map(pair).collect::<Vec<_>>().join("&")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reproducer_keeps_the_meaning_and_loses_the_credentials() {
        let read = |text: &str| Scenario::from_toml(text.as_bytes(), "a").unwrap();
        let plain = "seed = 7\n[load]\nurl = 'http://127.0.0.1/a'\nrate = 5\nheaders = { x-key = { env = 'KEY' } }\n\
                     [[fault]]\nproxy = 'p'\nkind = 'drop'\nttl = '1s'\n[objective]\nsuccess_rate = 0.9";
        assert_eq!(read(&reproducer(&read(plain), Some(7))), read(plain));
        let written = reproducer(
            &read(
                &plain
                    .replace("{ env = 'KEY' }", "'hunter2'")
                    .replace("127.0.0.1/a", "10.0.0.1/a?sig=hunter2"),
            ),
            None,
        );
        assert!(!written.contains("hunter2") && !written.contains("10.0"), "{written}");
        assert_eq!(read(&written).faults, read(plain).faults);
    }
}
