//! Why a scenario may not run.

use crate::budget::InsufficientTokens;
use crate::file::nearest;
use crate::policy_file::{Policy, ProxyPolicy};

/// Why a scenario may not run, with advice on what to change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

impl From<InsufficientTokens> for Refusal {
    fn from(shortfall: InsufficientTokens) -> Self {
        Self(shortfall.to_string())
    }
}

/// Returns from the calling function with a formatted [`Refusal`].
macro_rules! refuse {
    ($($message:tt)*) => { return Err(Refusal(format!($($message)*))) };
}

pub(super) use refuse;

pub(super) fn find_proxy<'a>(name: &str, policy: &'a Policy) -> Result<&'a ProxyPolicy, Refusal> {
    let Some(index) = policy.proxy_index(name) else {
        let names: Vec<&str> = policy.proxies.iter().map(|proxy| proxy.name.as_str()).collect();
        refuse!("the policy has no proxy `{name}`; {}", nearest(name, &names));
    };
    Ok(&policy.proxies[index])
}
