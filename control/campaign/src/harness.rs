//! Starts and resets the service under test, and makes one attempt at a case against it.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use brownout_policy::address::Endpoint;
use brownout_policy::scenario::Scenario;
use brownout_policy::show_duration;

use crate::campaign::{Campaign, Case};
use crate::candidate::{Candidate, parse_identifier};
use crate::deny_list::check_resolved_targets;
use crate::error::{Error, Result};
use crate::plan::{Outage, ValueSource};
use crate::record::{Attempt, Outcome, RunRecord, now};
use crate::runner::{CapturedCommands, POLL_INTERVAL, Runner, sleep_unless_stopping};
use crate::shell::{CleanupGuard, CommandFailure, ProcessGroup, Shell};

const SMOKE_RETRY_INTERVAL: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Receives an attempt as soon as its run is over, because the restore command and the smoke check
/// that follow may take long.
type SavePartial<'a> = &'a mut dyn FnMut(&Attempt) -> Result<()>;

pub(crate) struct TestHarness<'a> {
    pub campaign: &'a Campaign,
    pub runner: &'a dyn Runner,
    shell: Shell,
    /// The service's processes, if the plan's `start` command started them.
    pub service: Option<ProcessGroup>,
    /// What inject and restore commands have left in the background. These end with the service.
    background_groups: Vec<ProcessGroup>,
    /// A case that did not pass may have left the service in a state that would fail the next one.
    pub needs_reset: bool,
    /// Files that git neither tracks nor ignores make the candidate dirty.
    pub has_untracked_files: bool,
}

pub(crate) enum ServiceState {
    Ready,
    NotReady { reason: String },
}

impl<'a> TestHarness<'a> {
    pub fn new(campaign: &'a Campaign, runner: &'a dyn Runner, shell: Shell) -> Self {
        Self {
            campaign,
            runner,
            shell,
            service: None,
            background_groups: Vec::new(),
            needs_reset: false,
            has_untracked_files: false,
        }
    }

    /// Runs the baseline, the case and the smoke check.
    pub fn attempt_case(&mut self, case: &Case, save_partial: SavePartial<'_>) -> Result<Attempt> {
        let mut attempt = Attempt::begin(now());
        if self.run_baseline(&mut attempt)? {
            match &case.outage {
                Some(outage) => self.run_during_outage(case, outage, &mut attempt, save_partial)?,
                None => self.run_case(case, &mut attempt, save_partial)?,
            }
            self.run_final_smoke(&mut attempt)?;
        }
        Ok(self.finish_attempt(attempt))
    }

    /// Checks the deny list, and starts or resets the service if that is needed.
    pub fn prepare_service(&mut self) -> Result<ServiceState> {
        check_resolved_targets(self.campaign, &self.runner.agent()?)?;
        let plan = &self.campaign.plan;
        let needs_reset = std::mem::take(&mut self.needs_reset);
        match (&plan.start, &plan.reset) {
            // Each captured run starts the service for itself.
            _ if plan.capture.is_some() => return Ok(ServiceState::Ready),
            (Some(start), _) if needs_reset || self.service.is_none() => {
                self.restart_service(start)?
            }
            (_, Some(reset)) if needs_reset => {
                if let Err(reason) = self.run_command("the reset command", reset, true) {
                    return Ok(ServiceState::NotReady { reason });
                }
            }
            _ => return Ok(ServiceState::Ready),
        }
        let reason = match self.smoke_until_ready(self.service.as_ref())? {
            Ok(smoke) if smoke.outcome == Outcome::Passed => return Ok(ServiceState::Ready),
            Ok(smoke) => {
                let timeout = show_duration(plan.ready_within);
                format!("is not ready after {timeout}: {}", smoke.explanation())
            }
            Err(reason) => reason,
        };
        let output_tail =
            self.service.take().map(|service| service.output_tail()).unwrap_or_default();
        let reason = self.report_failure("the service", CommandFailure { reason, output_tail });
        Ok(ServiceState::NotReady { reason })
    }

    /// Returns whether the service is healthy, so that the attempt can go on.
    pub fn run_baseline(&mut self, attempt: &mut Attempt) -> Result<bool> {
        if let ServiceState::NotReady { reason } = self.prepare_service()? {
            attempt.record_problem(Outcome::Inconclusive, reason);
            return Ok(false);
        }
        let baseline = self.run_scenario(&self.campaign.baseline)?;
        if baseline.outcome != Outcome::Passed {
            let reason = format!("the baseline is not healthy: {}", baseline.explanation());
            attempt.record_problem(Outcome::Inconclusive, reason);
        }
        attempt.baseline = Some(baseline);
        Ok(attempt.has_passed() && !self.runner.is_stopping())
    }

