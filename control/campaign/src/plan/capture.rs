//! A plan's `[capture]`, which has the flags of `brownout run --capture`.

use brownout_policy::address::HttpUrl;
use brownout_policy::file::{KeyError, List, Name, ValidatingNewtype};
use serde::Deserialize;

use super::command::ShellCommand;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Capture {
    /// It drives the service in every run, unless a case has a command of its own.
    pub command: String,
    pub ready: Option<HttpUrl>,
    pub allow: Vec<String>,
    pub skip: Vec<String>,
    pub ca_variables: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct RawCapture {
    /// Drives the service.
    command: ShellCommand,
    /// Answers when the service is up.
    ready: Option<String>,
    /// Hosts beyond this machine that may be faulted.
    #[serde(default)]
    allow: List<Name, 256>,
    /// Destinations that are never faulted.
    #[serde(default)]
    skip: List<Name, 256>,
    /// Further variables that name a CA file.
    #[serde(default)]
    ca_env: List<Name, 256>,
}

impl RawCapture {
    pub fn validate(self) -> Result<Capture, KeyError> {
        let ready = self.ready.as_deref().map(HttpUrl::parse).transpose();
        Ok(Capture {
            command: self.command.into_inner(),
            ready: ready.map_err(|why| KeyError::at("ready", why))?,
            allow: self.allow.into_inner(),
            skip: self.skip.into_inner(),
            ca_variables: self.ca_env.into_inner(),
        })
    }
}
