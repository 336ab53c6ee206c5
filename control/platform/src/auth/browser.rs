//! Console sessions and one-time sign-in links.
//!
//! A browser proves its session with two secrets together: a cookie that scripts cannot read, and a
//! CSRF token that only the console's origin holds. Another site therefore cannot use the cookie.
//! Neither can a server on another port of this host, although the browser sends the cookie there too.

use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, COOKIE};
use axum::http::request::Parts;
use axum::http::uri::Authority;

use super::authenticate;
use super::origin::check_host_and_origin;
use crate::accounts::{self, LOCAL_ACCOUNT};
use crate::caller::{Caller, CallerKind, Role};
use crate::error::{Error, Result};
use crate::store::Store;
use crate::{secret, sessions};

const CSRF_HEADER: &str = "x-csrf-token";

pub(crate) fn is_browser_request(headers: &HeaderMap) -> bool {
    headers.contains_key(CSRF_HEADER) && !headers.contains_key(AUTHORIZATION)
}

/// Includes the port, so that two platforms on one host do not overwrite each other's cookie.
pub(crate) fn cookie_name(host: &Authority) -> String {
    format!("brownout_{}", host.port_u16().unwrap_or(0))
}

/// The prefix keeps a session's secrets from being accepted as a bearer token or as a sign-in link.
pub(crate) fn session_hash(cookie: &str, csrf_token: &str) -> String {
    format!("browser:{}", secret::digest(&format!("{cookie} {csrf_token}")))
}

fn link_hash(link_token: &str) -> String {
    format!("link:{}", secret::digest(link_token))
}

pub(crate) async fn authenticate_browser(
    store: &Store,
    console_hosts: &[String],
    request: &Parts,
) -> Result<Caller> {
    let signed_out = || Error::unauthorized("the session has ended; sign in again");
    let host = check_host_and_origin(request, console_hosts)?;
    let cookie = find_cookie(&request.headers, &cookie_name(&host)).ok_or_else(signed_out)?;
    let csrf_token = request.headers.get(CSRF_HEADER).and_then(|value| value.to_str().ok());
    let hash = session_hash(cookie, csrf_token.ok_or_else(signed_out)?);
    let caller = match authenticate(store, &hash).await {
        Err(error) if error.is_refusal() => return Err(signed_out()),
        result => result?,
    };
    ensure_console_access(store, &caller).await?;
    Ok(caller)
}

pub(crate) async fn ensure_console_access(store: &Store, caller: &Caller) -> Result<()> {
    if caller.kind == CallerKind::Person(Role::Member)
        && !accounts::is_console_open_to_members(&mut store.reader(), &caller.account).await?
    {
        return Err(Error::forbidden(
            "the console is for owners and admins, until an owner opens it to members",
        ));
    }
    Ok(())
}

/// A link to the console at `url`, which signs in to the local account once.
pub(crate) async fn create_sign_in_link(store: &Store, url: &str) -> Result<String> {
    let link_token = secret::new_token("link")?;
    let mut tx = store.begin().await?;
    if !accounts::exists(&mut tx, LOCAL_ACCOUNT).await? {
        return Err(Error::conflict(format!(
            "a link is for an agent's embedded platform; sign in with a password at {url}/console/"
        )));
    }
    sessions::insert_link(&mut tx, &link_hash(&link_token), LOCAL_ACCOUNT).await?;
    tx.commit().await?;
    Ok(format!("{url}/console/#/link/{link_token}"))
}

/// Uses up a sign-in link, and opens a session under `session_hash`.
pub(crate) async fn sign_in_with_link(
    store: &Store,
    link_token: &str,
    session_hash: &str,
) -> Result<()> {
    let link_hash = link_hash(link_token);
    // The link is looked up first, so that wrong guesses never take the store's write lock.
    if sessions::find_caller(&mut store.reader(), &link_hash, store.now()).await?.is_some() {
        let mut tx = store.begin().await?;
        if sessions::redeem_link(&mut tx, &link_hash, session_hash).await? {
            return tx.commit().await;
        }
    }
    Err(Error::unauthorized(
        "this link has been used, or has expired; `brownout console` prints another",
    ))
}

/// Splits bytes rather than text, because the cookies of other programs on this host need not be UTF-8.
fn find_cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    for header in headers.get_all(COOKIE) {
        for pair in header.as_bytes().split(|byte| *byte == b';') {
            if let Ok(pair) = str::from_utf8(pair)
                && let Some((key, value)) = pair.trim().split_once('=')
                && key == name
            {
                return Some(value);
            }
        }
    }
    None
}