    /// After a restore command, the smoke check is retried until the service is back.
    pub fn run_final_smoke(&self, attempt: &mut Attempt) -> Result<()> {
        if self.runner.is_stopping() {
            return Ok(());
        }
        let started_at = Instant::now();
        let was_restored = attempt.restored == Some(true);
        let smoke = if was_restored {
            // The service's own process is not watched, because the inject command may have ended it.
            self.smoke_until_ready(None)?
        } else {
            Ok(self.run_scenario(&self.campaign.smoke)?)
        };
        match smoke {
            Ok(smoke) => {
                if was_restored && smoke.outcome == Outcome::Passed {
                    attempt.recovery_ms = Some(started_at.elapsed().as_millis() as u64);
                }
                let reason = format!("the smoke check afterwards: {}", smoke.explanation());
                attempt.record_problem(smoke.outcome, reason);
                attempt.smoke = Some(smoke);
            }
            Err(_) if self.runner.is_stopping() => {}
            Err(reason) => attempt.record_problem(Outcome::Failed, format!("the service {reason}")),
        }
        Ok(())
    }

    pub fn finish_attempt(&mut self, mut attempt: Attempt) -> Attempt {
        if self.runner.is_stopping() && attempt.outcome != Outcome::Failed {
            attempt.outcome = Outcome::Interrupted;
            attempt.reason = None;
        }
        self.needs_reset = !attempt.has_passed();
        Attempt { ended: now(), ..attempt }
    }

    pub fn run_scenario(&self, scenario: &Scenario) -> Result<RunRecord> {
        if let Some(service) = &self.service {
            service.trim_log();
        }
        Ok(self.run_with_command(scenario, None)?.0)
    }

    /// Also returns the run's time to recover.
    fn run_with_command(
        &self,
        scenario: &Scenario,
        command: Option<&String>,
    ) -> Result<(RunRecord, Option<u64>)> {
        let (plan, argv) = (&self.campaign.plan, |script: &String| self.shell.argv(script));
        let run = match &plan.capture {
            None => self.runner.run(scenario, &command.map(argv).unwrap_or_default())?,
            Some(capture) => {
                let commands = CapturedCommands {
                    command: argv(command.unwrap_or(&capture.command)),
                    start: plan.start.as_ref().map(argv),
                    ready: capture.ready.clone(),
                    reset: plan.reset.as_ref().map(argv),
                };
                match self.runner.run_captured(scenario, commands)? {
                    Ok(run) => run,
                    Err(reason) => return Ok((RunRecord::never_started(scenario, reason), None)),
                }
            }
        };
        Ok((RunRecord::from(&run), run.result.and_then(|result| result.time_to_recover_ms)))
    }

    /// Reads a commit, an image or a metric, from a command or a URL.
    pub fn read_value(&self, reading: &ValueSource) -> Result<String, String> {
        let output = match reading {
            ValueSource::Command(script) => {
                let stdout = self.shell.capture_stdout(script, &|| self.runner.is_stopping());
                stdout.map_err(|failure| self.report_failure("its command", failure))?.into_bytes()
            }
            ValueSource::Probe { url, headers, .. } => {
                let headers = headers.resolve(&|name| std::env::var(name).ok())?;
                self.runner.fetch(url, &headers)?
            }
        };
        reading.pick(&output)
    }

    pub fn read_candidate(&self) -> Result<Candidate, String> {
        let plan = &self.campaign.plan;
        let read_identifier = |key, reading| {
            let identifier = self.read_value(reading).and_then(|text| parse_identifier(&text));
            identifier
                .map_err(|reason| format!("`{key}` under [candidate] cannot be read: {reason}"))
        };
        let mut candidate =
            Candidate { commit: read_identifier("commit", &plan.commit)?, image: None };
        if let Some(reading) = &plan.image {
            candidate.image = Some(read_identifier("image", reading)?);
        }
        if self.has_untracked_files {
            candidate.mark_dirty();
        }
        Ok(candidate)
    }

    /// Fails if the build under test has changed, or can no longer be identified.
    pub fn check_candidate(&self, expected: &Candidate) -> Result<(), String> {
        let current = self.read_candidate()?;
        if current != *expected {
            return Err(format!("the candidate changed to {current}"));
        }
        Ok(())
    }

