//! A campaign: its plan, with every scenario loaded and validated.

use std::path::{Path, PathBuf};

use brownout_policy::scenario::Scenario;
use brownout_policy::sha256_hex;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::plan::{Outage, Plan, ValueSource};
use crate::secrets;

pub struct Campaign {
    pub plan: Plan,
    pub(crate) plan_file: PathBuf,
    pub(crate) smoke: Scenario,
    pub(crate) baseline: Scenario,
    pub(crate) cases: Vec<Case>,
    /// These are in the same order as the plan's canaries.
    pub(crate) canaries: Vec<Scenario>,
}

pub(crate) struct Case {
    pub name: String,
    pub scenario: Scenario,
    pub outage: Option<Outage>,
    pub command: Option<String>,
}

impl Campaign {
    /// `plan` was read from `file`, and `load` reads a scenario.
    pub fn new(
        plan: Plan,
        file: &Path,
        load: &dyn Fn(&Path) -> Result<Scenario, String>,
    ) -> Result<Self> {
        let load_health_check = |path: &Path| {
            let scenario = load(path).map_err(Error::Refused)?;
            validate_health_check(&scenario).map_err(|reason| file_error(path, reason))?;
            Ok(scenario)
        };
        let mut cases: Vec<Case> = Vec::new();
        for planned in &plan.cases {
            let scenario = load(&planned.scenario).map_err(Error::Refused)?;
            let name = planned.name.clone().unwrap_or(scenario.name.clone());
            if cases.iter().any(|earlier| earlier.name == name) {
                return Err(file_error(
                    file,
                    format!("two cases are named `{name}`; give one a `name`"),
                ));
            }
            let case = Case {
                name,
                scenario,
                outage: planned.outage.clone(),
                command: planned.command.clone(),
            };
            case.validate(plan.capture.is_some())
                .map_err(|reason| file_error(&planned.scenario, reason))?;
            cases.push(case);
        }
        let canaries = plan.soak.canaries.iter().map(|canary| load_health_check(&canary.scenario));
        let campaign = Self {
            smoke: load_health_check(&plan.smoke)?,
            baseline: load_health_check(&plan.baseline)?,
            canaries: canaries.collect::<Result<_>>()?,
            plan_file: file.into(),
            cases,
            plan,
        };
        campaign.validate().map_err(|reason| file_error(file, reason))?;
        Ok(campaign)
    }

    fn validate(&self) -> Result<(), String> {
        if !self.plan.directory.is_dir() {
            return Err(format!("directory: {} is no folder", self.plan.directory.display()));
        }
        let mut names: Vec<_> = self.cases.iter().map(|case| &case.name).collect();
        names.extend(self.canaries.iter().map(|canary| &canary.name));
        names.extend(self.plan.soak.metrics.iter().map(|metric| &metric.name));
        names.push(&self.plan.name);
        for name in names {
            if let Some((_, secret_kind)) = secrets::find(name).next() {
                return Err(format!("a name holds {secret_kind}, which evidence cannot keep"));
            }
        }
        Ok(())
    }

    /// A hash of everything that the campaign does. The files' layout and paths do not change it.
    pub fn version(&self) -> String {
        let Plan { soak, start, reset, .. } = &self.plan;
        let case = |case: &Case| {
            let outage = case.outage.as_ref().map(|outage| [&outage.inject, &outage.restore]);
            json!([case.name, case.scenario.version(), outage, case.command])
        };
        let canaries = (self.canaries.iter().zip(&soak.canaries)).map(|(scenario, canary)| {
            json!([scenario.name, scenario.version(), canary.every, canary.min_count])
        });
        let metrics = soak.metrics.iter().map(|metric| match &metric.reading {
            ValueSource::Command(line) => json!([metric.name, metric.at_most, line]),
            ValueSource::Probe { url, pointer, .. } => {
                json!([metric.name, metric.at_most, url.to_string(), pointer])
            }
        });
        let mut content = json!([
            self.cases.iter().map(case).collect::<Value>(),
            [self.smoke.version(), self.baseline.version()],
            [start, reset],
            [soak.duration, soak.sample_every],
            canaries.collect::<Value>(),
            metrics.collect::<Value>(),
        ]);
        // A plan without capture keeps the version that its stored evidence has.
        if let (Some(capture), Some(parts)) = (&self.plan.capture, content.as_array_mut()) {
            parts.push(json!([capture.command, capture.allow, capture.skip]));
        }
        sha256_hex(content.to_string())[..16].into()
    }

