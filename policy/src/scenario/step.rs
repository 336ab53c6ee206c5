//! One `[[load.step]]` of a journey: its request, what it expects, and what it captures.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::expectation::{Expectation, ExpectationTemplate, RawExpectation};
use super::extraction::{Extraction, RawExtraction, ResponseBody, ResponseHead};
use super::request::{RawRequest, Request, RequestTemplate};
use super::secrets::{Headers, VariableLookup};
use super::template::{PlaceholderValues, Scope, Template};
use crate::address::parse_target;
use crate::file::{KeyError, Map, Name, OptionalWrapper, Seconds, UnderKey, text_schema, wrapper};
use crate::measure::SuccessRules;

pub(super) const MAX_STEPS: usize = 50;
const MAX_CAPTURES: usize = 16;
const MAX_CAPTURED_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Step {
    pub name: Option<String>,
    pub path: String,
    pub request: Request,
    /// They are in the order of their names.
    pub captures: Vec<(String, Extraction)>,
    expectation: Expectation,
    pub think: Option<Duration>,
}

/// A step with its secrets filled in, and its placeholders still open.
pub struct StepTemplate {
    pub request: RequestTemplate,
    /// The pause after it.
    pub think: Duration,
    expectation: ExpectationTemplate,
    /// Each has its name, and its position among the journey's captured values.
    captures: Vec<(String, usize, Extraction)>,
}

impl Step {
    /// The texts in which placeholders are filled in.
    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.request.literals().chain([self.path.as_str()]).chain(self.expectation.literals())
    }

    /// Adds the names that this step captures first.
    pub fn add_captured(&self, captured: &mut Vec<String>) {
        for (name, _) in &self.captures {
            if !captured.contains(name) {
                captured.push(name.clone());
            }
        }
    }

    /// `captured` has the names of the whole journey, and `scope` only those of earlier steps.
    pub fn template(
        &self,
        common: &Headers,
        lookup: VariableLookup<'_>,
        scope: Scope<'_>,
        captured: &[String],
        think: Duration,
    ) -> Result<StepTemplate, String> {
        let with_position = |(name, extraction): &(String, Extraction)| {
            Some((
                name.clone(),
                captured.iter().position(|known| known == name)?,
                extraction.clone(),
            ))
        };
        Ok(StepTemplate {
            request: self.request.draft(&self.path, common, lookup, scope)?,
            think: self.think.unwrap_or(think),
            expectation: self.expectation.template(scope)?,
            captures: self.captures.iter().filter_map(with_position).collect(),
        })
    }
}

impl StepTemplate {
    #[inline]
    pub fn reads_body(&self) -> bool {
        self.expectation.reads_body()
            || self.captures.iter().any(|(.., extraction)| extraction.reads_body())
    }

    #[inline]
    pub fn judge_status(&self, status: u16, successes: &SuccessRules) -> Result<(), String> {
        self.expectation.judge_status(status, successes)
    }

    /// Checks the body, and then updates the journey's `captured` values. An error repeats none of them.
    #[inline]
    pub fn read_response(
        &self,
        head: &impl ResponseHead,
        body: &[u8],
        values: PlaceholderValues<'_>,
        captured: &mut Vec<String>,
    ) -> Result<(), String> {
        let body = ResponseBody::new(body);
        self.expectation.judge_body(&body, PlaceholderValues { captured, ..values })?;
        for (name, position, extraction) in &self.captures {
            let value = extraction.find(head, &body).map_err(|why| format!("the answer {why}"))?;
            captured.resize(captured.len().max(position + 1), String::new());
            captured[*position] = value;
            if captured.iter().map(String::len).sum::<usize>() > MAX_CAPTURED_BYTES {
                return Err(format!(
                    "with `{name}`, the captured values are over {} KiB",
                    MAX_CAPTURED_BYTES >> 10
                ));
            }
        }
        Ok(())
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct RawStep {
    /// For reports and objectives. By default its method and path
    name: Option<Name>,
    /// In place of the load's. It may be one captured value, such as {{location}}
    path: Option<StepPath>,
    /// Values for later steps, each by a JSONPath or by { header = "NAME" }
    capture: Option<Map<RawExtraction>>,
    /// What the answer must be
    #[serde(default)]
    expect: RawExpectation,
    /// The pause after it, in place of the load's
    think: Option<Seconds>,
    #[serde(rename = "(flatten) request")]
    #[schemars(flatten)]
    request: RawRequest,
}

wrapper! {
    #[derive(Serialize)]
    struct StepPath(String), text_schema(), |value| match value.text()? {
        text if Template::is_one_placeholder(text) => Ok(text.into()),
        // A column's name may have spaces.
        text => parse_target(&Template::without_placeholders(text)).map(|_| text.into()),
    }
}

impl RawStep {
    pub fn validate(self, default_path: &str) -> Result<Step, KeyError> {
        if self.request.has_grpc_message() {
            return Err(KeyError::at("message_file", "a journey speaks http or http2"));
        }
        Ok(Step {
            name: self.name.inner(),
            path: self.path.inner_or(default_path.into()),
            request: self.request.validate(false)?,
            captures: self.capture.map_or(Ok(Vec::new()), validate_captures).under("capture")?,
            expectation: self.expect.validate().under("expect")?,
            think: self.think.inner(),
        })
    }
}

fn validate_captures(
    Map(entries): Map<RawExtraction>,
) -> Result<Vec<(String, Extraction)>, KeyError> {
    if entries.len() > MAX_CAPTURES {
        return Err(KeyError::new(format!("a step captures at most {MAX_CAPTURES} values")));
    }
    let mut captures = Vec::new();
    for (name, raw) in entries {
        let is_word = !name.is_empty()
            && name.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '-'));
        if !is_word || ["uuid", "seq"].contains(&name.to_lowercase().as_str()) {
            return Err(KeyError::at(
                &name,
                "a name has letters, digits, `_` and `-`, and is neither uuid nor seq",
            ));
        }
        captures.push((name.to_lowercase(), raw.try_into().under(&name)?));
    }
    captures.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(captures)
}

impl From<&Step> for RawStep {
    fn from(step: &Step) -> Self {
        Self {
            name: step.name.clone().map(Name),
            path: Some(StepPath(step.path.clone())),
            capture: Some(Map(step
                .captures
                .iter()
                .map(|(name, extraction)| (name.clone(), extraction.into()))
                .collect())),
            expect: RawExpectation::from(&step.expectation),
            think: step.think.map(Seconds),
            request: RawRequest::from(&step.request),
        }
    }
}
