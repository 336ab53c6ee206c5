//! Checks every job against this agent's own policy, whoever sent it.

use std::collections::VecDeque;

use brownout_model::Job;

use brownout_policy::scenario::{Refusal, admit};

use crate::served_policy::ServedPolicy;

const REMEMBERED_CONFIRMATIONS: usize = 10_000;

#[derive(Default)]
pub(crate) struct JobAdmission {
    /// The ids of the runs whose confirmation has been used, so that none is used twice.
    used_confirmations: VecDeque<String>,
}

impl JobAdmission {
    pub fn admit(
        &mut self,
        job: &Job,
        other_jobs: &[&Job],
        served: &ServedPolicy,
        agent_name: &str,
    ) -> Result<(), Refusal> {
        let policy = &served.policy;
        let needs_confirmation = policy.agent.production && !job.scenario.faults.is_empty();
        if needs_confirmation && !self.is_confirmed(job, agent_name) {
            return Err(Refusal(format!(
                "environment `{}` counts as production, where a fault needs a person's confirmation, which only a \
                 running agent can take; if this is not production, set production = false under [agent]",
                policy.agent.environment
            )));
        }
        admit(&job.scenario, policy)?;
        let is_full = other_jobs.len() >= policy.work.max_concurrent_jobs;
        if is_full
            || other_jobs.iter().any(|other| other.run == job.run)
            || !served.fits_beside(job, other_jobs)
        {
            return Err(Refusal("another run is using this agent".into()));
        }
        check_command(job).map_err(|reason| Refusal(reason.into()))?;
        if needs_confirmation {
            self.used_confirmations.push_back(job.run.clone());
            if self.used_confirmations.len() > REMEMBERED_CONFIRMATIONS {
                self.used_confirmations.pop_front();
            }
        }
        Ok(())
    }

    fn is_confirmed(&self, job: &Job, agent_name: &str) -> bool {
        let Some(confirmation) = &job.confirmed else { return false };
        let is_for_this_job = confirmation.run == job.run
            && confirmation.agent == agent_name
            && confirmation.version == job.scenario.version();
        // An open run could gain faults that nobody confirmed.
        is_for_this_job && !job.is_open && !self.used_confirmations.contains(&job.run)
    }
}

/// Some scenarios need a command to end them, and others cannot be run with one.
fn check_command(job: &Job) -> Result<(), &'static str> {
    let scenario = &job.scenario;
    if !job.with_command && !scenario.ends_by_itself() {
        return Err("nothing ends this run: give [load] a duration, add a fault, or run a command");
    }
    if job.with_command && scenario.capacity.is_some() {
        return Err("a search for the knee takes no command");
    }
    if job.with_command && scenario.recovery_target.is_some() {
        return Err(
            "a run with a command has no recovery phase, so it cannot judge `recovery_target`",
        );
    }
    Ok(())
}
