//! Toxiproxy's rules for bodies and errors.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use brownout_model::Status;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Debug, Serialize)]
pub struct Problem {
    pub error: String,
    pub status: u16,
}

pub type Result<T, E = Problem> = std::result::Result<T, E>;

impl Problem {
    pub fn new(status: u16, error: impl ToString) -> Self {
        Self { error: error.to_string(), status }
    }

    pub fn bad_body(detail: impl std::fmt::Display) -> Self {
        Self::new(400, format!("bad request body: {detail}"))
    }

    pub fn code(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl From<crate::exit::Error> for Problem {
    fn from(error: crate::exit::Error) -> Self {
        Self::new(if error.status == Status::Refused { 400 } else { 500 }, error.message)
    }
}

/// JSON, labelled as plain text.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.code(), serde_json::to_string(&self).unwrap_or_default() + "\n").into_response()
    }
}

/// Whatever its content type says.
pub fn json(body: &[u8]) -> Result<Value> {
    serde_json::from_str(&encoding_rs::UTF_8.decode(body).0).map_err(Problem::bad_body)
}

/// Keys match in any letter case, and `null` means absent.
pub fn fields<T: DeserializeOwned>(json: Value) -> Result<T> {
    let Value::Object(entries) = json else {
        return Err(Problem::bad_body("an object is expected"));
    };
    let given = entries
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.to_lowercase(), value));
    serde_json::from_value(given.collect()).map_err(Problem::bad_body)
}
