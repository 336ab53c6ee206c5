//! Everything that was observed during a run, as the input for its verdict.

use std::time::Duration;

use brownout_model::CommandExit;
use brownout_policy::Moment;
use brownout_policy::scenario::Scenario;

use crate::differential::Judgement;
use crate::run::capacity_search::CapacitySearch;
use crate::run::checks::CheckSchedule;
use crate::run::conditions::ConditionMonitor;
use crate::run::containment::ContainmentMonitor;
use crate::run::fault_timeline::FaultTimeline;
use crate::run::interruption::Interruption;
use crate::run::objective::ObjectiveMonitor;
use crate::run::totals::RunTotals;

pub(in crate::run) struct FinishedRun {
    pub scenario: Scenario,
    pub with_command: bool,
    /// Whether this agent was one of several in the run.
    pub is_fleet_part: bool,
    pub seed: u64,
    pub driver: &'static str,
    pub targets: Vec<String>,
    /// What the faults cost, after refunds.
    pub tokens: u64,
    pub run_start: Moment,
    pub baseline: Duration,
    pub duration: Duration,

    pub timeline: FaultTimeline,
    pub totals: RunTotals,
    pub objective: Option<ObjectiveMonitor>,
    pub capacity_search: Option<CapacitySearch>,
    pub checks: CheckSchedule,
    pub conditions: ConditionMonitor,
    pub containment: ContainmentMonitor,

    pub judgement: Option<Judgement>,
    /// Why the platform ended the faults on all agents of the run.
    pub fleet_breach: Option<String>,
    pub command_exit: Option<CommandExit>,
    pub interruption: Option<Interruption>,
}
