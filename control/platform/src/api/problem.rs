//! Errors as RFC 9457 problems.

use axum::Json;
use axum::http::header::{ALLOW, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::Error;

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Serialize, ToSchema)]
pub(super) struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        Self {
            r#type: "about:blank",
            title: error.status.canonical_reason().unwrap_or_default(),
            status: error.status.as_u16(),
            detail: error.to_string(),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, [(CONTENT_TYPE, MEDIA_TYPE)], Json(Problem::from(&self)))
            .into_response()
    }
}

/// The framework's own refusals are plain text, or empty.
pub(super) async fn as_problem(response: Response) -> Response {
    let status = response.status();
    if status.as_u16() < 400
        || response.headers().get(CONTENT_TYPE) == Some(&HeaderValue::from_static(MEDIA_TYPE))
    {
        return response;
    }
    let allow = response.headers().get(ALLOW).cloned().map(|methods| [(ALLOW, methods)]);
    let text = axum::body::to_bytes(response.into_body(), 4_096).await.unwrap_or_default();
    let detail = match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            format!("a request has at most {} MiB", super::MAX_BODY_BYTES >> 20)
        }
        StatusCode::METHOD_NOT_ALLOWED => "this route does not take this method".into(),
        _ if text.is_empty() => "there is no such route; /v1/openapi.json lists them".into(),
        _ =>
        // Its own words come before the first colon.
        {
            match String::from_utf8_lossy(&text) {
                text if text.starts_with("Failed to") => {
                    text.split_once(": ").map_or(&*text, |(_, cause)| cause).into()
                }
                text => text.into_owned(),
            }
        }
    };
    let status =
        if status == StatusCode::UNPROCESSABLE_ENTITY { StatusCode::BAD_REQUEST } else { status };
    (allow, Error::new(status, detail)).into_response()
}
