//! A browser's session. It is known by two secrets together: a cookie that scripts cannot read, and
//! a proof that only the console's own origin holds. So another site cannot use the cookie, and
//! neither can a server on another port of this host, to which the browser also sends it.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, Request};
use axum::http::header::{AUTHORIZATION, COOKIE, ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;

use super::origin;
use crate::access::{Caller, Rank, Role, SESSION_LIFE};
use crate::api::State;
use crate::error::{Error, Result};
use crate::{LOCAL_ACCOUNT, Platform, secret};

const PROOF: &str = "x-csrf-token";
const LINK_LIFE: Duration = Duration::from_secs(15 * 60);

#[derive(Deserialize)]
#[serde(untagged, expecting = "give `account`, `name` and `password`, or a `link`")]
pub(super) enum Credentials {
    Password { account: String, name: String, password: String },
    Link { link: String },
}

/// Someone who is signed in to the console.
pub(super) struct Visitor(pub Caller);

impl FromRequestParts<Platform> for Visitor {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, platform: &Platform) -> Result<Self> {
        platform.recognise_browser(parts).await.map(Self)
    }
}

pub(crate) fn is_from_browser(request: &Request) -> bool {
    request.headers().contains_key(PROOF) && !request.headers().contains_key(AUTHORIZATION)
}

/// Two platforms on one host would otherwise overwrite each other's.
fn cookie_name(host: &Authority) -> String {
    format!("brownout_{}", host.port_u16().unwrap_or(0))
}

/// The prefixes keep any of these from serving as a bearer token, or as one another.
fn session_hash(cookie: &str, proof: &str) -> String {
    format!("browser:{}", secret::digest(format!("{cookie} {proof}")))
}

fn link_hash(link: &str) -> String {
    format!("link:{}", secret::digest(link))
}

pub(super) async fn sign_in(
    platform: State,
    parts: Parts,
    Json(given): Json<Credentials>,
) -> Result<impl IntoResponse> {
    let host = origin::check(&parts, &platform.0.0.settings.console_hosts)?;
    let (cookie, proof) = (secret::bearer("cookie")?, secret::bearer("proof")?);
    let hash = session_hash(&cookie, &proof);
    match given {
        Credentials::Link { link } => platform.follow_link(&link, &hash).await?,
        Credentials::Password { account, name, password } => {
            platform.sign_in(&account, &name, password, &hash).await?;
        }
    }
    if let Err(refusal) = platform.admit(&platform.recognise(hash.clone()).await?).await {
        return platform.sign_out(Some(&hash)).await.and(Err(refusal));
    }
    let is_secure = platform.0.0.settings.tls.is_some()
        || parts.headers.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = format!(
        "{}={cookie}; Path=/; Max-Age={}; HttpOnly; SameSite=Strict{}",
        cookie_name(&host),
        SESSION_LIFE.as_secs(),
        if is_secure { "; Secure" } else { "" }
    );
    Ok(([(SET_COOKIE, cookie)], Json(json!({ "proof": proof }))))
}

impl Platform {
    /// A link to the console at `url`, which signs in to the local account once.
    pub async fn sign_in_link(&self, url: &str) -> Result<String> {
        let (link, mut tx) = (secret::bearer("link")?, self.begin().await?);
        let added = execute!(
            tx,
            "INSERT INTO link_sessions (hash, account, expires_at) SELECT $1, name, $2 FROM accounts WHERE name = $3",
            link_hash(&link),
            (tx.now + LINK_LIFE).ms(),
            LOCAL_ACCOUNT
        );
        if added == 0 {
            return Err(Error::conflict(format!(
                "a link is for an agent's embedded platform; sign in with a password at {url}/console/"
            )));
        }
        tx.commit().await.map(|()| format!("{url}/console/#/link/{link}"))
    }

    async fn follow_link(&self, link: &str, session_hash: &str) -> Result<()> {
        let spent = || {
            Error::unauthorized(
                "this link has been used, or has expired; `brownout console` prints another",
            )
        };
        // A guess must not take a turn at writing.
        self.recognise(link_hash(link))
            .await
            .map_err(|error| if error.is_refusal() { spent() } else { error })?;
        let mut tx = self.begin().await?;
        let opened = execute!(
            tx,
            "UPDATE link_sessions SET hash = $2, expires_at = $3 WHERE hash = $1",
            link_hash(link),
            session_hash,
            (tx.now + SESSION_LIFE).ms()
        );
        tx.commit().await?;
        if opened == 1 { Ok(()) } else { Err(spent()) }
    }

    pub(crate) async fn recognise_browser(&self, request: &Parts) -> Result<Caller> {
        let name = cookie_name(&origin::check(request, &self.0.settings.console_hosts)?);
        // Other programs' cookies come along, and need not be ASCII.
        let lines = request.headers.get_all(COOKIE).iter();
        let mut cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        let cookie = cookies.find_map(|pair| {
            str::from_utf8(pair).ok()?.trim().strip_prefix(&name)?.strip_prefix('=')
        });
        let proof = request.headers.get(PROOF).and_then(|proof| proof.to_str().ok());
        let signed_out = || Error::unauthorized("the session has ended; sign in again");
        let (cookie, proof) = cookie.zip(proof).ok_or_else(signed_out)?;
        let caller = self.recognise(session_hash(cookie, proof)).await;
        let caller =
            caller.map_err(|error| if error.is_refusal() { signed_out() } else { error })?;
        self.admit(&caller).await.map(|()| caller)
    }

    pub(super) async fn is_open_to_members(&self, account: &str) -> Result<bool> {
        let is_open = values!("SELECT console_for_members FROM accounts WHERE name = $1", account);
        Ok(is_open.fetch_optional(self.reader()).await?.unwrap_or(false))
    }

    async fn admit(&self, caller: &Caller) -> Result<()> {
        if caller.rank == Rank::Person(Role::Member)
            && !self.is_open_to_members(&caller.account).await?
        {
            return Err(Error::forbidden(
                "the console is for owners and admins, until an owner opens it to members",
            ));
        }
        Ok(())
    }
}
