//! The findings that a second run has confirmed, with one for each cause.

use std::io;
use std::time::Duration;

use brownout_model::exploration::{CallTimelines, ExploredFinding};
use brownout_model::{Finding, Sureness};
use brownout_policy::findings::{FindingKind, FindingsSettings};
use brownout_policy::show_duration;

use crate::baseline::Baseline;
use crate::case::{FaultType, ScenarioHead};
use crate::found;
use crate::judge::Observation;
use crate::options::ExploreOptions;
use crate::plan::Case;
use crate::summary::label;
use crate::test_bed::CaseRun;
use crate::timeline::timelines;

/// No circuit breaker opens for one failure, so a service should soon be over it.
pub(super) const RECOVERY_FROM_ONE_FAILURE: Duration = Duration::from_secs(10);
/// Common circuit breakers stay open for up to a minute.
const RECOVERY_FROM_MANY_FAILURES: Duration = Duration::from_secs(65);

#[derive(Default)]
pub(super) struct ConfirmedFindings(Vec<ConfirmedFinding>);

struct ConfirmedFinding {
    case: Case,
    finding: Finding,
    timeline: CallTimelines,
    also_at: Vec<String>,
    /// The name of its scenario, and the path of its file.
    file: (String, String),
}

/// The scenario that shows these kinds, and that passes once they are repaired.
pub(super) fn confirming_head<'a>(
    name: &'a str,
    kinds: &'a [FindingKind],
    case: &Case,
    settings: &'a FindingsSettings,
) -> ScenarioHead<'a> {
    let recovery = if case.fails_many_calls() {
        RECOVERY_FROM_MANY_FAILURES
    } else {
        RECOVERY_FROM_ONE_FAILURE
    };
    ScenarioHead {
        name,
        fail_on: kinds,
        recovery: kinds.contains(&FindingKind::NoRecovery).then_some(recovery),
        settings,
    }
}

impl ConfirmedFindings {
    pub fn has(&self, kind: FindingKind, case: &Case) -> bool {
        self.0.iter().any(|known| known.has_same_cause(kind, case))
    }

    pub fn has_any_breakdown(&self) -> bool {
        self.0
            .iter()
            .any(|known| matches!(known.finding.kind, FindingKind::Crash | FindingKind::NoRecovery))
    }

    /// Returns whether this is a known finding, at which the case's site is then listed.
    pub fn merge(&mut self, observation: &Observation, case: &Case) -> bool {
        let is_same = |known: &&mut ConfirmedFinding| {
            // A failure at any statement of one transaction loses the same write.
            let loses_same_write = observation.kind == FindingKind::LostWrite
                && known.finding.summary == observation.summary;
            loses_same_write || known.has_same_cause(observation.kind, case)
        };
        let Some(known) = self.0.iter_mut().find(is_same) else {
            return false;
        };
        let site = format!("{} during {}", case.place.operation(), case.place.during());
        if case.place != known.case.place && !known.also_at.contains(&site) {
            known.also_at.push(site);
        }
        true
    }

    /// Adds the finding if `confirmation` shows it.
    pub fn add(
        &mut self,
        kind: FindingKind,
        case: &Case,
        baseline: &Baseline,
        confirmation: &CaseRun,
    ) -> bool {
        let CaseRun { trace, verdict, .. } = confirmation;
        let Some(observation) =
            verdict.observations.iter().find(|observation| observation.kind == kind)
        else {
            return false;
        };
        let hit = verdict.first_hit.filter(|_| case.fault.selector.is_some());
        let mut finding =
            observation.to_finding(&case.fault.dependency, hit.map(|hit| &trace.calls[hit]));
        finding.basis += "; a second run showed the same";
        let is_redelivery =
            case.place.site().is_some_and(|key| key.operation.1.is_acknowledgement());
        if kind == FindingKind::DoubleWrite && case.is_in_background() && !is_redelivery {
            finding.fix += " If whoever receives it drops duplicates, as with an outbox, name it with --safe-to-repeat.";
        }
        let timeline = timelines(baseline, trace, hit);
        self.0.push(ConfirmedFinding {
            case: case.clone(),
            finding,
            timeline,
            also_at: Vec::new(),
            file: Default::default(),
        });
        true
    }

