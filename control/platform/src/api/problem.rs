//! Turns errors into responses in the problem format of RFC 9457.

use axum::Json;
use axum::http::header::{ALLOW, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::request::MAX_BODY_BYTES;
use crate::error::Error;

pub(super) const PROBLEM_MEDIA_TYPE: &str = "application/problem+json";
const MAX_REJECTION_BYTES: usize = 4_096;

#[derive(Serialize, ToSchema)]
pub(super) struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
    /// The agents about which the caller has to decide first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    agents: Vec<String>,
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        Self {
            r#type: "about:blank",
            title: error.status.canonical_reason().unwrap_or_default(),
            status: error.status.as_u16(),
            detail: error.to_string(),
            agents: error.agents.clone(),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, [(CONTENT_TYPE, PROBLEM_MEDIA_TYPE)], Json(Problem::from(&self)))
            .into_response()
    }
}

/// Rewrites axum's own error responses, which are plain text or empty, as problems.
pub(super) async fn convert_rejection(response: Response) -> Response {
    let status = response.status();
    let content_type = response.headers().get(CONTENT_TYPE);
    if status.as_u16() < 400 || content_type == Some(&HeaderValue::from_static(PROBLEM_MEDIA_TYPE))
    {
        return response;
    }
    let allow_header = response.headers().get(ALLOW).cloned().map(|methods| [(ALLOW, methods)]);
    let body = axum::body::to_bytes(response.into_body(), MAX_REJECTION_BYTES).await;
    let body = body.unwrap_or_default();
    let (message, _, _) = encoding_rs::UTF_8.decode(&body);
    let detail = rejection_detail(status, &message);
    // This API keeps 422 for a reused idempotency key, and gives 400 for any body that it cannot read.
    let status =
        if status == StatusCode::UNPROCESSABLE_ENTITY { StatusCode::BAD_REQUEST } else { status };
    (allow_header, Error::new(status, detail)).into_response()
}

fn rejection_detail(status: StatusCode, message: &str) -> String {
    if status == StatusCode::PAYLOAD_TOO_LARGE {
        return format!("a request has at most {} MiB", MAX_BODY_BYTES >> 20);
    }
    if status == StatusCode::METHOD_NOT_ALLOWED {
        return "this route does not take this method".into();
    }
    if message.is_empty() {
        return "there is no such route; /v1/openapi.json lists them".into();
    }
    // Axum puts a preamble such as "Failed to deserialize the JSON body" before the useful cause.
    match message.split_once(": ") {
        Some((preamble, cause)) if preamble.starts_with("Failed to") => cause.into(),
        _ => message.into(),
    }
}
