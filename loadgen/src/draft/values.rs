//! Finds the values in a recorded request that came from an earlier response, or that are a person's own.

use std::collections::{BTreeSet, HashMap};

use cookie::Cookie;
use itertools::Itertools;
use serde_json::Value;

use super::archive::Entry;

/// A shorter value may be equal by chance, unless it is an id.
const MIN_VALUE_CHARS: usize = 8;
const MAX_KNOWN_VALUES: usize = 100_000;
/// A field or a header with one of these in its name is not copied into the draft.
const PRIVATE_WORDS: [&str; 21] = [
    "pass",
    "pwd",
    "secret",
    "token",
    "key",
    "auth",
    "session",
    "csrf",
    "xsrf",
    "signature",
    "credential",
    "otp",
    "card",
    "email",
    "user",
    "login",
    "jwt",
    "saml",
    "verifier",
    "cvv",
    "cvc",
];
/// Any other header may be a credential.
const PLAIN_HEADERS: [&str; 3] = ["accept", "content-type", "x-requested-with"];
/// Stands around a placeholder that takes the place of a JSON number, until its quotes are removed.
const UNQUOTED: char = '\u{e000}';
/// Stands for a recorded brace that would read as a placeholder's, until it is written as a JSON escape.
const BRACE: char = '\u{e001}';

#[derive(Default)]
pub(super) struct ValueTracker {
    /// Where each value was first seen in a response.
    known: HashMap<String, Source>,
    /// Those that a later request uses, by the name that they are captured as.
    used: Vec<(String, Source)>,
    /// The columns that the data file needs.
    pub columns: BTreeSet<String>,
}

#[derive(Clone, PartialEq)]
struct Source {
    step: usize,
    field: String,
    /// The value of its key in `capture`.
    toml: String,
}

impl ValueTracker {
    /// Notes the values in a step's response.
    pub fn learn(&mut self, step: usize, entry: &Entry) {
        let body = entry.response_body();
        if let Ok(json) = serde_json::from_slice(&body) {
            self.learn_json(step, "$".into(), "value", &json);
        }
        for input in String::from_utf8_lossy(&body).split("<input").skip(1) {
            let attribute = |name| input.split('>').next()?.split_once(name)?.1.split('"').next();
            if let (Some(name), Some(value)) = (attribute("name=\""), attribute("value=\""))
                && name == identifier(name)
            {
                let regex = quoted(&format!("name=\"{name}\"[^>]*value=\"([^\"]*)\""));
                self.remember(value, step, name, format!("{{ regex = {regex} }}"));
            }
        }
        for (_, header) in entry.response_headers().filter(|(name, _)| name == "set-cookie") {
            for cookie in header.lines().filter_map(|line| Cookie::parse(line).ok()) {
                self.remember(
                    cookie.value(),
                    step,
                    cookie.name(),
                    format!("{{ cookie = {} }}", quoted(cookie.name())),
                );
            }
        }
        for (name, location) in entry.response_headers().filter(|(name, _)| name == "location") {
            let target = crate::replay::recorded::split_url(location)
                .map_or(location.into(), |(_, target)| target);
            self.remember(&target, step, &name, "{ header = \"location\" }".into());
        }
    }

    /// Each name that this step captures, and the TOML for it.
    pub fn captures_of(&self, step: usize) -> impl Iterator<Item = (&str, &str)> {
        self.used
            .iter()
            .filter(move |(_, source)| source.step == step)
            .map(|(name, source)| (name.as_str(), source.toml.as_str()))
    }

