//! What the user asks to have run, captured and explored.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use brownout_capture::{CaptureSettings, DestinationRules};
use brownout_policy::address::HttpUrl;
use brownout_policy::findings::FindingsSettings;
use brownout_runner::Error;

/// The commands of one run. Each is a program and its arguments.
#[derive(Clone)]
pub struct Workload {
    pub command: Vec<OsString>,
    /// The service and its workers, which stay running.
    pub start: Option<Vec<OsString>>,
    pub ready: Option<HttpUrl>,
    /// Runs before the command each time, and is not captured.
    pub reset: Option<Vec<OsString>>,
}

/// The flags that `explore` and `run --capture` share.
#[derive(Clone, Default)]
pub struct CaptureOptions {
    pub command: Vec<OsString>,
    /// This and `reset` are shell commands.
    pub start: Option<String>,
    pub ready: Option<HttpUrl>,
    pub reset: Option<String>,
    pub allow: Vec<String>,
    pub skip: Vec<String>,
    pub ca_variables: Vec<String>,
}

pub struct ExploreOptions {
    pub capture: CaptureOptions,
    pub time: Duration,
    /// A case is run if it matches any of these, or if there are none.
    pub only: Vec<String>,
    /// How each case is judged, and what fails the exploration.
    pub findings: FindingsSettings,
    pub is_map_only: bool,
    /// Where the scenarios of findings are written. With `None`, no file is.
    pub folder: Option<PathBuf>,
}

impl CaptureOptions {
    pub fn workload(&self) -> Workload {
        let in_shell = |script: &String| ["sh", "-c", script].map(OsString::from).into();
        Workload {
            command: self.command.clone(),
            start: self.start.as_ref().map(in_shell),
            ready: self.ready.clone(),
            reset: self.reset.as_ref().map(in_shell),
        }
    }

    /// Looks up the hosts that the flags name.
    pub fn settings(&self) -> Result<CaptureSettings, Error> {
        let mut rules = DestinationRules::default();
        for host in &self.allow {
            rules.allow(host).map_err(|why| Error::refused(format!("--allow {host}: {why}")))?;
        }
        for destination in &self.skip {
            rules
                .skip(destination)
                .map_err(|why| Error::refused(format!("--skip {destination}: {why}")))?;
        }
        let is_name = |name: &&String| !name.is_empty() && !name.contains(['=', '\0']);
        if let Some(bad) = self.ca_variables.iter().find(|name| !is_name(name)) {
            return Err(Error::refused(format!(
                "--ca-env {bad}: give only the name of a variable"
            )));
        }
        Ok(CaptureSettings { rules, ca_variables: self.ca_variables.clone() })
    }

    /// The words after `--`, as a shell reads them.
    pub(crate) fn command_line(&self) -> String {
        let words: Vec<_> =
            self.command.iter().map(|word| quote(&word.to_string_lossy())).collect();
        words.join(" ")
    }

    /// The shell command that runs a scenario with these flags.
    pub(crate) fn run_command_line(&self, scenario: &str) -> String {
        let mut line = format!("brownout run {} --capture", quote(scenario));
        let ready = self.ready.as_ref().map(HttpUrl::to_string);
        let flags: [(&str, &[String]); 6] = [
            ("--start", self.start.as_slice()),
            ("--ready", ready.as_slice()),
            ("--reset", self.reset.as_slice()),
            ("--allow", &self.allow),
            ("--skip", &self.skip),
            ("--ca-env", &self.ca_variables),
        ];
        for (flag, values) in flags {
            for value in values {
                line += &format!(" {flag} {}", quote(value));
            }
        }
        format!("{line} -- {}", self.command_line())
    }
}

/// Only a NUL cannot be quoted, and no argument of a program has one.
fn quote(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_the_reproducing_command_back_as_it_was_given() {
        let start = "PORT=1 ./serve 'a b' \"$HOME\" & ./work";
        let options = CaptureOptions {
            command: ["pytest", "-k", "not slow; rm x"].map(Into::into).into(),
            start: Some(start.into()),
            skip: vec!["[::1]:80".into()],
            ..CaptureOptions::default()
        };
        let words = shlex::split(&options.run_command_line("my found/a.toml")).unwrap();
        let expected = [
            "brownout",
            "run",
            "my found/a.toml",
            "--capture",
            "--start",
            start,
            "--skip",
            "[::1]:80",
        ];
        assert_eq!(words, [&expected[..], &["--", "pytest", "-k", "not slow; rm x"]].concat());
    }
}
