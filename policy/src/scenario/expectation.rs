//! A step's `expect`: what its response must be for the journey to go on.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::comparison::{Comparison, RawComparison, missing_comparison};
use super::escape::Syntax;
use super::extraction::{JsonPath, ResponseBody, as_text};
use super::template::{PlaceholderValues, Scope, Template};
use super::value::describe_constant;
use crate::file::{Integer, KeyError, List, UnderKey, ValidatingNewtype, sorted_set};
use crate::measure::SuccessRules;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Expectation {
    statuses: Vec<u16>,
    contains: Option<String>,
    json: Option<(JsonPath, Comparison, Value)>,
}

/// An expectation whose texts are ready to be filled in.
pub(super) struct ExpectationTemplate {
    expectation: Expectation,
    contains: Option<Template>,
    /// It is set if the value to compare with has a placeholder.
    operand: Option<Template>,
}

impl Expectation {
    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.contains.as_deref().into_iter().chain(self.operand_text())
    }

    pub fn template(&self, scope: Scope<'_>) -> Result<ExpectationTemplate, String> {
        let parse = |text: Option<&str>| {
            text.map(|text| Template::parse(text, Syntax::Plain, scope)).transpose()
        };
        let operand = parse(self.operand_text())?.filter(Template::varies);
        Ok(ExpectationTemplate {
            expectation: self.clone(),
            contains: parse(self.contains.as_deref())?,
            operand,
        })
    }

    fn operand_text(&self) -> Option<&str> {
        self.json.as_ref()?.2.as_str()
    }
}

impl ExpectationTemplate {
    pub fn reads_body(&self) -> bool {
        self.contains.is_some() || self.expectation.json.is_some()
    }

    /// A later step depends on this one, so a 4xx fails unless it is expected.
    #[inline]
    pub fn judge_status(&self, status: u16, successes: &SuccessRules) -> Result<(), String> {
        match &self.expectation.statuses[..] {
            [] if successes.accept(status, None) && !successes.is_refusal(status) => Ok(()),
            [] => Err(format!("the status was {status}")),
            listed if listed.contains(&status) => Ok(()),
            listed => Err(format!("the status was {status}, not {}", listed.iter().join(" or "))),
        }
    }

    /// An error repeats neither the body nor a value.
    pub fn judge_body(
        &self,
        body: &ResponseBody<'_>,
        values: PlaceholderValues<'_>,
    ) -> Result<(), String> {
        if let Some(text) = &self.contains
            && memchr::memmem::find(body.bytes, text.fill(values)?.as_bytes()).is_none()
        {
            return Err("the answer does not contain the given text".into());
        }
        let Some((path, comparison, constant)) = &self.expectation.json else { return Ok(()) };
        let found = path.find(body).map_err(|why| format!("the answer {why}"))?;
        let holds = match &self.operand {
            // A filled value is text, whatever type it had where it came from.
            Some(operand) => {
                comparison.holds(&as_text(found).into(), &operand.fill(values)?.into())
            }
            None => comparison.holds(found, constant),
        };
        if holds.map_err(|why| format!("at {}, {why}", path.text()))? {
            return Ok(());
        }
        Err(format!(
            "it is not so that {} {comparison} {}",
            path.text(),
            describe_constant(constant)
        ))
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(super) struct RawExpectation {
    /// By default any below 400
    status: List<Integer<u16, 200, 599>, 100>,
    /// Text that the body must have
    contains: Option<String>,
    /// A JSONPath into the answer, whose value is compared
    json: Option<JsonPath>,
    #[serde(rename = "(flatten) comparison")]
    #[schemars(flatten)]
    comparison: RawComparison,
}

impl RawExpectation {
    pub fn validate(self) -> Result<Expectation, KeyError> {
        let json = match (self.json, self.comparison.validate_optional()?) {
            (Some(path), Some((comparison, operand))) => {
                let constant = operand.json_scalar().under(comparison.key())?;
                if comparison.needs_numbers() && !constant.is_number() {
                    return Err(KeyError::at(comparison.key(), "this takes a number"));
                }
                Some((path, comparison, constant))
            }
            (Some(_), None) => return Err(missing_comparison()),
            (None, Some(_)) => return Err(KeyError::missing("json")),
            (None, None) => None,
        };
        Ok(Expectation {
            statuses: sorted_set(self.status.into_inner()),
            contains: self.contains,
            json,
        })
    }
}

impl From<&Expectation> for RawExpectation {
    fn from(expectation: &Expectation) -> Self {
        let json = expectation.json.as_ref();
        Self {
            status: expectation.statuses.iter().copied().map(Integer).collect(),
            contains: expectation.contains.clone(),
            json: json.map(|(path, ..)| path.clone()),
            comparison: json
                .map(|(_, comparison, constant)| RawComparison::new(*comparison, constant))
                .unwrap_or_default(),
        }
    }
}
