//! A policy's `[platform]`: the runs service that the agent connects to.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::address::HttpUrl;
use crate::file::{FilePath, KeyError, List, OptionalWrapper};

const MAX_REPLICAS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Platform {
    /// The platform's replicas, which are dialled in turn. There is at least one.
    pub urls: Vec<HttpUrl>,
    pub token_file: PathBuf,
    /// `None` stands for the system's roots.
    pub ca: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct RawPlatform {
    /// The platform, or each of its replicas
    url: List<HttpUrl, MAX_REPLICAS>,
    /// Holds what `brownout agents enrol` printed
    token_file: FilePath,
    /// Trust this CA instead of the system's roots
    ca: Option<FilePath>,
    /// Allows http:// beyond loopback
    #[serde(default)]
    allow_plain_http: bool,
}

impl RawPlatform {
    pub fn validate(self) -> Result<Platform, KeyError> {
        let urls = self.url.0;
        if urls.is_empty() {
            return Err(KeyError::at("url", "this needs at least one URL"));
        }
        if !self.allow_plain_http && urls.iter().any(HttpUrl::is_exposed) {
            let message = "beyond loopback the link needs https://, or allow_plain_http = true";
            return Err(KeyError::at("url", message));
        }
        Ok(Platform { urls, token_file: self.token_file.0, ca: self.ca.inner() })
    }
}