    fn restart_service(&mut self, start_command: &str) -> Result<()> {
        self.service = None;
        self.background_groups.clear();
        if let Some(address) = self.service_address()
            && is_listening(address)
        {
            return Err(Error::refused(format!(
                "something already listens on {address}, and the runs would test that instead of what `start` starts"
            )));
        }
        self.service = Some(self.shell.start(start_command).map_err(Error::internal)?);
        Ok(())
    }

    fn run_case(
        &self,
        case: &Case,
        attempt: &mut Attempt,
        save_partial: SavePartial<'_>,
    ) -> Result<()> {
        let (record, recovery_ms) = self.run_with_command(&case.scenario, case.command.as_ref())?;
        attempt.recovery_ms = recovery_ms;
        attempt.record_problem(record.outcome, record.explanation());
        attempt.run = Some(record);
        save_partial(attempt)
    }

    /// The restore command runs whatever else happens, even if this process is killed.
    fn run_during_outage(
        &mut self,
        case: &Case,
        outage: &Outage,
        attempt: &mut Attempt,
        save_partial: SavePartial<'_>,
    ) -> Result<()> {
        let _restores_if_killed =
            CleanupGuard::arm(&self.shell.argv(&outage.restore)).map_err(Error::internal)?;
        let outcome = match self.run_command("the inject command", &outage.inject, true) {
            Ok(()) => self.run_case(case, attempt, save_partial),
            Err(reason) => {
                attempt.record_problem(Outcome::Inconclusive, reason);
                Ok(())
            }
        };
        let restored = self.run_command("the restore command", &outage.restore, false);
        attempt.restored = Some(restored.is_ok());
        if let Err(reason) = restored {
            self.runner.log(&format!("warning: {reason}, so the failure may still be in place"));
            attempt.record_problem(Outcome::Failed, reason);
        }
        outcome
    }

    /// The command's background processes end with the service if we started that, and otherwise stay.
    fn run_command(
        &mut self,
        label: &str,
        script: &str,
        is_interruptible: bool,
    ) -> Result<(), String> {
        let outcome = self.shell.run(script, &|| is_interruptible && self.runner.is_stopping());
        let group = outcome.map_err(|failure| self.report_failure(label, failure))?;
        if self.service.is_some() {
            self.background_groups.push(group);
        } else {
            group.detach();
        }
        Ok(())
    }

    /// Repeats the smoke check until it passes or time is up, and returns its last run. The inner
    /// error says why that was cut short.
    fn smoke_until_ready(
        &self,
        service: Option<&ProcessGroup>,
    ) -> Result<Result<RunRecord, String>> {
        let started_at = Instant::now();
        loop {
            // A successful exit is fine, because `start` may put the service in the background.
            if let Some(Err(reason)) = service.and_then(ProcessGroup::exit_status) {
                return Ok(Err(reason));
            }
            if self.runner.is_stopping() {
                return Ok(Err("was interrupted".into()));
            }
            let is_last_try = started_at.elapsed() >= self.campaign.plan.ready_within;
            if !is_last_try && self.service_address().is_some_and(|address| !is_listening(address))
            {
                sleep_unless_stopping(self.runner, POLL_INTERVAL);
                continue;
            }
            let smoke = self.run_scenario(&self.campaign.smoke)?;
            if is_last_try || smoke.outcome == Outcome::Passed {
                return Ok(Ok(smoke));
            }
            sleep_unless_stopping(self.runner, SMOKE_RETRY_INTERVAL);
        }
    }

    /// The smoke check's first address, if that is a service which we start on this machine.
    fn service_address(&self) -> Option<&'a Endpoint> {
        let address = self.campaign.smoke.endpoints().into_iter().next()?;
        (address.is_loopback() && self.campaign.plan.start.is_some()).then_some(address)
    }

    /// Logs what the command printed, and returns a reason that is safe to store.
    fn report_failure(&self, label: &str, failure: CommandFailure) -> String {
        if !failure.output_tail.is_empty() {
            let indented = failure.output_tail.replace('\n', "\n    ");
            self.runner.log(&format!("{label} printed:\n    {indented}"));
        }
        format!("{label} {}", failure.reason)
    }
}

fn is_listening(endpoint: &Endpoint) -> bool {
    let Ok(mut addresses) = (endpoint.host.as_str(), endpoint.port).to_socket_addrs() else {
        return false;
    };
    addresses.any(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).is_ok())
}
