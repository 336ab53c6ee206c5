//! Random ids, bearer tokens and passwords. Tokens and passwords are stored only as hashes.

use std::ops::RangeInclusive;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

use crate::error::{Error, Result};

const PASSWORD_CHARS: RangeInclusive<usize> = 10..=1024;
const BASE32_ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// Hashing a password takes 19 MiB and a core, so a flood of sign-ins gets only two at a time.
static PASSWORD_HASH_PERMITS: Semaphore = Semaphore::const_new(2);

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::unavailable(format!("the system gives no random bytes: {error}"))
    })?;
    Ok(bytes)
}

/// Each of the `N` characters carries five random bits.
fn random_base32<const N: usize>() -> Result<String> {
    let to_char = |byte: u8| char::from(BASE32_ALPHABET[usize::from(byte % 32)]);
    Ok(String::from_iter(random_bytes::<N>()?.map(to_char)))
}

pub(crate) fn new_id(prefix: &str) -> Result<String> {
    Ok(format!("{prefix}_{}", random_base32::<16>()?))
}

pub(crate) fn new_token(kind: &str) -> Result<String> {
    Ok(format!("brownout_{kind}_{}", random_base32::<40>()?))
}

/// A fast hash. It protects a random token, but must not be used for a password.
pub(crate) fn digest(text: &str) -> String {
    brownout_policy::sha256_hex(text)
}

pub(crate) async fn hash_password(password: String) -> Result<String> {
    if !PASSWORD_CHARS.contains(&password.chars().count()) {
        return Err(Error::invalid(format!(
            "a password has {} to {} characters",
            PASSWORD_CHARS.start(),
            PASSWORD_CHARS.end()
        )));
    }
    let hash = run_hasher(move || Argon2::default().hash_password(password.as_bytes())).await?;
    Ok(hash.map_err(Error::unavailable)?.to_string())
}

/// Takes equally long when there is no hash, so that timing does not reveal who exists.
pub(crate) async fn verify_password(password: String, hash: Option<String>) -> Result<bool> {
    run_hasher(move || match hash.and_then(|hash| PasswordHash::new(&hash).ok()) {
        Some(hash) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
        None => {
            std::hint::black_box(Argon2::default().hash_password(password.as_bytes()).is_ok());
            false
        }
    })
    .await
}

async fn run_hasher<T: Send + 'static>(hash: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let permit = PASSWORD_HASH_PERMITS.acquire().await.map_err(Error::unavailable)?;
    let task = tokio::task::spawn_blocking(move || {
        // The thread holds the permit, because it carries on even if the client disconnects.
        let _permit = permit;
        hash()
    });
    task.await.map_err(Error::unavailable)
}
