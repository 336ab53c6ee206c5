//! Toxiproxy's conventions for request bodies and error responses.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const MAX_NAME_BYTES: usize = 256;

#[derive(Debug, Serialize)]
pub struct ApiError {
    #[serde(rename = "error")]
    pub message: String,
    pub status: u16,
}

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

impl ApiError {
    pub fn new(status: u16, message: impl ToString) -> Self {
        Self { message: message.to_string(), status }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(400, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(500, message)
    }

    pub fn bad_body(detail: impl Display) -> Self {
        Self::bad_request(format!("bad request body: {detail}"))
    }

    pub fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl From<brownout_runner::Error> for ApiError {
    fn from(error: brownout_runner::Error) -> Self {
        if error.is_refusal() {
            Self::bad_request(error.message)
        } else {
            Self::internal(error.message)
        }
    }
}

/// Toxiproxy sends its errors as JSON with the content type of plain text.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = serde_json::to_string(&self).unwrap_or_default() + "\n";
        (self.status_code(), body).into_response()
    }
}

/// A body is read as JSON whatever its content type says.
pub fn parse_body(body: &[u8]) -> Result<Value> {
    serde_json::from_str(&encoding_rs::UTF_8.decode(body).0).map_err(ApiError::bad_body)
}

/// Reads an object as Go does: keys match in any letter case, and `null` means absent.
pub fn parse_object<T: DeserializeOwned>(json: Value) -> Result<T> {
    let Value::Object(entries) = json else {
        return Err(ApiError::bad_body("an object is expected"));
    };
    let mut fields = Map::new();
    for (key, value) in entries {
        if !value.is_null() {
            fields.insert(key.to_lowercase(), value);
        }
    }
    serde_json::from_value(fields.into()).map_err(ApiError::bad_body)
}

/// Checks the name of a proxy or a toxic.
pub fn check_name(name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES {
        return Err(ApiError::bad_body(format!("a name has at most {MAX_NAME_BYTES} bytes")));
    }
    Ok(())
}