    /// Writes each finding's scenario, and a campaign of them all.
    pub fn save(&mut self, options: &ExploreOptions) -> io::Result<()> {
        let Some(folder) = options.folder.as_deref().filter(|_| !self.0.is_empty()) else {
            return Ok(());
        };
        for index in 0..self.0.len() {
            let known = &self.0[index];
            let is_taken = |name: &str| self.0.iter().any(|other| other.file.0 == name);
            let (name, path) = found::choose_file(folder, &known.file_name(), is_taken);
            let kinds = [known.finding.kind];
            let head = confirming_head(&name, &kinds, &known.case, &options.findings);
            found::write(&path, &head.to_toml(&known.case.faults()))?;
            self.0[index].file = (name, path.to_string_lossy().into());
        }
        let names: Vec<&str> = self.0.iter().map(|known| known.file.0.as_str()).collect();
        found::write_campaign(folder, &options.capture, &names).map(drop)
    }

    /// The findings as the report shows them, and as a run records them.
    pub fn report(
        &self,
        baseline: &Baseline,
        options: &ExploreOptions,
    ) -> (Vec<ExploredFinding>, Vec<Finding>) {
        let fails = |finding: &Finding| {
            finding.sureness == Sureness::Sure && options.findings.fail_on.contains(&finding.kind)
        };
        let mut sorted: Vec<&ConfirmedFinding> = self.0.iter().collect();
        sorted.sort_by_key(|known| (!fails(&known.finding), known.finding.kind));
        let describe = |ConfirmedFinding { case, finding, timeline, also_at, file: (_, path) }: &ConfirmedFinding| {
            let explored = ExploredFinding {
                kind: finding.kind,
                dependency: label(baseline, &case.fault.dependency),
                operation: case.place.operation(),
                during: case.place.during(),
                fault: case.fault.fault_type.kind().into(),
                sureness: finding.sureness,
                fails: fails(finding),
                injected: describe_injection(case, options.findings.stall),
                summary: finding.summary.clone(),
                basis: finding.basis.clone(),
                fix: finding.fix.clone(),
                also_at: also_at.clone(),
                timeline: timeline.clone(),
                scenario: path.clone(),
                reproduce: if path.is_empty() { String::new() } else { options.capture.run_command_line(path) },
            };
            (explored, finding.clone())
        };
        sorted.into_iter().map(describe).unzip()
    }
}

impl ConfirmedFinding {
    /// A client's timeouts, retries and reconnection are set once for its dependency. What a write
    /// needs is particular to it, and what a failure leaves behind to its request.
    fn has_same_cause(&self, kind: FindingKind, other: &Case) -> bool {
        let (own, theirs) = (self.case.place.site(), other.place.site());
        let is_same_dependency = self.case.fault.dependency == other.fault.dependency;
        let is_same_operation = own.map(|key| &key.operation) == theirs.map(|key| &key.operation);
        self.finding.kind == kind
            && match kind {
                FindingKind::PartialWrite => {
                    own.map(|key| &key.during) == theirs.map(|key| &key.during)
                }
                FindingKind::DoubleWrite | FindingKind::LostWrite => is_same_operation,
                // Of two faults in one case, the first may be the one that stops the service.
                FindingKind::Crash | FindingKind::NoRecovery => other
                    .faults()
                    .iter()
                    .any(|fault| fault.dependency == self.case.fault.dependency),
                _ => is_same_dependency,
            }
    }

    /// Such as `charges-lost-answer`.
    fn file_name(&self) -> String {
        let operation = self.case.place.site().map(|key| &key.operation.1);
        let target =
            operation.and_then(|operation| operation.target.as_deref()).unwrap_or_default();
        let subject =
            target.rsplit(['/', ':']).find(|word| !word.is_empty() && !word.starts_with('{'));
        let subject = subject
            .or(operation.map(|operation| operation.name.as_str()))
            .unwrap_or(&self.case.fault.dependency);
        format!("{subject} {}", self.case.fault)
    }
}

fn describe_injection(case: &Case, stall: Duration) -> String {
    let call = case.place.site().map_or("a connection".into(), |key| key.operation.1.to_string());
    let call = if case.fault.is_persistent { format!("every attempt at {call}") } else { call };
    let done = match case.fault.fault_type {
        FaultType::LostAnswer => format!("{call} was done, and its answer was lost"),
        FaultType::Error => format!("{call} got an error"),
        FaultType::Cut => format!("the connection of {call} was cut before it arrived"),
        FaultType::Stall => {
            format!("the answer to {call} was held for more than {}", show_duration(stall))
        }
        FaultType::Refusal => "new connections were refused for one second".into(),
        FaultType::SlowConnect => {
            "new connections got no answer, as from a host that is down".into()
        }
        FaultType::BadCertificate => {
            "one connection was shown a certificate that is not trusted".into()
        }
        FaultType::Restart => "every connection was reset for one second, as by a restart".into(),
        FaultType::Redelivery => format!("{call} was turned into a redelivery of its message"),
    };
    match &case.earlier_fault {
        Some(earlier) => format!("after one {earlier} at {}, {done}", earlier.dependency),
        None => done,
    }
}
