//! Runs the command against the service, with no fault or under one scenario's, as ordinary runs.

use std::time::{Duration, Instant};

use brownout_agent::Judgement;
use brownout_capture::ProcessTree;
use brownout_findings::trace::TracedCall;
use brownout_model::{CommandExit, Run, Status, ToAgent};
use brownout_policy::fault::Kind;
use brownout_policy::findings::{FaultInvolvement, FindingKind, FindingsSettings};
use brownout_policy::scenario::Scenario;
use brownout_proxy::io::now;
use brownout_runner::Error;
use crossbeam_channel::Receiver;

use crate::baseline::Baseline;
use crate::case::fault_free_scenario;
use crate::child::{CapturedChild, OutputTail, POLL_INTERVAL, describe_exit};
use crate::judge::{self, CaseVerdict, Recovery};
use crate::options::Workload;
use crate::retarget::replacement_command;
use crate::service::{run_reset, start_service};
use crate::session::Session;
use crate::trace::{AttributionHints, Trace, TraceSources};

const MAX_FAULT_FREE_RUNS: usize = 8;
/// How long a worker gets to act on a failure after the command has exited.
const WORKER_GRACE: Duration = Duration::from_secs(1);
/// Kafka's clients commit their offsets every five seconds by default.
const AUTOMATIC_COMMIT_GRACE: Duration = Duration::from_secs(6);
/// How long a consumer gets to reconnect or to rejoin its group, and to handle a message again.
const REDELIVERY_GRACE: Duration = Duration::from_secs(20);
/// Before a lost or partial write is reported, the service gets this long to make up for it.
const DEFERRED_WORK_GRACE: Duration = Duration::from_secs(3);
/// Beyond three times its usual length and one stall, a command gets this long.
const COMMAND_GRACE: Duration = Duration::from_secs(20);
/// The most that one command may take when nothing else bounds it.
const LONGEST_COMMAND: Duration = Duration::from_secs(86_400);

/// The service, if there is one to start, and the command that drives it.
pub struct TestBed<'s> {
    pub(crate) session: &'s Session<'s>,
    workload: Workload,
    service: Option<CapturedChild>,
    /// The change under test, for the runs' records.
    pub change: Option<String>,
}

/// How long a case is watched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scrutiny {
    /// Recovery is checked only if the service seems unwell, and work that it defers is not waited for.
    Quick,
    /// As `Quick`, and a call that is still held when the command exits is let go at once.
    Hurried,
    Thorough,
}

pub(crate) struct CaseRun {
    pub run: Run,
    pub trace: Trace,
    pub verdict: CaseVerdict,
}

impl CaseRun {
    /// Whether the scenario's fault at `index` hit anything.
    pub fn has_counted_hits(&self, index: usize) -> bool {
        let fault = self.run.result.as_ref().and_then(|result| result.faults.get(index));
        fault.is_some_and(|fault| fault.hits > 0)
    }
}

/// One run of the command, within a run of a scenario.
struct Pass<'p> {
    session: &'p Session<'p>,
    workload: &'p Workload,
    run_ended: &'p Receiver<()>,
}

impl<'s> TestBed<'s> {
    pub fn new(session: &'s Session<'s>, workload: Workload) -> Self {
        Self { session, workload, service: None, change: None }
    }

    /// Runs one scenario, as `brownout run --capture` does.
    pub fn run(&mut self, scenario: &Scenario) -> Result<Run, Error> {
        self.session.prepare(scenario)?;
        let settings = &scenario.findings_settings;
        if !settings.is_differential {
            return self.run_ordinary(scenario);
        }
        if scenario.faults.is_empty() {
            return Ok(self.run_fault_free(settings, None, LONGEST_COMMAND)?.0);
        }
        let baseline = self.learn_baseline(settings, Instant::now() + LONGEST_COMMAND)?;
        let mut scenario = scenario.clone();
        for fault in &mut scenario.faults {
            if let Some(command) = replacement_command(fault, &baseline) {
                self.session.log(format_args!(
                    "the service no longer sends {}, so the fault goes to {command}, which now writes there",
                    fault.matcher
                ));
                fault.matcher.set_command(&command.to_ascii_uppercase());
            }
        }
        Ok(self.run_case(&scenario, &baseline, Scrutiny::Thorough)?.run)
    }

