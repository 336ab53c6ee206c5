//! What the user tells `init`, and what `init` reports back.

use std::path::PathBuf;

use brownout_policy::address::HttpUrl;
use serde::Serialize;

/// Each value that is given replaces a guess.
#[derive(Clone, Debug, Default)]
pub struct InitOptions {
    /// A file with what `brownout explore --map --json` printed.
    pub map: Option<PathBuf>,
    /// The request that makes the service call its dependencies.
    pub url: Option<HttpUrl>,
    pub method: Option<String>,
    pub start: Option<String>,
    pub first_port: u16,
}

#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct InitReport {
    pub dependencies: Vec<DraftedProxy>,
    /// The request that the load sends, such as "POST http://127.0.0.1:8080/orders".
    pub load: String,
    pub written: Vec<PathBuf>,
    /// Files that already existed, and were left unchanged.
    pub kept: Vec<PathBuf>,
    /// Things that the user should check.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct DraftedProxy {
    pub name: String,
    pub protocol: &'static str,
    pub upstream: String,
    pub listen: String,
    pub found_in: String,
}
