//! Random ids, bearer secrets and passwords. Only hashes of the last two are stored.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

use crate::error::{Error, Result};

const PASSWORD_CHARS: std::ops::RangeInclusive<usize> = 10..=1024;

/// Each hash takes 19 MiB and a core, which a flood of sign-ins must not multiply.
static HASHERS: Semaphore = Semaphore::const_new(2);

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::broken(format!("the system gives no random bytes: {error}")))?;
    Ok(bytes)
}

/// Five bits for each character.
fn word<const N: usize>(prefix: &str) -> Result<String> {
    let letter = |byte: u8| char::from(b"0123456789abcdefghjkmnpqrstvwxyz"[usize::from(byte % 32)]);
    Ok(format!("{prefix}_{}", String::from_iter(random::<N>()?.map(letter))))
}

pub(crate) fn id(prefix: &str) -> Result<String> {
    word::<16>(prefix)
}

pub(crate) fn bearer(kind: &str) -> Result<String> {
    word::<40>(&format!("brownout_{kind}"))
}

/// Enough for what is random, and too fast for a password.
pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> String {
    brownout_policy::sha256_hex(bytes)
}

pub(crate) async fn hash_password(password: String) -> Result<String> {
    if !PASSWORD_CHARS.contains(&password.chars().count()) {
        return Err(Error::invalid(format!(
            "a password has {} to {} characters",
            PASSWORD_CHARS.start(),
            PASSWORD_CHARS.end()
        )));
    }
    let hash =
        move || Argon2::default().hash_password(password.as_bytes()).map(|hash| hash.to_string());
    slowly(hash).await?.map_err(Error::broken)
}

/// Takes as long for a person who does not exist.
pub(crate) async fn verify_password(password: String, hash: Option<String>) -> Result<bool> {
    slowly(move || match hash.and_then(|hash| PasswordHash::new(&hash).ok()) {
        Some(hash) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
        None => {
            std::hint::black_box(Argon2::default().hash_password(password.as_bytes()).is_ok());
            false
        }
    })
    .await
}

async fn slowly<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    // The permit goes with the work, which carries on if the caller hangs up.
    let permit = HASHERS.acquire().await.map_err(Error::broken)?;
    tokio::task::spawn_blocking(move || (work(), permit).0).await.map_err(Error::broken)
}
