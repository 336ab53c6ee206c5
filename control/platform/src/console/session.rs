//! The console's sign-in route, and the extractor for the routes that need a signed-in browser.

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::header::{ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;

use crate::auth::origin::check_host_and_origin;
use crate::auth::{self, browser};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::secret;
use crate::sessions::SESSION_LIFETIME;
use crate::state::AppState;

#[derive(Deserialize)]
#[serde(untagged, expecting = "give `account`, `name` and `password`, or a `link`")]
pub(super) enum Credentials {
    Password { account: String, name: String, password: String },
    Link { link: String },
}

/// A caller who is signed in to the console.
pub(super) struct ConsoleUser(pub Caller);

impl FromRequestParts<AppState> for ConsoleUser {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self> {
        let console_hosts = &state.settings.console_hosts;
        browser::authenticate_browser(&state.store, console_hosts, parts).await.map(Self)
    }
}

pub(super) async fn sign_in(
    State(state): State<AppState>,
    request: Parts,
    Json(credentials): Json<Credentials>,
) -> Result<impl IntoResponse> {
    let AppState { store, settings, sign_in_throttle, .. } = &state;
    let host = check_host_and_origin(&request, &settings.console_hosts)?;
    let cookie = secret::new_token("cookie")?;
    let csrf_token = secret::new_token("proof")?;
    let session_hash = browser::session_hash(&cookie, &csrf_token);
    match credentials {
        Credentials::Link { link } => {
            browser::sign_in_with_link(store, &link, &session_hash).await?
        }
        Credentials::Password { account, name, password } => {
            auth::sign_in(store, sign_in_throttle, &account, &name, password, &session_hash)
                .await?;
        }
    }
    let caller = auth::authenticate(store, &session_hash).await?;
    if let Err(refusal) = browser::ensure_console_access(store, &caller).await {
        auth::sign_out(store, &caller).await?;
        return Err(refusal);
    }

    let mut set_cookie = format!(
        "{}={cookie}; Path=/; Max-Age={}; HttpOnly; SameSite=Strict",
        browser::cookie_name(&host),
        SESSION_LIFETIME.as_secs()
    );
    // If a reverse proxy terminates TLS, only the origin shows that the browser uses it.
    let origin = request.headers.get(ORIGIN);
    let has_https_origin = origin.is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    if settings.tls.is_some() || has_https_origin {
        set_cookie.push_str("; Secure");
    }
    Ok(([(SET_COOKIE, set_cookie)], Json(json!({ "proof": csrf_token }))))
}
