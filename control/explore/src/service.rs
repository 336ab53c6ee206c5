//! Starts the service and waits until it is up, and runs the reset command.

use std::ffi::OsString;
use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use brownout_capture::ProcessTree;
use brownout_model::CommandExit;
use brownout_policy::address::HttpUrl;
use brownout_policy::show_duration;
use brownout_runner::Error;
use brownout_runner::probe::status_of;

use crate::child::{CapturedChild, OutputTail, POLL_INTERVAL, describe_exit};
use crate::session::Session;

const READY_TIMEOUT: Duration = Duration::from_secs(120);
/// A service that has opened no port after this long is taken for a worker, which never will.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(15);
const RESET_TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) fn start_service(
    session: &Session<'_>,
    argv: &[OsString],
    ready: Option<&HttpUrl>,
) -> Result<CapturedChild, Error> {
    if let Some(url) = ready.filter(|url| status_of(url).is_ok()) {
        return Err(Error::refused(format!(
            "something already answers at {}, and the command would test that instead of what --start starts",
            url.without_query()
        )));
    }
    let mut service =
        CapturedChild::start(session, argv, ProcessTree::Service, false).map_err(Error::refused)?;
    match wait_until_ready(session, &mut service, ready) {
        Ok(()) => Ok(service),
        Err(why) => {
            service.stop(false).show(session, "the service");
            Err(Error::internal(format!("the service {why}")))
        }
    }
}

fn wait_until_ready(
    session: &Session<'_>,
    service: &mut CapturedChild,
    ready: Option<&HttpUrl>,
) -> Result<(), String> {
    let started_at = Instant::now();
    while !session.is_stopping() {
        // A successful exit is fine, because the command may put the service in the background.
        match service.exit_within(Duration::ZERO) {
            Some(CommandExit::Code(0)) if service.has_processes_left() => {}
            Some(exit) => return Err(format!("{} before it was up", describe_exit(Some(&exit)))),
            None => {}
        }
        let why_not = match ready.map(status_of) {
            Some(Ok(..500)) => return Ok(()),
            Some(Ok(status)) => format!("--ready answered {status}"),
            Some(Err(why)) => why,
            None if session.capture.log().first_listener(ProcessTree::Service).is_some() => {
                return Ok(());
            }
            None if started_at.elapsed() < LISTEN_TIMEOUT => String::new(),
            None => {
                session.log("warning: the service has opened no port, so it is taken to be up; --ready can say when it is");
                return Ok(());
            }
        };
        if started_at.elapsed() >= READY_TIMEOUT {
            return Err(format!("is not up after {}: {why_not}", show_duration(READY_TIMEOUT)));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Err("was interrupted".into())
}

/// What the command leaves in the background stays, since it may have restarted a database.
pub(crate) fn run_reset(session: &Session<'_>, argv: &[OsString]) -> Result<(), Error> {
    let Some((program, arguments)) = argv.split_first() else { return Ok(()) };
    let run = || -> io::Result<_> {
        let (reader, writer) = io::pipe()?;
        let mut command = Command::new(program);
        let mut child = command
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        drop(command);
        let (output, started_at) = (OutputTail::follow(reader)?, Instant::now());
        while child.try_wait()?.is_none() {
            if session.is_stopping() || started_at.elapsed() > RESET_TIMEOUT {
                child.kill()?;
            }
            std::thread::sleep(POLL_INTERVAL / 4);
        }
        Ok((child.wait()?, output))
    };
    let (status, output) =
        run().map_err(|error| Error::internal(format!("cannot run the reset command: {error}")))?;
    if status.success() {
        return Ok(());
    }
    output.show(session, "the reset command");
    Err(Error::internal(format!("the reset command failed ({status})")))
}
