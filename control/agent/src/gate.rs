//! Every job is checked against this agent's own policy, whoever sent it.

use std::collections::VecDeque;

use brownout_model::Job;
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Refusal, admit};

const REMEMBERED_CONFIRMATIONS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Gate {
    /// What the platform calls this agent.
    pub name: String,
    /// The runs whose confirmations have been used.
    confirmed: VecDeque<String>,
}

impl Gate {
    pub fn admit(&mut self, job: &Job, others: &[&Job], policy: &Policy) -> Result<(), Refusal> {
        let scenario = &job.scenario;
        let needs_person = policy.agent.production && !scenario.faults.is_empty();
        if needs_person && !self.is_confirmed(job) {
            return Err(Refusal(format!(
                "environment `{}` counts as production, where a fault needs a person's confirmation, which only a \
                 running agent can take; if this is not production, set production = false under [agent]",
                policy.agent.environment
            )));
        }
        admit(scenario, policy)?;
        let is_in_the_way = |other: &&Job| {
            other.run == job.run || (other.scenario.is_exclusive() && scenario.is_exclusive())
        };
        let why = if others.iter().any(is_in_the_way)
            || others.len() >= policy.work.max_concurrent_jobs
        {
            "another run is using this agent"
        } else if !job.with_command && !scenario.ends_by_itself() {
            "nothing ends this run: give [load] a duration, add a fault, or run a command"
        } else if job.with_command && scenario.capacity.is_some() {
            "a search for the knee takes no command"
        } else if job.with_command && scenario.recovery_target.is_some() {
            "a run with a command has no recovery phase, so it cannot judge `recovery_target`"
        } else {
            self.confirmed.extend(needs_person.then(|| job.run.clone()));
            if self.confirmed.len() > REMEMBERED_CONFIRMATIONS {
                self.confirmed.pop_front();
            }
            return Ok(());
        };
        Err(Refusal(why.into()))
    }

    /// An open run could gain faults that nobody confirmed.
    fn is_confirmed(&self, job: &Job) -> bool {
        let is_for_this = job.confirmed.as_ref().is_some_and(|confirmed| {
            confirmed.run == job.run
                && confirmed.agent == self.name
                && confirmed.version == job.scenario.version()
        });
        is_for_this && !job.is_open && !self.confirmed.contains(&job.run)
    }
}
