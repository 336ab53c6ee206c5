//! Everything that a run will do, in order of time, for the person who has to confirm it.
//!
//! The details come from the scenario's own JSON, so that no key can be left out.

use std::time::Duration;

use brownout_model::{Run, StarterKind};
use brownout_policy::scenario::{Load, Scenario, When};
use brownout_policy::show_duration;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::risk::Risk;
use super::tables::{open_runs, runs};
use crate::error::Result;
use crate::store::Connection;

#[derive(Serialize, ToSchema)]
pub(crate) struct Review {
    run: Run,
    /// In words that tell a person from a token or a schedule.
    asked_by: String,
    hypothesis: Option<String>,
    pub risk: Risk,
    pub timeline: Vec<PlannedStep>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct PlannedStep {
    /// `first`, a time from the run's start, `throughout` or `last`.
    when: String,
    what: String,
    /// Its keys in the scenario, each as `key = value`. A secret shows only its variable's name.
    details: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StepTime {
    First,
    Throughout,
    At(Duration),
    Last,
}

struct Plan<'a> {
    scenario: &'a Scenario,
    json: Value,
    baseline: Duration,
    with_command: bool,
    steps: Vec<(StepTime, PlannedStep)>,
}

pub(crate) async fn review(db: &mut Connection, account: &str, run_id: &str) -> Result<Review> {
    let stored = runs::get(db, account, run_id).await?;
    let scenario = stored.load_scenario(db).await?;
    let run = stored.run;
    let had_command = run.result.as_ref().is_some_and(|result| result.command.is_some());
    let with_command = open_runs::has_command(db, run_id).await?.unwrap_or(had_command);
    Ok(Review {
        asked_by: describe_asker(&run),
        hypothesis: scenario.hypothesis.clone(),
        risk: Risk::of(&run, &scenario),
        timeline: timeline(&scenario, with_command)?,
        run,
    })
}

fn describe_asker(run: &Run) -> String {
    let name = run.started_by.name.as_deref().unwrap_or_default();
    match run.started_by.kind {
        // No person's name has a space, so only the operator could be mistaken for one.
        StarterKind::Person if name.contains(' ') || name == "operator" => {
            format!("the {name}, with no password")
        }
        StarterKind::Person => format!("the person {name}"),
        StarterKind::Token => format!("the token {name}, not a person"),
        StarterKind::Schedule => format!("the schedule {name}, not a person"),
        StarterKind::Trigger => format!("the trigger {name}, not a person"),
    }
}

fn timeline(scenario: &Scenario, with_command: bool) -> Result<Vec<PlannedStep>> {
    let json = serde_json::to_value(scenario)?;
    let mut plan = Plan {
        scenario,
        json,
        baseline: scenario.baseline(with_command),
        with_command,
        steps: Vec::new(),
    };
    plan.add_traffic();
    plan.add_faults();
    plan.add_judgements();
    plan.steps.sort_by_key(|(time, _)| *time);
    Ok(plan.steps.into_iter().map(|(_, step)| step).collect())
}

impl Plan<'_> {
    fn add_traffic(&mut self) {
        let (start, baseline) = (StepTime::At(Duration::ZERO), self.baseline);
        if !baseline.is_zero() {
            self.add(
                start,
                format!(
                    "Baseline: traffic is watched for {} with no fault",
                    show_duration(baseline)
                ),
                None,
            );
        }
        if let Some(load) = &self.scenario.load {
            let start =
                if self.scenario.replay().is_some() { StepTime::At(baseline) } else { start };
            self.add(start, format!("Load starts: {}", load.describe()), Some("/load"));
            if let Some(length) = self.longest_load(load) {
                self.add(StepTime::At(baseline + length), "Load ends, at the latest".into(), None);
            }
        }
        if self.scenario.capacity.is_some() {
            self.add(
                StepTime::At(baseline),
                "The search for the knee starts".into(),
                Some("/capacity"),
            );
        }
        if self.with_command {
            let first_fault =
                self.scenario.faults.iter().map(|fault| fault.at).min().unwrap_or_default();
            let what = "A command starts on the asker's machine, and the run ends when it exits. The platform is not told what it is";
            self.add(StepTime::At(baseline + first_fault), what.into(), None);
        }
    }

    /// From the end of the baseline. `None` if it goes on until a command or a search has ended.
    fn longest_load(&self, load: &Load) -> Option<Duration> {
        let scenario = self.scenario;
        let until_recovered = load.duration.max(Some(scenario.timeline() + scenario.recovery));
        let fixed =
            scenario.fixed_load_length(self.with_command).filter(|_| scenario.capacity.is_none());
        fixed.or(until_recovered.filter(|_| scenario.awaits_recovery(self.with_command)))
    }

