//! The service under test, and one attempt at one case on it.

use std::ffi::OsString;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::plan::{Outage, Reading};
use brownout_policy::address::Endpoint;
use brownout_policy::scenario::Scenario;
use brownout_policy::show_duration;

use crate::error::{Error, Result};
use crate::matrix::Case;
use crate::record::{Attempt, Outcome, RunRecord, now};
use crate::runner::{POLL, pause};
use crate::shell::{Group, Mishap, Safeguard, Shell};
use crate::{Matrix, Runner};

const BETWEEN_SMOKES: Duration = Duration::from_millis(500);
const KNOCK_TIMEOUT: Duration = Duration::from_secs(1);

type Keep<'k> = &'k mut dyn FnMut(&Attempt) -> Result<()>;

pub(crate) struct Stage<'a> {
    pub matrix: &'a Matrix,
    pub runner: &'a dyn Runner,
    shell: Shell,
    /// If we started it.
    pub service: Option<Group>,
    /// What inject and restore commands have added to it.
    offshoots: Vec<Group>,
    /// A failed case may have left it in a state that would fail the next one too.
    pub is_spoilt: bool,
    /// The checkout had files that git neither tracks nor ignores.
    pub has_untracked_files: bool,
}

impl<'a> Stage<'a> {
    pub fn new(matrix: &'a Matrix, runner: &'a dyn Runner, shell: Shell) -> Self {
        Self {
            matrix,
            runner,
            shell,
            service: None,
            offshoots: Vec::new(),
            is_spoilt: false,
            has_untracked_files: false,
        }
    }

    /// Checks the fence, and starts or resets the service if that is due. The inner error says why it is not up.
    pub fn prepare(&mut self) -> Result<Result<(), String>> {
        self.matrix.fence(&self.runner.agent()?, true)?;
        let (plan, was_spoilt) = (&self.matrix.plan, std::mem::take(&mut self.is_spoilt));
        match (&plan.start, &plan.reset) {
            (Some(start), _) if was_spoilt || self.service.is_none() => {
                (self.service, self.offshoots) = (None, Vec::new());
                if let Some(door) = self.front_door().filter(|door| is_open(door)) {
                    return Err(Error::refused(format!(
                        "something already listens on {door}, and the runs would test that instead of what `start` starts"
                    )));
                }
                self.service = Some(self.shell.start(start).map_err(Error::broken)?);
            }
            (_, Some(reset)) if was_spoilt => {
                if let Err(why) = self.command("the reset command", reset, true) {
                    return Ok(Err(why));
                }
            }
            _ => return Ok(Ok(())),
        }
        let why = match self.smoke_until_ready(self.service.as_ref())? {
            Ok(smoke) if smoke.outcome == Outcome::Passed => return Ok(Ok(())),
            Ok(smoke) => {
                format!("is not ready after {}: {}", show_duration(plan.ready_within), smoke.why())
            }
            Err(why) => why,
        };
        let output = self.service.take().map(|service| service.output()).unwrap_or_default();
        Ok(Err(self.tell("the service", Mishap { why, output })))
    }

    /// `keep` is told of the run as soon as it is over, since a restore or a smoke check may take long.
    pub fn attempt(&mut self, case: &Case, keep: Keep<'_>) -> Result<Attempt> {
        let mut attempt = Attempt::begin(now());
        if self.is_healthy(&mut attempt)? {
            match &case.outage {
                Some(outage) => self.run_in_outage(case, outage, &mut attempt, keep)?,
                None => self.run_case(case, &mut attempt, keep)?,
            }
            self.close_with_smoke(&mut attempt)?;
        }
        Ok(self.end(attempt))
    }

    /// Runs the baseline.
    pub fn is_healthy(&mut self, attempt: &mut Attempt) -> Result<bool> {
        match self.prepare()? {
            Err(why) => attempt.mark(Outcome::Inconclusive, why),
            Ok(()) => {
                let baseline = self.run(&self.matrix.baseline)?;
                if baseline.outcome != Outcome::Passed {
                    attempt.mark(
                        Outcome::Inconclusive,
                        format!("the baseline is not healthy: {}", baseline.why()),
                    );
                }
                attempt.baseline = Some(baseline);
            }
        }
        Ok(attempt.has_passed() && !self.runner.is_stopping())
    }

    pub fn close_with_smoke(&self, attempt: &mut Attempt) -> Result<()> {
        if self.runner.is_stopping() {
            return Ok(());
        }
        let began = Instant::now();
        let smoke = match attempt.restored {
            // The inject command may have ended what we started.
            Some(true) => self.smoke_until_ready(None)?,
            _ => Ok(self.run(&self.matrix.smoke)?),
        };
        match smoke {
            Ok(smoke) => {
                if attempt.restored == Some(true) && smoke.outcome == Outcome::Passed {
                    attempt.recovery_ms = Some(began.elapsed().as_millis() as u64);
                }
                attempt.mark(smoke.outcome, format!("the smoke check afterwards: {}", smoke.why()));
                attempt.smoke = Some(smoke);
            }
            Err(why) if !self.runner.is_stopping() => {
                attempt.mark(Outcome::Failed, format!("the service {why}"))
            }
            Err(_) => {}
        }
        Ok(())
    }

