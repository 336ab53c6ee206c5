//! A plan with its scenarios read, and checked against each other.

use std::path::{Path, PathBuf};

use crate::plan::{Outage, Plan, Reading};
use brownout_policy::scenario::Scenario;
use brownout_policy::sha256_hex;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::scan;

pub struct Matrix {
    pub plan: Plan,
    pub(crate) file: PathBuf,
    pub(crate) smoke: Scenario,
    pub(crate) baseline: Scenario,
    pub(crate) cases: Vec<Case>,
    /// In the order of the plan's.
    pub(crate) canaries: Vec<Scenario>,
}

pub(crate) struct Case {
    pub name: String,
    pub scenario: Scenario,
    pub outage: Option<Outage>,
    pub command: Option<String>,
}

impl Matrix {
    /// `plan` was read from `file`, and `load` reads a scenario.
    pub fn new(
        plan: Plan,
        file: &Path,
        load: &dyn Fn(&Path) -> Result<Scenario, String>,
    ) -> Result<Self> {
        let refused = |path: &Path, why: &str| Error::refused(format!("{}: {why}", path.display()));
        let healthy = |path: &Path| {
            let scenario = load(path).map_err(Error::Refused)?;
            check_healthy(&scenario).map(|()| scenario).map_err(|why| refused(path, why))
        };
        let mut cases: Vec<Case> = Vec::new();
        for case in &plan.cases {
            let scenario = load(&case.scenario).map_err(Error::Refused)?;
            let name = case.name.clone().unwrap_or(scenario.name.clone());
            if cases.iter().any(|earlier| earlier.name == name) {
                return Err(refused(
                    file,
                    &format!("two cases are named `{name}`; give one a `name`"),
                ));
            }
            let read =
                Case { name, scenario, outage: case.outage.clone(), command: case.command.clone() };
            read.check().map_err(|why| refused(&case.scenario, why))?;
            cases.push(read);
        }
        let canaries = plan.soak.canaries.iter().map(|canary| healthy(&canary.scenario));
        let matrix = Self {
            smoke: healthy(&plan.smoke)?,
            baseline: healthy(&plan.baseline)?,
            canaries: canaries.collect::<Result<_>>()?,
            file: file.into(),
            cases,
            plan,
        };
        if !matrix.plan.directory.is_dir() {
            return Err(refused(
                file,
                &format!("directory: {} is no folder", matrix.plan.directory.display()),
            ));
        }
        let names = (matrix.cases.iter().map(|case| &case.name))
            .chain(matrix.canaries.iter().map(|canary| &canary.name))
            .chain(matrix.plan.soak.metrics.iter().map(|metric| &metric.name));
        let found = names.chain([&matrix.plan.name]).find_map(|name| scan::find(name).next());
        match found {
            Some((_, what)) => {
                Err(refused(file, &format!("a name holds {what}, which evidence cannot keep")))
            }
            None => Ok(matrix),
        }
    }

    /// A hash of all that it does. Layout and paths do not change it.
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
            Reading::Command(line) => json!([metric.name, metric.at_most, line]),
            Reading::Probe { url, pointer, .. } => {
                json!([metric.name, metric.at_most, url.to_string(), pointer])
            }
        });
        let meaning = json!([
            self.cases.iter().map(case).collect::<Value>(),
            [self.smoke.version(), self.baseline.version()],
            [start, reset],
            [soak.duration, soak.sample_every],
            canaries.collect::<Value>(),
            metrics.collect::<Value>(),
        ]);
        sha256_hex(meaning.to_string())[..16].into()
    }

    pub fn scenarios(&self) -> impl Iterator<Item = &Scenario> {
        let cases = self.cases.iter().map(|case| &case.scenario);
        [&self.smoke, &self.baseline].into_iter().chain(cases).chain(&self.canaries)
    }

    /// Each case's name, and what it breaks.
    pub fn outline(&self) -> Vec<[String; 2]> {
        self.cases.iter().map(|case| [case.name.clone(), case.faults().join("; ")]).collect()
    }

    /// Refuses a name that no case has.
    pub fn check_names(&self, names: &[String]) -> Result<()> {
        match names.iter().find(|name| self.cases.iter().all(|case| case.name != **name)) {
            Some(name) => Err(Error::refused(format!(
                "no case is named `{name}`; `brownout campaign --dry-run` lists them"
            ))),
            None => Ok(()),
        }
    }

    /// With no names, all of them.
    pub(crate) fn cases_named(&self, names: &[String]) -> Vec<&Case> {
        self.cases.iter().filter(|case| names.is_empty() || names.contains(&case.name)).collect()
    }

    /// The plan, the policy and every scenario.
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let Plan { policy, smoke, baseline, cases, soak, .. } = &self.plan;
        ([&self.file, smoke, baseline].into_iter().chain(policy))
            .chain(cases.iter().map(|case| &case.scenario))
            .chain(soak.canaries.iter().map(|canary| &canary.scenario))
    }
}

impl Case {
    pub fn faults(&self) -> Vec<String> {
        let outage = self.outage.iter().map(|_| "the case's inject command".to_owned());
        self.scenario
            .faults
            .iter()
            .map(|fault| format!("{fault} on {}", fault.proxy))
            .chain(outage)
            .collect()
    }

    fn check(&self) -> Result<(), &'static str> {
        let mut spans: Vec<_> =
            self.scenario.faults.iter().map(|fault| (fault.at, fault.until())).collect();
        spans.sort();
        match (spans.is_empty(), &self.outage) {
            (true, None) => Err(
                "a case needs a failure: a [[fault]] here, or `inject` and `restore` in the plan",
            ),
            (false, Some(_)) => Err(
                "a campaign has one failure at a time, and this case has both a fault and `inject`",
            ),
            _ if spans.windows(2).any(|pair| pair[1].0 < pair[0].1) => {
                Err("a campaign has one failure at a time, and two of these faults overlap")
            }
            _ if !self.scenario.ends_by_itself() && self.command.is_none() => Err(ENDLESS),
            _ => Ok(()),
        }
    }
}

const ENDLESS: &str = "this would never end; give its [load] a `duration`";

fn check_healthy(scenario: &Scenario) -> Result<(), &'static str> {
    if !scenario.faults.is_empty() {
        Err("a smoke check, a baseline or a canary cannot have a fault")
    } else if !scenario.ends_by_itself() {
        Err(ENDLESS)
    } else if scenario.checks.is_empty()
        && scenario.objective.is_none()
        && scenario.invariants.is_empty()
    {
        Err("this could never fail; give it a [[check]], an [objective] or an [[invariant]]")
    } else {
        Ok(())
    }
}