    fn add_faults(&mut self) {
        let (scenario, baseline) = (self.scenario, self.baseline);
        for (index, fault) in scenario.faults.iter().enumerate() {
            let (number, ttl) = (index + 1, show_duration(fault.ttl));
            let what = format!("Fault {number} starts: {fault} on {} for {ttl}", fault.proxy);
            // Its `at` leaves out the baseline, and would contradict the time that is shown.
            if let Some(keys) = self.json["fault"][index].as_object_mut() {
                keys.remove("at");
            }
            self.add(StepTime::At(baseline + fault.at), what, Some(&format!("/fault/{index}")));
            self.add(
                StepTime::At(baseline + fault.until()),
                format!("Fault {number} ends, at the latest"),
                None,
            );
        }
        if scenario.awaits_recovery(self.with_command) {
            let what =
                format!("Recovery is awaited for up to {}", show_duration(scenario.recovery));
            self.add(StepTime::At(baseline + scenario.timeline()), what, None);
        }
    }

    fn add_judgements(&mut self) {
        let scenario = self.scenario;
        if let Some(objective) = &scenario.objective {
            let consequence = if objective.stop_on_breach {
                "ends every fault"
            } else {
                "does not end the faults"
            };
            self.add(
                StepTime::Throughout,
                format!("The objective is watched, and a breach {consequence}"),
                Some("/objective"),
            );
        }
        for (index, check) in scenario.checks.iter().enumerate() {
            let time = match check.when {
                When::Before => StepTime::First,
                When::At(at) => StepTime::At(self.baseline + at),
                When::After => StepTime::Last,
            };
            self.add(time, format!("Check: {check}"), Some(&format!("/check/{index}")));
        }
        for (key, conditions, label) in [
            ("invariant", &scenario.invariants, "An invariant must hold"),
            ("abort_if", &scenario.abort_if, "The run is aborted on a condition"),
        ] {
            for (index, condition) in conditions.iter().enumerate() {
                let source = if condition.probe().is_some() {
                    ", which a probe reads from a URL"
                } else {
                    ""
                };
                self.add(
                    StepTime::Throughout,
                    format!("{label}{source}"),
                    Some(&format!("/{key}/{index}")),
                );
            }
        }
    }

    /// `pointer` leads to the step's keys in the scenario.
    fn add(&mut self, time: StepTime, what: String, pointer: Option<&str>) {
        let when = match time {
            StepTime::First => "first".into(),
            StepTime::Throughout => "throughout".into(),
            StepTime::At(at) => show_duration(at),
            StepTime::Last => "last".into(),
        };
        let mut details = Vec::new();
        if let Some(keys) = pointer.and_then(|pointer| self.json.pointer(pointer)) {
            flatten("", keys, &mut details);
        }
        self.steps.push((time, PlannedStep { when, what, details }));
    }
}

fn flatten(key: &str, value: &Value, lines: &mut Vec<String>) {
    let dot = if key.is_empty() { "" } else { "." };
    match value {
        Value::Null => {}
        Value::Object(keys) => keys
            .iter()
            .for_each(|(inner, value)| flatten(&format!("{key}{dot}{inner}"), value, lines)),
        Value::Array(items) => (1..)
            .zip(items)
            .for_each(|(number, item)| flatten(&format!("{key}[{number}]"), item, lines)),
        Value::String(text) => lines.push(format!("{key} = {}", reveal_hidden(text))),
        other => lines.push(format!("{key} = {other}")),
    }
}

/// Escapes the characters that would hide or reorder the text around them.
fn reveal_hidden(text: &str) -> String {
    let reveal = |letter: char| {
        if letter.is_ascii_graphic() {
            letter.to_string()
        } else {
            letter.escape_debug().to_string()
        }
    };
    text.chars().map(reveal).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCENARIO: &str = r#"
        load = { proxy = "up", rate = 50, path = "/pay?all=1", body = "sum=9\u202E" }
        fault = { proxy = "up", kind = "latency", delay = "5ms", at = "10s", ttl = "20s" }
        objective = { success_rate = 0.99, window = "30s" }
        check = { proxy = "up", path = "/ready", when = "before" }
        invariant = { url = "http://127.0.0.1:9/stock?x=1", pointer = "/left", at_least = 0 }"#;

    fn lines(with_command: bool) -> Vec<String> {
        let scenario = Scenario::from_toml(SCENARIO.as_bytes(), "test").unwrap();
        let line =
            |step: PlannedStep| format!("{}: {} {}", step.when, step.what, step.details.join("; "));
        timeline(&scenario, with_command).unwrap().into_iter().map(line).collect()
    }

    #[test]
    fn times_count_the_baseline_and_nothing_that_is_sent_is_left_out() {
        let text = lines(false).join("\n");
        assert!(text.starts_with("first: Check"), "{text}");
        for words in [
            "40s: Fault 1 starts",
            "1m: Fault 1 ends",
            "2m: Load ends",
            "/pay?all=1",
            r"sum=9\u{202e}",
            "/stock?x=1",
        ] {
            assert!(text.contains(words), "{words} in {text}");
        }
    }

    #[test]
    fn a_run_with_a_command_has_no_default_baseline() {
        assert!(lines(true).iter().any(|line| line.starts_with("10s: Fault 1 starts")));
    }
}