    pub(crate) fn has_service(&self) -> bool {
        self.workload.start.is_some()
    }

    /// The next run starts the service afresh.
    pub(crate) fn stop_service(&mut self) {
        self.service = None;
    }

    /// Runs the command until it has passed twice with the same calls, or three times.
    pub(crate) fn learn_baseline(
        &mut self,
        settings: &FindingsSettings,
        deadline: Instant,
    ) -> Result<Baseline, Error> {
        let (mut passed, mut failures_in_a_row, mut is_flaky) = (Vec::<Trace>::new(), 0, false);
        for number in 1..=MAX_FAULT_FREE_RUNS {
            self.session.log(format_args!("fault-free run {number}"));
            let refusals_before = self.session.capture.log().refused_certificates;
            let timeout = deadline.saturating_duration_since(Instant::now());
            let outcome = self.run_fault_free(settings, None, timeout);
            let refusals = self.session.capture.log().refused_certificates;
            if refusals > refusals_before && !self.session.is_stopping() {
                self.session.log("a client refused Brownout's certificate, so its TLS passes untouched from now on");
                self.stop_service();
                continue;
            }
            let (_, trace, output) = outcome?;
            if trace.has_passed() {
                failures_in_a_row = 0;
                passed.push(trace);
                match &passed[..] {
                    [first, second] if !Baseline::have_same_sites(first, second) => {}
                    [_, _, ..] => break,
                    _ => {}
                }
                continue;
            }
            // A variable that names our certificates may override the client's own choice of them.
            if refusals > 0 && !self.session.capture.variables().is_empty() {
                self.session.log("the command still fails, so no TLS is followed from now on");
                self.session.capture.follow_tls_only_at(Vec::new());
                self.stop_service();
                continue;
            }
            (failures_in_a_row, is_flaky) = (failures_in_a_row + 1, true);
            if failures_in_a_row == 2 || trace.exit.is_none() {
                output.show(self.session, "the command");
                let advice = match trace.exit {
                    None => "; give it more --time",
                    Some(_) if passed.is_empty() => "",
                    Some(_) => {
                        ", after it had passed. If it needs fresh data each time, give it --reset"
                    }
                };
                let exit = describe_exit(trace.exit.as_ref());
                return Err(Error::internal(format!(
                    "the fault-free run failed: the command {exit}{advice}"
                )));
            }
        }
        let too_few = format!(
            "the fault-free run failed: the command did not pass twice in {MAX_FAULT_FREE_RUNS} runs"
        );
        Baseline::new(passed, is_flaky).ok_or_else(|| Error::internal(too_few))
    }