    pub fn end(&mut self, mut attempt: Attempt) -> Attempt {
        if self.runner.is_stopping() && attempt.outcome != Outcome::Failed {
            (attempt.outcome, attempt.reason) = (Outcome::Interrupted, None);
        }
        self.is_spoilt = !attempt.has_passed();
        Attempt { ended: now(), ..attempt }
    }

    pub fn run(&self, scenario: &Scenario) -> Result<RunRecord> {
        self.service.iter().for_each(Group::trim_log);
        Ok((&self.runner.run(scenario, &[])?).into())
    }

    pub fn read(&self, reading: &Reading) -> Result<String, String> {
        let output = match reading {
            Reading::Command(line) => (self.shell.read(line, &|| self.runner.is_stopping()))
                .map_err(|mishap| self.tell("its command", mishap))?
                .into_bytes(),
            Reading::Probe { url, headers, .. } => {
                self.runner.fetch(url, &headers.resolve(&|name| std::env::var(name).ok())?)?
            }
        };
        reading.pick(&output)
    }

    fn run_case(&self, case: &Case, attempt: &mut Attempt, keep: Keep<'_>) -> Result<()> {
        let command: Vec<OsString> =
            case.command.iter().flat_map(|line| self.shell.words(line)).collect();
        let run = self.runner.run(&case.scenario, &command)?;
        let record = RunRecord::from(&run);
        attempt.recovery_ms = run.result.and_then(|result| result.time_to_recover_ms);
        attempt.mark(record.outcome, record.why());
        attempt.run = Some(record);
        keep(attempt)
    }

    fn run_in_outage(
        &mut self,
        case: &Case,
        outage: &Outage,
        attempt: &mut Attempt,
        keep: Keep<'_>,
    ) -> Result<()> {
        let _restores_if_we_die =
            Safeguard::arm(&self.shell.words(&outage.restore)).map_err(Error::broken)?;
        let ran = match self.command("the inject command", &outage.inject, true) {
            Ok(()) => self.run_case(case, attempt, keep),
            Err(why) => {
                attempt.mark(Outcome::Inconclusive, why);
                Ok(())
            }
        };
        let restored = self.command("the restore command", &outage.restore, false);
        attempt.restored = Some(restored.is_ok());
        if let Err(why) = restored {
            self.runner.note(&format!("warning: {why}, so the failure may still be in place"));
            attempt.mark(Outcome::Failed, why);
        }
        ran
    }

    /// What it starts in the background ends with the service if that is ours, and otherwise stays.
    fn command(&mut self, what: &str, line: &str, heeds_signals: bool) -> Result<(), String> {
        let ran = self.shell.run(line, &|| heeds_signals && self.runner.is_stopping());
        let group = ran.map_err(|mishap| self.tell(what, mishap))?;
        if self.service.is_some() {
            self.offshoots.push(group)
        } else {
            group.release()
        }
        Ok(())
    }

    /// Those that the service may be using, outside `except`.
    pub fn untracked_files(&self, except: &[PathBuf]) -> Vec<String> {
        let listed = self.shell.read(
            "git ls-files -z --others --exclude-standard --directory --no-empty-directory",
            &|| false,
        );
        let is_foreign = |name: &&str| {
            let path = self.shell.directory.join(name).canonicalize();
            !name.is_empty()
                && path.is_ok_and(|path| {
                    !except.iter().any(|own| own.starts_with(&path) || path.starts_with(own))
                })
        };
        listed.unwrap_or_default().split('\0').filter(is_foreign).map(Into::into).collect()
    }

    /// The last smoke check, or why there was none to try.
    fn smoke_until_ready(&self, started: Option<&Group>) -> Result<Result<RunRecord, String>> {
        let (began, patience) = (Instant::now(), self.matrix.plan.ready_within);
        loop {
            // A command that puts the service in the background ends well.
            if let Some(Err(why)) = started.and_then(Group::ending) {
                return Ok(Err(why));
            } else if self.runner.is_stopping() {
                return Ok(Err("was interrupted".into()));
            }
            let is_late = began.elapsed() >= patience;
            if !is_late && self.front_door().is_some_and(|door| !is_open(door)) {
                pause(self.runner, POLL);
                continue;
            }
            let smoke = self.run(&self.matrix.smoke)?;
            if is_late || smoke.outcome == Outcome::Passed {
                return Ok(Ok(smoke));
            }
            pause(self.runner, BETWEEN_SMOKES);
        }
    }

    /// Where the smoke check goes first, if that is a service which we start on this machine.
    fn front_door(&self) -> Option<&'a Endpoint> {
        let first = self.matrix.smoke.endpoints().into_iter().next();
        first.filter(|door| door.is_loopback() && self.matrix.plan.start.is_some())
    }

    /// Shows what the command printed, and returns the rest.
    fn tell(&self, what: &str, Mishap { why, output }: Mishap) -> String {
        if !output.is_empty() {
            self.runner.note(&format!("{what} printed:\n    {}", output.replace('\n', "\n    ")));
        }
        format!("{what} {why}")
    }
}

fn is_open(door: &Endpoint) -> bool {
    let addresses = (door.host.as_str(), door.port).to_socket_addrs();
    addresses
        .into_iter()
        .flatten()
        .any(|address| TcpStream::connect_timeout(&address, KNOCK_TIMEOUT).is_ok())
}
