//! The flags that `explore` and `run --capture` share.

use std::ffi::OsString;

use brownout_explore::CaptureOptions;
use brownout_policy::address::HttpUrl;
use clap::builder::NonEmptyStringValueParser as NotEmpty;

#[derive(clap::Args)]
#[group(id = "capture_flags")]
pub struct CaptureArgs {
    /// The service and its workers: a shell command that stays running
    #[arg(long, value_name = "CMD", value_parser = NotEmpty::new())]
    start: Option<String>,
    /// Answers when the service is up [default: its first listening port]
    #[arg(long, value_name = "URL", requires = "start", value_parser = HttpUrl::parse)]
    ready: Option<HttpUrl>,
    /// A shell command that restores the data before each run. It is not captured
    #[arg(long, value_name = "CMD", value_parser = NotEmpty::new())]
    reset: Option<String>,
    /// Also fault this host, which is not on this machine. May be repeated
    #[arg(long, value_name = "HOST")]
    allow: Vec<String>,
    /// Never fault this destination. May be repeated
    #[arg(long, value_name = "HOST:PORT")]
    skip: Vec<String>,
    /// One more variable that names a CA file. May be repeated
    #[arg(long, value_name = "NAME")]
    ca_env: Vec<String>,
}

impl CaptureArgs {
    pub fn options(&self, command: &[OsString]) -> CaptureOptions {
        CaptureOptions {
            command: command.into(),
            start: self.start.clone(),
            ready: self.ready.clone(),
            reset: self.reset.clone(),
            allow: self.allow.clone(),
            skip: self.skip.clone(),
            ca_variables: self.ca_env.clone(),
        }
    }
}
