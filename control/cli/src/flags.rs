//! Flags and value parsers that several commands share.

use std::convert::Infallible;
use std::time::Duration;

use brownout_policy::file::Problem;
use brownout_runner::Error;
use serde_json::{Map, Value};

/// For the commands that have no policy file in which to choose the driver.
#[derive(clap::Args)]
pub struct DriverArg {
    /// How to do I/O; `auto` falls back to epoll where io_uring is denied
    #[arg(long, default_value = "auto", value_parser = ["auto", "io_uring", "epoll"], ignore_case = true)]
    pub driver: String,
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "write a duration with its unit, as in 500ms, 30s or 1h".into())
}

pub fn saturating_millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// Normalises a value that must be one of the API's fixed words. The platform checks it.
pub fn normalize_keyword(text: &str) -> Result<String, Infallible> {
    Ok(text.trim().to_lowercase())
}

/// Makes a JSON object from flags of the form 'Name: value'.
pub fn parse_headers(flags: &[String]) -> Result<Value, Error> {
    let mut headers = Map::new();
    for flag in flags {
        let Some((name, value)) = flag.split_once(':') else {
            return Err(Error::refused("--header: write it as 'Name: value'"));
        };
        if headers.insert(name.to_owned(), value.into()).is_some() {
            return Err(Error::refused(format!("--header: {name:?} is given twice")));
        }
    }
    Ok(headers.into())
}

/// Restates a problem in a scenario or policy that was built from flags, so that it names the flag
/// instead of the key.
pub fn flag_error(problem: Problem) -> Error {
    let path = problem.key.replace(".match.", ".").replace(".stage.", ".");
    let key = path.split('.').nth(1).unwrap_or_default();
    let flag = match key {
        "" => return Error::refused(problem),
        "url" | "proxy" | "kind" => key.to_uppercase(),
        "replay" => "--url".into(),
        "headers" => "--header".into(),
        "tls" => "the TLS flags".into(),
        _ => format!("--{}", key.replace('_', "-")),
    };
    Error::refused(format!("{flag}: {}", problem.message))
}