    /// Whether the command passes with no fault. It is tried twice if it is known to be flaky.
    pub(crate) fn is_healthy(
        &mut self,
        settings: &FindingsSettings,
        baseline: &Baseline,
    ) -> Result<bool, Error> {
        for _ in 0..=u8::from(baseline.is_flaky) {
            if self
                .run_fault_free(settings, Some(baseline), command_timeout(baseline, settings))?
                .1
                .has_passed()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn run_case(
        &mut self,
        scenario: &Scenario,
        baseline: &Baseline,
        scrutiny: Scrutiny,
    ) -> Result<CaseRun, Error> {
        let (settings, has_service) = (&scenario.findings_settings, self.has_service());
        let timeout = command_timeout(baseline, settings);
        let (run, (trace, verdict)) = self.run_driven(scenario, |pass, run_id| {
            let end_faults = || {
                for index in 0..scenario.faults.len() {
                    pass.session.local.agent.send(ToAgent::EndFault { run: run_id.into(), index });
                }
            };
            let settle = |pass: &Pass<'_>, started| {
                if scrutiny == Scrutiny::Hurried || !has_service {
                    end_faults();
                }
                if has_service {
                    pass.wait_for_service(scenario, baseline, started);
                } else if scenario.faults.iter().any(|fault| fault.effect.kind() == Kind::Latency) {
                    // A call that was given up is recorded only once the fault has let it go.
                    pass.wait_for_touched_call(Instant::now() + WORKER_GRACE);
                }
            };
            let (mut trace, _) = pass.trace_command(timeout, &baseline.hints, settle);
            let mut verdict = judge::judge(scenario, baseline, &trace, Recovery::NotChecked);
            let may_be_deferred =
                verdict.has(FindingKind::LostWrite) || verdict.has(FindingKind::PartialWrite);
            end_faults();
            if has_service && may_be_deferred && scrutiny == Scrutiny::Thorough {
                pass.sleep(DEFERRED_WORK_GRACE);
                trace = pass.assemble_trace(trace.into_sources(), &baseline.hints);
                verdict = judge::judge(scenario, baseline, &trace, Recovery::NotChecked);
            }
            let is_asked = settings.fail_on.contains(&FindingKind::NoRecovery);
            let is_due = verdict.seems_unwell
                || (is_asked && !verdict.has_shown_recovery)
                || (is_asked && scrutiny == Scrutiny::Thorough);
            if has_service && is_due && !verdict.has(FindingKind::Crash) {
                let recovery = pass.wait_for_recovery(scenario.recovery, timeout);
                trace.refresh_processes(&pass.session.capture.log(), now());
                verdict = judge::judge(scenario, baseline, &trace, recovery);
            }
            let judgement = verdict.to_judgement(scenario, &trace);
            (
                trace.exit.clone().unwrap_or(CommandExit::Signal(15)),
                Some(judgement),
                (trace, verdict),
            )
        })?;
        if verdict.has(FindingKind::Crash)
            && scrutiny == Scrutiny::Thorough
            && let Some(service) = &self.service
        {
            service.output.show(self.session, "the service");
        }
        Ok(CaseRun { run, trace, verdict })
    }

    fn run_fault_free(
        &mut self,
        settings: &FindingsSettings,
        baseline: Option<&Baseline>,
        timeout: Duration,
    ) -> Result<(Run, Trace, OutputTail), Error> {
        let (has_service, no_hints) = (self.has_service(), AttributionHints::default());
        let (run, (trace, output)) =
            self.run_driven(&fault_free_scenario("fault-free", settings)?, |pass, _| {
                let hints = baseline.map_or(&no_hints, |baseline| &baseline.hints);
                let grace = baseline.map_or(WORKER_GRACE, Baseline::background_tail);
                let (trace, output) = pass.trace_command(timeout, hints, |pass, _| {
                    if has_service {
                        pass.sleep(grace);
                        pass.wait_for_acknowledgement();
                    }
                });
                (
                    trace.exit.clone().unwrap_or(CommandExit::Signal(15)),
                    Some(Judgement::default()),
                    (trace, output),
                )
            })?;
        Ok((run, trace, output))
    }

    /// The command's own exit counts, and it shares our streams.
    fn run_ordinary(&mut self, scenario: &Scenario) -> Result<Run, Error> {
        // There is no second chance here for a client that refuses our certificate.
        if !scenario.faults.is_empty() {
            self.session.capture.follow_tls_only_at(
                scenario.faults.iter().map(|fault| fault.proxy.clone()).collect(),
            );
        }
        self.prepare_service()?;
        let (session, command, mut child) = (self.session, &self.workload.command, None);
        let run = session.local.run_driven(scenario, self.change.as_deref(), |_, run_ended| {
            let pass = Pass { session, workload: &self.workload, run_ended };
            match CapturedChild::start(session, command, ProcessTree::Command, true) {
                Ok(started) => {
                    let exit = child
                        .insert(started)
                        .wait_until(Instant::now() + LONGEST_COMMAND, &|| pass.is_interrupted());
                    exit.unwrap_or(CommandExit::Signal(15))
                }
                Err(error) => CommandExit::NotStarted(error.to_string()),
            }
        });
        if let Some(child) = child {
            child.stop(session.local.signals.was_ctrl_c());
        }
        if session.capture.log().refused_certificates > 0 {
            session.log(
                "warning: a client refused Brownout's certificate, so that connection failed and later ones passed as \
                 bytes. If a variable names its CA file, pass that variable with --ca-env",
            );
        }
        run
    }

    fn prepare_service(&mut self) -> Result<(), Error> {
        self.service.take_if(|service| !service.has_processes_left());
        if let (Some(start), None) = (&self.workload.start, &self.service) {
            self.service = Some(start_service(self.session, start, self.workload.ready.as_ref())?);
        }
        self.workload.reset.as_ref().map_or(Ok(()), |reset| run_reset(self.session, reset))
    }

    /// Makes one differential run. `drive` runs the command and judges it.
    fn run_driven<T: Send>(
        &mut self,
        scenario: &Scenario,
        drive: impl FnOnce(&Pass<'_>, &str) -> (CommandExit, Option<Judgement>, T) + Send,
    ) -> Result<(Run, T), Error> {
        self.prepare_service()?;
        let (session, workload, mut result) = (self.session, &self.workload, None);
        session.capture.log().forget_ended();
        session.traffic().tracer.restart(&scenario.findings_settings);
        let run =
            session.local.run_driven(scenario, self.change.as_deref(), |run_id, run_ended| {
                let (exit, judgement, value) =
                    drive(&Pass { session, workload, run_ended }, run_id);
                if let Some(judgement) = judgement {
                    session.local.agent.judge(run_id, judgement);
                }
                result = Some(value);
                exit
            })?;
        let reason =
            || run.reason.clone().unwrap_or_else(|| format!("its run was {}", run.status.name()));
        match (run.status, result, run.result.as_ref().and_then(|result| result.command.as_ref())) {
            _ if session.is_stopping() => Err(Error::internal("it was interrupted")),
            (Status::Refused, ..) => Err(Error::refused(reason())),
            (_, _, Some(CommandExit::NotStarted(why))) => {
                Err(Error::refused(format!("the command could not be started: {why}")))
            }
            (_, Some(value), Some(_)) => Ok((run, value)),
            _ => Err(Error::internal(reason())),
        }
    }
}

fn command_timeout(baseline: &Baseline, settings: &FindingsSettings) -> Duration {
    3 * baseline.command_duration() + settings.stall + COMMAND_GRACE
}

impl Pass<'_> {
    fn is_interrupted(&self) -> bool {
        self.session.is_stopping()
            || self.run_ended.try_recv().is_err_and(|error| error.is_disconnected())
    }

    fn sleep(&self, duration: Duration) {
        let deadline = Instant::now() + duration;
        while !self.is_interrupted() && Instant::now() < deadline {
            std::thread::sleep(
                POLL_INTERVAL.min(deadline.saturating_duration_since(Instant::now())),
            );
        }
    }

    /// `None` if it did not end in time. What it has left in the background is ended too.
    fn run_command(&self, timeout: Duration) -> (Option<CommandExit>, OutputTail) {
        match CapturedChild::start(
            self.session,
            &self.workload.command,
            ProcessTree::Command,
            false,
        ) {
            Ok(mut child) => (
                child.wait_until(Instant::now() + timeout, &|| self.is_interrupted()),
                child.stop(false),
            ),
            Err(error) => (Some(CommandExit::NotStarted(error.to_string())), OutputTail::default()),
        }
    }

    /// `settle` waits for what the service does after the command, which started at the given time.
    fn trace_command(
        &self,
        timeout: Duration,
        hints: &AttributionHints,
        settle: impl FnOnce(&Self, Instant),
    ) -> (Trace, OutputTail) {
        let (started, started_at) = (now(), Instant::now());
        let (exit, output) = self.run_command(timeout);
        let sources =
            TraceSources { calls: Vec::new(), missed: 0, started, command_ended: now(), exit };
        settle(self, started_at);
        (self.assemble_trace(sources, hints), output)
    }

    /// Adds the calls that have ended since `sources` was filled.
    fn assemble_trace(&self, mut sources: TraceSources, hints: &AttributionHints) -> Trace {
        let taken = self.session.flushed_traffic().tracer.take();
        sources.calls.extend(taken.calls);
        sources.missed += taken.missed;
        Trace::new(sources, &self.session.capture.log(), hints, now())
    }

    /// Waits for the workers, and for a fault that has yet to act or to let go.
    fn wait_for_service(&self, scenario: &Scenario, baseline: &Baseline, started_at: Instant) {
        let command_ended_at = Instant::now();
        self.sleep(baseline.background_tail());
        let Some(fault) = scenario.faults.last() else { return };
        if fault.effect.kind().hits_whole_proxy() {
            return self
                .sleep((fault.until() + WORKER_GRACE / 4).saturating_sub(started_at.elapsed()));
        }
        if !baseline.has_operations_at(&fault.proxy) {
            return;
        }
        // The fault may be on a commit that is yet to be made.
        self.wait_for_acknowledgement();
        self.wait_for_redelivery();
        let longest = fault.effect.longest_delay() + WORKER_GRACE;
        let record = self
            .wait_for_touched_call(command_ended_at + longest)
            .and_then(|id| self.session.capture.log().connections.get(&id).cloned());
        if record.is_some_and(|record| baseline.is_worker(&record.caller)) {
            self.sleep(WORKER_GRACE);
        }
    }

    /// Waits until the last delivery has been followed by an acknowledgement, whatever became of that.
    fn wait_for_acknowledgement(&self) {
        self.wait_for_call_after(AUTOMATIC_COMMIT_GRACE, TracedCall::is_delivery, |call| {
            call.operation.is_acknowledgement()
        });
    }

    /// Waits until the last acknowledgement that was lost has been followed by one that was not.
    fn wait_for_redelivery(&self) {
        self.wait_for_call_after(
            REDELIVERY_GRACE,
            |call| call.operation.is_acknowledgement() && !call.may_be_done(),
            |call| call.operation.is_acknowledgement() && call.is_done(),
        );
    }

    fn wait_for_call_after(
        &self,
        timeout: Duration,
        is_earlier: fn(&TracedCall) -> bool,
        is_later: fn(&TracedCall) -> bool,
    ) {
        let deadline = Instant::now() + timeout;
        while Instant::now() < deadline && !self.is_interrupted() {
            let traffic = self.session.flushed_traffic();
            let latest = traffic
                .tracer
                .calls_so_far()
                .iter()
                .rfind(|call| is_earlier(call) || is_later(call));
            if latest.is_none_or(is_later) {
                return;
            }
        }
    }

    /// Returns the connection of the last call that a fault has touched.
    fn wait_for_touched_call(&self, deadline: Instant) -> Option<u64> {
        loop {
            let traffic = self.session.flushed_traffic();
            let mut calls = traffic.tracer.calls_so_far().iter().rev();
            let touched =
                calls.find(|call| call.history().fault_involvement != FaultInvolvement::Untouched);
            if touched.is_some() || Instant::now() > deadline || self.is_interrupted() {
                return touched.map(|call| call.connection);
            }
        }
    }

    /// Runs the command again and again, until it passes or `patience` is over.
    fn wait_for_recovery(&self, patience: Duration, timeout: Duration) -> Recovery {
        let started_at = Instant::now();
        for tries in 1.. {
            let is_last_try = tries > 1 && started_at.elapsed() >= patience;
            if self
                .workload
                .reset
                .as_ref()
                .is_some_and(|reset| run_reset(self.session, reset).is_err())
            {
                break;
            }
            match self.run_command(timeout).0 {
                _ if self.is_interrupted() => break,
                Some(CommandExit::Code(0)) => return Recovery::Recovered,
                _ if is_last_try => {
                    return Recovery::Failed { waited: started_at.elapsed(), tries };
                }
                _ => self.sleep((patience / 4).min(patience.saturating_sub(started_at.elapsed()))),
            }
        }
        Recovery::NotChecked
    }
}
