//! The crate's error: an HTTP status and a message that says why a request was not carried out.

use axum::http::StatusCode;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    pub(crate) status: StatusCode,
    detail: String,
    /// The agents about which the caller has to decide first.
    pub(crate) agents: Vec<String>,
}

impl Error {
    /// Whether the request was wrong, as opposed to the platform or its machine having failed.
    pub fn is_refusal(&self) -> bool {
        self.status.is_client_error()
    }

    pub(crate) fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string(), agents: Vec::new() }
    }

    pub(crate) fn with_agents(self, agents: Vec<String>) -> Self {
        Self { agents, ..self }
    }

    pub(crate) fn invalid(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(crate) fn unauthorized(detail: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, detail)
    }

    pub(crate) fn forbidden(detail: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, detail)
    }

    /// Also used for a resource of another account, so that its existence is not revealed.
    pub(crate) fn not_found(resource: &str, id: &str) -> Self {
        let id = id.escape_debug().to_string();
        Self::new(StatusCode::NOT_FOUND, format!("there is no {resource} `{id:.200}`"))
    }

    pub(crate) fn conflict(detail: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub(crate) fn too_many_requests(detail: impl ToString) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, detail)
    }

    pub(crate) fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }
}

/// Use `?` only on JSON that the platform wrote itself. A client's bad JSON is `Error::invalid`.
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::unavailable(format!("the store holds a record that cannot be read: {error}"))
    }
}

/// The message of the innermost error. The errors around it usually say only that a request failed.
pub fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
