//! Reading a scenario, and refusing one whose parts do not fit together.

use std::time::Duration;

use serde_json::json;

use super::{Capacity, Check, Condition, Load, MAX_FAULTS, Scenario, When};
use crate::fault::Fault;
use crate::file::{Node, Problem, Table, Unit};
use crate::findings::FindingsSettings;
use crate::measure::{Measure, Objective};
use crate::show_duration;

const MAX_CONDITIONS: usize = 32;
const MAX_HYPOTHESIS_CHARS: usize = 1000;
const MAX_CHECKS: usize = 100;
/// The agent starts nothing else while it waits for these.
const MAX_WAIT_BEFORE: Duration = Duration::from_secs(20);

impl Scenario {
    pub fn read(root: &Node, default_name: &str) -> Result<Self, Problem> {
        let table = root.table(Self::KEYS)?;
        let conditions = |key, is_abort| {
            table
                .optional(key, |node| {
                    node.list(MAX_CONDITIONS, |node| Condition::read(node, is_abort))
                })
                .map(Option::unwrap_or_default)
        };
        let mut scenario = Self {
            name: match table.optional("name", Node::name)? {
                Some(name) => name,
                None => Node::from_json(&json!(default_name), "")
                    .name()
                    .unwrap_or_else(|_| "unnamed".into()),
            },
            baseline: table.optional("baseline", |node| node.duration(Unit::Seconds))?,
            recovery: table
                .optional("recovery", |node| node.duration(Unit::Seconds))?
                .unwrap_or(Duration::from_secs(60)),
            seed: table.optional("seed", |node| node.integer(0..=u64::MAX))?,
            load: table.optional("load", Load::read)?,
            capacity: table.optional("capacity", Capacity::read)?,
            checks: table
                .optional("check", |node| node.list(MAX_CHECKS, Check::read))?
                .unwrap_or_default(),
            faults: table
                .optional("fault", |node| node.list(MAX_FAULTS, Fault::read))?
                .unwrap_or_default(),
            objective: table.optional("objective", Objective::read)?,
            hypothesis: table.optional("hypothesis", read_hypothesis)?,
            recovery_target: table
                .optional("recovery_target", |node| node.duration(Unit::Seconds))?,
            invariants: conditions("invariant", false)?,
            abort_if: conditions("abort_if", true)?,
            findings_settings: FindingsSettings::read(&table)?,
        };
        scenario.fit_capacity(&table).map_err(|why| table.problem("capacity", why))?;
        let waits = scenario
            .checks
            .iter()
            .filter(|check| check.when == When::Before)
            .map(|check| check.timeout);
        if scenario.is_exclusive() && waits.sum::<Duration>() > MAX_WAIT_BEFORE {
            return Err(table.problem(
                "check",
                "the timeouts of the checks that come before a run add up to at most 20s",
            ));
        }
        let measure = scenario.objective.as_ref().map(|objective| objective.measure);
        if measure == Some(Measure::Load) && scenario.load.is_none() {
            return Err(table.problem("objective", "measure = \"load\" needs a [load] section"));
        }
        if measure.is_none()
            && scenario.load.is_none()
            && scenario.faults.is_empty()
            && scenario.invariants.is_empty()
            && scenario.checks.is_empty()
        {
            return Err(root.problem(
                "nothing to do: a scenario needs a [[check]], [[fault]], [load], [objective] or [[invariant]]",
            ));
        }
        scenario.check_recovery_target().map_err(|why| table.problem("recovery_target", why))?;
        Ok(scenario)
    }

    /// A search has defaults of its own for the objective, and sets the rate itself.
    fn fit_capacity(&mut self, table: &Table<'_>) -> Result<(), &'static str> {
        let Some(capacity) = &self.capacity else { return Ok(()) };
        let (Some(load), Some(objective)) = (&self.load, &mut self.objective) else {
            return Err("this needs a [load], whose `rate` it starts at, and an [objective]");
        };
        let keys = table.get("objective").and_then(|node| node.entries().ok()).unwrap_or_default();
        let is_given = |key| keys.iter().any(|(name, _)| name == key);
        objective.window = if is_given("window") { objective.window } else { Capacity::TRIAL };
        objective.measure = if is_given("measure") { objective.measure } else { Measure::Load };
        // Otherwise a service that turns everything away quickly would have no knee.
        objective.success_rate = objective.success_rate.or(crate::Share::from_fraction(0.99));
        if objective.measure != Measure::Load {
            Err("a knee is measured at `load`")
        } else if !self.faults.is_empty() || !load.is_steady() || load.duration.is_some() {
            Err(
                "a search sets its own rates and times, so it takes no fault, stage, replay or `duration`",
            )
        } else if capacity
            .max_rate
            .is_some_and(|max| max < load.rate || Some(max) < capacity.at_least)
        {
            Err("`max_rate` is below the load's `rate`, or below `at_least`")
        } else {
            Ok(())
        }
    }

    fn check_recovery_target(&self) -> Result<(), String> {
        let Some(target) = self.recovery_target else { return Ok(()) };
        let Some(objective) = self.objective.as_ref().filter(|_| !self.faults.is_empty()) else {
            return Err("this needs a [[fault]] to recover from, and an [objective] to say when that has happened".into());
        };
        let needed = target + objective.standard(true).recovery_span();
        if self.recovery <= needed {
            return Err(format!(
                "seeing whether this is met takes a `recovery` of over {}",
                show_duration(needed)
            ));
        }
        Ok(())
    }
}

fn read_hypothesis(node: &Node) -> Result<String, Problem> {
    let line = node.text()?.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.is_empty()
        || line.chars().count() > MAX_HYPOTHESIS_CHARS
        || line.contains(char::is_control)
    {
        return Err(node.problem(format!(
            "a hypothesis has 1 to {MAX_HYPOTHESIS_CHARS} printable characters"
        )));
    }
    Ok(line)
}
