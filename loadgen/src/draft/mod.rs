//! Turns a browser's HAR file into the draft of a journey, which a person then finishes.

mod archive;
mod values;

use std::fmt::Write;

use archive::{Entry, read_entries};
use itertools::Itertools;
use values::{ValueTracker, quoted};

const MAX_STEPS: usize = 50;
/// A browser or the load sends these by itself.
const DROPPED_HEADERS: [&str; 17] = [
    "host",
    "cookie",
    "content-length",
    "connection",
    "accept-encoding",
    "accept-language",
    "user-agent",
    "referer",
    "origin",
    "te",
    "priority",
    "cache-control",
    "pragma",
    "dnt",
    "traceparent",
    "tracestate",
    "upgrade-insecure-requests",
];

/// The text of a scenario. It holds no cookie, token or password of the recorded session.
pub fn draft_journey(har: &[u8], host: Option<&str>) -> Result<String, String> {
    let (origin, entries) = read_entries(har, host)?;
    let mut tracker = ValueTracker::default();
    let mut steps = Vec::new();
    for (index, entry) in entries.iter().take(MAX_STEPS).enumerate() {
        steps.push(step_keys(entry, &mut tracker));
        tracker.learn(index, entry);
    }
    let mut text = String::from(
        "# A draft. Check each step, since all of them will be sent, and point `url` at a test system.\n",
    );
    if entries.len() > MAX_STEPS {
        let _ = writeln!(
            text,
            "# A journey has at most {MAX_STEPS} steps, so the last {} requests are left out.",
            entries.len() - MAX_STEPS
        );
    }
    let _ = writeln!(text, "\n[load]\nurl = {}\nrate = 1\nduration = \"10s\"", quoted(&origin));
    if !tracker.columns.is_empty() {
        let _ = writeln!(
            text,
            "data = \"accounts.csv\"   # write this file, with the columns {}",
            tracker.columns.iter().join(", ")
        );
    }
    for (index, (keys, entry)) in steps.iter().zip(&entries).enumerate() {
        let _ = write!(text, "\n[[load.step]]\n{keys}");
        let captures = tracker
            .captures_of(index)
            .map(|(name, source)| format!("{name} = {source}"))
            .join(", ");
        if !captures.is_empty() {
            let _ = writeln!(text, "capture = {{ {captures} }}");
        }
        // The load has no cache, so it is never told that nothing has changed.
        let status = if entry.response.status == 304 { 200 } else { entry.response.status };
        let _ = writeln!(text, "expect = {{ status = {status} }}");
    }
    Ok(text)
}

fn step_keys(entry: &Entry, tracker: &mut ValueTracker) -> String {
    let mut keys = format!(
        "method = {}\npath = {}\n",
        quoted(&entry.request.method),
        quoted(&tracker.in_target(&entry.target()))
    );
    let mut headers = Vec::new();
    for (name, value) in entry.request_headers().unique_by(|(name, _)| name.clone()) {
        let is_dropped = DROPPED_HEADERS.contains(&name.as_str())
            || [":", "sec-", "if-"].iter().any(|start| name.starts_with(start));
        if !is_dropped {
            headers.push(format!("{} = {}", quoted(&name), tracker.in_header(&name, value)));
        }
    }
    if !headers.is_empty() {
        let _ = writeln!(keys, "headers = {{ {} }}", headers.join(", "));
    }
    match entry.request_body().map(|(content_type, body)| tracker.in_body(content_type, body)) {
        Some(Some(body)) => _ = writeln!(keys, "body = {}", quoted(&body)),
        Some(None) => {
            keys += "# Its body is neither JSON nor a form, and is left out since it may hold secrets.\n"
        }
        None => {}
    }
    keys
}

#[cfg(test)]
mod tests {
    use brownout_policy::scenario::Scenario;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_draft_captures_what_later_requests_use_and_holds_no_secret() {
        let entry = |method, url: &str, headers, body: Option<&str>, answer: &str| {
            json!({
                "request": { "method": method, "url": url, "headers": headers, "postData": body.map(|text| json!({ "mimeType": "application/json", "text": text })) },
                "response": { "status": 200, "headers": [], "content": { "mimeType": "application/json", "text": answer } },
            })
        };
        let signed_in = json!([{ "name": "Authorization", "value": "Bearer tok-123456" }, { "name": "Cookie", "value": "s=secret" }, { "name": "X-Api-Key", "value": "secret" }]);
        let har = json!({ "log": { "entries": [
            entry("POST", "http://shop.test/login", json!([]), Some(r#"{"email":"a@x.test","password":"secret"}"#), r#"{"auth":{"token":"tok-123456"}}"#),
            entry("GET", "http://cdn.test/a", json!([]), None, ""),
            entry("GET", "http://shop.test/app.js", json!([]), None, ""),
            entry("POST", "http://shop.test/orders", signed_in.clone(), Some(r#"{"sku":"{{a}}","pin":"secret"}"#), r#"{"id":41}"#),
            entry("GET", "http://shop.test/orders/41?api_key=secret&q={{b}}&state=eyJa.secret.b", signed_in, None, "{}"),
        ] } });
        let draft = draft_journey(har.to_string().as_bytes(), None).unwrap();
        for wanted in [
            r#"token = "$.auth.token""#,
            "Bearer {{token}}",
            "/orders/{{id}}",
            "{{data.password}}",
            "{{data.email}}",
            r#"{ env = "X_API_KEY" }"#,
        ] {
            assert!(draft.contains(wanted), "{wanted} in {draft}");
        }
        assert!(
            !["secret", "tok-123456", "a@x.test", "app.js"]
                .iter()
                .any(|unwanted| draft.contains(unwanted)),
            "{draft}"
        );
        assert_eq!(
            Scenario::from_toml(draft.as_bytes(), "draft")
                .unwrap()
                .load
                .unwrap()
                .step_names()
                .len(),
            3
        );
    }
}
