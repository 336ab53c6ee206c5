//! Authentication: finds the caller behind a token or a session, and signs people in and out.

pub(crate) mod browser;
pub(crate) mod origin;
pub(crate) mod throttle;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use brownout_model::Timestamp;
use throttle::SignInThrottle;
use tokio::sync::Semaphore;

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::store::Store;
use crate::validate::normalize_name;
use crate::{people, secret, sessions, tokens};

/// Limits concurrent sign-ins, so that many attempts at once cannot all pass the throttle before the
/// first of them has failed.
static SIGN_IN_PERMITS: Semaphore = Semaphore::const_new(2);

/// Finds the caller by the hash of a token or a session.
pub(crate) async fn authenticate(store: &Store, credential_hash: &str) -> Result<Caller> {
    let mut reader = store.reader();
    if let Some(caller) = tokens::find_caller(&mut reader, credential_hash).await? {
        return Ok(caller);
    }
    let caller = sessions::find_caller(&mut reader, credential_hash, store.now()).await?;
    caller.ok_or_else(|| {
        Error::unauthorized("the token is not known here, or was revoked, or has expired")
    })
}

pub(crate) async fn authenticate_bearer(store: &Store, headers: &HeaderMap) -> Result<Caller> {
    authenticate(store, &secret::digest(bearer_token(headers)?)).await
}

pub(crate) fn bearer_token(headers: &HeaderMap) -> Result<&str> {
    let authorization = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    match authorization.unwrap_or_default().trim().split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(Error::unauthorized("this needs a token, as in `Authorization: Bearer TOKEN`")),
    }
}

/// Opens a session under `session_hash`, and returns the time at which it expires.
pub(crate) async fn sign_in(
    store: &Store,
    throttle: &SignInThrottle,
    account: &str,
    person: &str,
    password: String,
    session_hash: &str,
) -> Result<Timestamp> {
    let (account, person) = (normalize_name(account)?, normalize_name(person)?);
    let wrong_password = || {
        Error::unauthorized(format!(
            "the name or the password is wrong for the account `{account}`"
        ))
    };
    let _permit = SIGN_IN_PERMITS.acquire().await.map_err(Error::unavailable)?;
    throttle.ensure_not_locked(&account, &person, store.now())?;
    let hash = people::password_hash(&mut store.reader(), &account, &person).await?;
    if !secret::verify_password(password, hash.clone()).await? {
        throttle.record_failure(&account, &person, hash.is_some(), store.now());
        return Err(wrong_password());
    }
    throttle.record_success(&account, &person);

    let mut tx = store.begin().await?;
    // The password may have been changed while it was being verified.
    if people::password_hash(&mut tx, &account, &person).await? != hash {
        return Err(wrong_password());
    }
    let expires_at = sessions::insert(&mut tx, session_hash, &account, &person).await?;
    tx.commit().await?;
    Ok(expires_at)
}

pub(crate) async fn sign_out(store: &Store, caller: &Caller) -> Result<()> {
    let Some(session_hash) = &caller.credential_hash else { return Ok(()) };
    let mut tx = store.begin().await?;
    sessions::delete(&mut tx, session_hash).await?;
    tx.commit().await
}