    pub fn scenarios(&self) -> impl Iterator<Item = &Scenario> {
        let cases = self.cases.iter().map(|case| &case.scenario);
        [&self.smoke, &self.baseline].into_iter().chain(cases).chain(&self.canaries)
    }

    /// Each case's name, and what it breaks.
    pub fn outline(&self) -> Vec<[String; 2]> {
        self.cases
            .iter()
            .map(|case| [case.name.clone(), case.describe_faults().join("; ")])
            .collect()
    }

    /// Refuses a name that no case has.
    pub fn check_case_names(&self, names: &[String]) -> Result<()> {
        match names.iter().find(|name| self.cases.iter().all(|case| case.name != **name)) {
            Some(name) => Err(Error::refused(format!(
                "no case is named `{name}`; `brownout campaign --dry-run` lists them"
            ))),
            None => Ok(()),
        }
    }

    /// An empty list selects every case.
    pub(crate) fn cases_named(&self, names: &[String]) -> Vec<&Case> {
        self.cases.iter().filter(|case| names.is_empty() || names.contains(&case.name)).collect()
    }

    /// The plan, the policy and every scenario.
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let Plan { policy, smoke, baseline, cases, soak, .. } = &self.plan;
        let cases = cases.iter().map(|case| &case.scenario);
        let canaries = soak.canaries.iter().map(|canary| &canary.scenario);
        [&self.plan_file, smoke, baseline].into_iter().chain(policy).chain(cases).chain(canaries)
    }
}

impl Case {
    pub fn describe_faults(&self) -> Vec<String> {
        let mut descriptions = Vec::new();
        for fault in &self.scenario.faults {
            descriptions.push(format!("{fault} on {}", fault.proxy));
        }
        if self.outage.is_some() {
            descriptions.push("the case's inject command".into());
        }
        descriptions
    }

    fn validate(&self, is_captured: bool) -> Result<(), &'static str> {
        let mut periods: Vec<_> =
            self.scenario.faults.iter().map(|fault| (fault.at, fault.until())).collect();
        periods.sort();
        // In a differential run, a second fault hits only the call that the first brings about.
        let have_overlap = !self.scenario.findings_settings.is_differential
            && periods.windows(2).any(|pair| pair[1].0 < pair[0].1);
        match (periods.is_empty(), &self.outage) {
            (true, None) => Err(
                "a case needs a failure: a [[fault]] here, or `inject` and `restore` in the plan",
            ),
            (false, Some(_)) => Err(
                "a campaign has one failure at a time, and this case has both a fault and `inject`",
            ),
            _ if have_overlap => {
                Err("a campaign has one failure at a time, and two of these faults overlap")
            }
            _ if !self.scenario.ends_by_itself() && self.command.is_none() && !is_captured => {
                Err(NEVER_ENDS)
            }
            _ => Ok(()),
        }
    }
}

const NEVER_ENDS: &str = "this would never end; give its [load] a `duration`";

fn file_error(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::refused(format!("{}: {reason}", path.display()))
}

/// Validates a smoke check, a baseline or a canary.
fn validate_health_check(scenario: &Scenario) -> Result<(), &'static str> {
    if !scenario.faults.is_empty() {
        Err("a smoke check, a baseline or a canary cannot have a fault")
    } else if scenario.findings_settings.is_differential {
        Ok(())
    } else if !scenario.ends_by_itself() {
        Err(NEVER_ENDS)
    } else if scenario.checks.is_empty()
        && scenario.objective.is_none()
        && scenario.invariants.is_empty()
    {
        Err("this could never fail; give it a [[check]], an [objective] or an [[invariant]]")
    } else {
        Ok(())
    }
}