    pub fn in_target(&mut self, target: &str) -> String {
        if let Some(whole) = self.captured(target) {
            return whole;
        }
        let (path, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        let path = path
            .split('/')
            .map(|segment| {
                self.for_field("path", segment).unwrap_or_else(|| escape_braces(segment))
            })
            .join("/");
        query.map_or(path.clone(), |query| format!("{path}?{}", self.in_form(query)))
    }

    /// The TOML for a header's value.
    pub fn in_header(&mut self, name: &str, value: &str) -> String {
        let (scheme, credential) = value
            .rsplit_once(' ')
            .map_or(("", value), |(scheme, rest)| (&value[..=scheme.len()], rest));
        match self.captured(credential) {
            _ if PLAIN_HEADERS.contains(&name) => quoted(value),
            Some(placeholder) => quoted(&format!("{scheme}{placeholder}")),
            None if name.contains("idempotency") || name.ends_with("request-id") => {
                quoted("{{uuid}}")
            }
            None => format!("{{ env = \"{}\" }}", identifier(name).to_uppercase()),
        }
    }

    /// `None` for a format whose fields cannot be told apart.
    pub fn in_body(&mut self, content_type: &str, body: &str) -> Option<String> {
        if content_type.contains("x-www-form-urlencoded") {
            return Some(self.in_form(body));
        }
        let mut json = serde_json::from_str(body).ok()?;
        self.in_json("", &mut json);
        Some(
            json.to_string()
                .replace(&format!("\"{UNQUOTED}"), "")
                .replace(&format!("{UNQUOTED}\""), "")
                .replace(BRACE, "\\u007b"),
        )
    }

    fn in_form(&mut self, form: &str) -> String {
        let pair = |pair: &str| {
            let placeholder = form_urlencoded::parse(pair.as_bytes())
                .next()
                .and_then(|(name, value)| self.for_field(&name, &value));
            placeholder.map_or(escape_braces(pair), |placeholder| {
                format!("{}={placeholder}", pair.split('=').next().unwrap_or_default())
            })
        };
        form.split('&').map(pair).join("&")
    }

    fn in_json(&mut self, name: &str, json: &mut Value) {
        match json {
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(name, value)| self.in_json(name, value))
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.in_json(name, item)),
            Value::String(text) => {
                *text = self
                    .for_field(name, text)
                    .unwrap_or_else(|| text.replace("{{", &format!("{BRACE}{BRACE}")))
            }
            Value::Number(number) if is_id(name) || is_private(name) => {
                if let Some(placeholder) = self.for_field(name, &number.to_string()) {
                    *json = format!("{UNQUOTED}{placeholder}{UNQUOTED}").into();
                }
            }
            _ => {}
        }
    }

    fn for_field(&mut self, name: &str, value: &str) -> Option<String> {
        self.captured(value).or_else(|| {
            let column = (is_private(name) || is_jwt(value)).then(|| identifier(name))?;
            self.columns.insert(column.clone());
            Some(format!("{{{{data.{column}}}}}"))
        })
    }

    /// The placeholder for a value that an earlier response had.
    fn captured(&mut self, value: &str) -> Option<String> {
        let source = self.known.get(value)?;
        if self.used.iter().all(|(_, used)| used != source) {
            let names = (1..).map(|number| {
                if number == 1 {
                    source.field.clone()
                } else {
                    format!("{}_{number}", source.field)
                }
            });
            let is_free = |name: &String| {
                !["uuid", "seq"].contains(&name.as_str())
                    && self.used.iter().all(|(used, _)| used != name)
            };
            self.used.push((names.into_iter().find(is_free)?, source.clone()));
        }
        self.used.iter().find(|(_, used)| used == source).map(|(name, _)| format!("{{{{{name}}}}}"))
    }

    fn learn_json(&mut self, step: usize, path: String, name: &str, json: &Value) {
        match json {
            Value::Object(fields) => {
                for (name, value) in fields {
                    let is_plain = *name == identifier(name)
                        && !name.starts_with(|first: char| first.is_ascii_digit());
                    let selector = if is_plain {
                        format!(".{name}")
                    } else {
                        format!("[{}]", Value::from(name.as_str()))
                    };
                    self.learn_json(step, format!("{path}{selector}"), name, value);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.learn_json(step, format!("{path}[{index}]"), name, item);
                }
            }
            Value::String(text) => self.remember(text, step, name, quoted(&path)),
            Value::Number(number) => self.remember(&number.to_string(), step, name, quoted(&path)),
            Value::Bool(_) | Value::Null => {}
        }
    }

    fn remember(&mut self, value: &str, step: usize, field: &str, toml: String) {
        let is_distinct = value.len() >= MIN_VALUE_CHARS || (is_id(field) && !value.is_empty());
        if is_distinct && self.known.len() < MAX_KNOWN_VALUES {
            // A later response often only repeats the value, so the first is its source.
            self.known.entry(value.into()).or_insert(Source {
                step,
                field: identifier(field).to_lowercase(),
                toml,
            });
        }
    }
}

/// Recorded braces in a path or a form must not read as a placeholder.
fn escape_braces(text: &str) -> String {
    text.replace("{{", "%7B%7B")
}

fn is_id(name: &str) -> bool {
    name.eq_ignore_ascii_case("id") || name.ends_with("_id") || name.ends_with("Id")
}

fn is_private(name: &str) -> bool {
    let name = name.to_lowercase();
    PRIVATE_WORDS.iter().any(|word| name.contains(word))
        || name.rsplit(['_', '-']).next() == Some("pin")
}

/// Its first part is a JSON object in Base64.
fn is_jwt(value: &str) -> bool {
    value.starts_with("eyJ") && value.matches('.').count() >= 2
}

fn identifier(name: &str) -> String {
    let word: String = name
        .chars()
        .map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' })
        .collect();
    if word.is_empty() { "value".into() } else { word }
}

/// A TOML string. One with double quotes is easier to read as a literal.
pub(super) fn quoted(text: &str) -> String {
    if text.contains('"') && !text.contains(|letter: char| letter == '\'' || letter.is_control()) {
        return format!("'{text}'");
    }
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}
