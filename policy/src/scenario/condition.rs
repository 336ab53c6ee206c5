//! An `[[invariant]]` or an `[[abort_if]]`: a measured figure or a probe, and a comparison.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::comparison::{RawComparison, missing_comparison};
use super::figure::{MeasuredCondition, RawFigureSelector};
use super::probe::{Probe, RawProbe};
use crate::file::{GivenKeys, KeyError, Name, OptionalWrapper, Seconds, UnderKey, key_names};
use crate::measure::check_window;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Condition {
    name: Option<String>,
    pub subject: Subject,
    /// Whether it is evaluated throughout the run, rather than at its end. An abort condition always is.
    pub always: bool,
    /// The window over which a figure is measured, if it is evaluated throughout the run.
    pub window: Duration,
}

/// What a condition compares.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Figure(MeasuredCondition),
    Probe(Box<Probe>),
}

impl Condition {
    /// Whether it bounds the load's failures or latency, in a scenario that is measured at the load.
    pub(super) fn bounds_harm_to_load(&self) -> bool {
        matches!(&self.subject, Subject::Figure(test) if test.bounds_harm_to_load())
    }

    pub fn probe(&self) -> Option<&Probe> {
        match &self.subject {
            Subject::Probe(probe) => Some(probe),
            Subject::Figure(_) => None,
        }
    }
}

/// Shows its name, or else what it compares.
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, &self.subject) {
            (Some(name), _) => f.write_str(name),
            (None, Subject::Probe(probe)) => probe.fmt(f),
            (None, Subject::Figure(test)) => test.fmt(f),
        }
    }
}

pub(super) type RawInvariant = RawCondition<RawInvariantKeys>;
pub(super) type RawAbortCondition = RawCondition<RawAbortKeys>;

/// `Own` holds the keys in which an invariant and an abort condition differ.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub(super) struct RawCondition<Own> {
    /// For the report
    name: Option<Name>,
    /// Over which a figure is measured
    window: Option<Seconds>,
    #[serde(rename = "(flatten) own")]
    #[schemars(flatten)]
    own: Own,
    #[serde(rename = "(flatten) figure")]
    #[schemars(flatten)]
    figure: RawFigureSelector,
    #[serde(rename = "(flatten) probe")]
    #[schemars(flatten)]
    probe: RawProbe,
    #[serde(rename = "(flatten) comparison")]
    #[schemars(flatten)]
    comparison: RawComparison,
    #[serde(rename = "(flatten) given", skip_serializing)]
    #[schemars(skip)]
    given: GivenKeys,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub(super) struct RawInvariantKeys {
    /// It must hold all through the run
    always: Option<bool>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub(super) struct RawAbortKeys {}

impl RawInvariant {
    pub fn validate(self) -> Result<Condition, KeyError> {
        let always = self.own.always.unwrap_or(false);
        self.into_condition(always)
    }
}

impl RawAbortCondition {
    pub fn validate(self) -> Result<Condition, KeyError> {
        self.into_condition(true)
    }
}

impl<Own: Default> RawCondition<Own> {
    fn into_condition(self, always: bool) -> Result<Condition, KeyError> {
        let (comparison, operand) =
            self.comparison.validate_optional()?.ok_or_else(missing_comparison)?;
        let subject = match (self.given.contains("figure"), self.given.contains("url")) {
            (true, false) => {
                refuse_keys_of("url", key_names::<RawProbe>(), &self.given)?;
                Subject::Figure(self.figure.validate(comparison, &operand)?)
            }
            (false, true) => {
                refuse_keys_of("figure", key_names::<RawFigureSelector>(), &self.given)?;
                refuse_keys_of("figure", &["window"], &self.given)?;
                Subject::Probe(Box::new(self.probe.validate(comparison, &operand)?))
            }
            _ => return Err(KeyError::new("a condition needs exactly one of `figure` and `url`")),
        };
        if self.window.is_some() && !always {
            let message = "without always = true, a figure is measured over the whole run";
            return Err(KeyError::at("window", message));
        }
        let window = self.window.inner_or(Duration::from_secs(1));
        check_window(window).under("window")?;
        Ok(Condition { name: self.name.inner(), subject, always, window })
    }

    fn from_condition(condition: &Condition, own: Own) -> Self {
        let mut raw = Self { name: condition.name.clone().map(Name), own, ..Self::default() };
        match &condition.subject {
            Subject::Probe(probe) => (raw.probe, raw.comparison) = probe.to_raw(),
            Subject::Figure(test) => {
                (raw.figure, raw.comparison) = test.to_raw();
                raw.window = condition.always.then_some(Seconds(condition.window));
            }
        }
        raw
    }
}

/// Refuses any of `keys`, which belong to the subject that `subject_key` would have chosen.
fn refuse_keys_of(subject_key: &str, keys: &[&str], given: &GivenKeys) -> Result<(), KeyError> {
    match given.first_of(keys) {
        Some(key) => Err(KeyError::at(key, format!("this key goes with `{subject_key}`"))),
        None => Ok(()),
    }
}

impl From<&Condition> for RawInvariant {
    fn from(invariant: &Condition) -> Self {
        Self::from_condition(
            invariant,
            RawInvariantKeys { always: invariant.always.then_some(true) },
        )
    }
}

impl From<&Condition> for RawAbortCondition {
    fn from(condition: &Condition) -> Self {
        Self::from_condition(condition, RawAbortKeys {})
    }
}
