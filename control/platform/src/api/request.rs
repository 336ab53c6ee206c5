//! Parts of requests that several routes share.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use crate::error::{Error, Result};

/// Enough for a scenario of the largest size, with room for JSON's escapes.
pub(super) const MAX_BODY_BYTES: usize = 8 << 20;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct PageQuery {
    pub limit: Option<u64>,
    pub cursor: Option<i64>,
}

/// Parses a body that may be empty, whatever content type the client names.
pub(super) fn optional_json<T: DeserializeOwned + Default>(body: &[u8]) -> Result<T> {
    if body.trim_ascii().is_empty() {
        return Ok(T::default());
    }
    serde_json::from_slice(body).map_err(Error::invalid)
}
