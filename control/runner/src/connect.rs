//! Decides which platform a command calls, and signs a person in to it.

use std::path::Path;

use brownout_platform::{InProcessCaller, LOCAL_ACCOUNT, Platform, serving_url};
use brownout_policy::address::HttpUrl;
use serde_json::{Value, json};

use crate::client::Client;
use crate::error::Error;
use crate::files;
use crate::reporter::Reporter;
use crate::runtime::{block_on, runtime};
use crate::state::{self, env_var};

/// How a command authenticates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AuthMethod<'a> {
    /// With `BROWNOUT_TOKEN`, or else as the owner of the state folder.
    Token,
    /// With a password, which the caller goes on to give to [`with_login`].
    Password,
    /// As the operator of this account in the state folder, whatever the environment says.
    Operator(&'a str),
}

/// Connects to the platform at `BROWNOUT_URL`, or else to one that is serving the state folder.
/// With neither, it opens the state folder in this process.
pub fn connect(auth: AuthMethod<'_>, reporter: &dyn Reporter) -> Result<Client, Error> {
    if let AuthMethod::Operator(_) = auth {
        return open_state_folder(auth, None, reporter);
    }
    let token = env_var("BROWNOUT_TOKEN");
    if let Some(url) = env_var("BROWNOUT_URL") {
        return connect_to_url(&url, auth, token);
    }
    let folder = state::folder()?;
    if let Some(url) = serving_url(&folder)
        && let Ok(url) = HttpUrl::parse(&url)
        && let Some(token) = token.clone().or_else(|| files::read_token(&folder.join("token")).ok())
    {
        return Client::remote(&url, None, Some(token));
    }
    open_state_folder(auth, token, reporter)
}

/// Signs in, does the work and signs out. No session is kept, so nothing else on this machine can
/// act as the person later.
pub fn with_login<T>(
    client: &Client,
    account: &str,
    name: &str,
    password: &str,
    work: impl FnOnce(&Client) -> Result<T, Error>,
) -> Result<T, Error> {
    let credentials = json!({ "account": account, "name": name, "password": password });
    let session: Value = client.post("/sessions", &[], &credentials).fetch_blocking()?;
    let client = client.with_token(session["token"].as_str().unwrap_or_default().into());
    let outcome = work(&client);
    // If signing out fails, the session expires by itself.
    let _ = client.delete("/sessions/current", &[]).fetch_blocking::<Value>();
    outcome
}

fn connect_to_url(url: &str, auth: AuthMethod<'_>, token: Option<String>) -> Result<Client, Error> {
    let url =
        HttpUrl::parse(url).map_err(|reason| Error::refused(format!("BROWNOUT_URL: {reason}")))?;
    if url.is_exposed() && env_var("BROWNOUT_ALLOW_PLAIN_HTTP").as_deref() != Some("1") {
        return Err(Error::refused(
            "BROWNOUT_URL: beyond loopback it needs https://, or BROWNOUT_ALLOW_PLAIN_HTTP=1",
        ));
    }
    if token.is_none() && auth != AuthMethod::Password {
        return Err(Error::refused(
            "BROWNOUT_URL is set, so set BROWNOUT_TOKEN too, or sign in with --as",
        ));
    }
    Client::remote(&url, env_var("BROWNOUT_CA").as_deref().map(Path::new), token)
}

fn open_state_folder(
    auth: AuthMethod<'_>,
    token: Option<String>,
    reporter: &dyn Reporter,
) -> Result<Client, Error> {
    let folder = state::folder()?;
    let platform =
        state::open_platform(Some(&folder), state::settings(None)?, reporter.log_queue())?;
    match auth {
        AuthMethod::Token if token.is_none() => use_local_account(&platform, reporter)?,
        AuthMethod::Token | AuthMethod::Password => {}
        AuthMethod::Operator(LOCAL_ACCOUNT) => block_on(platform.ensure_local_account())?,
        // Reading the plan refuses an account that does not exist.
        AuthMethod::Operator(account) => _ = block_on(platform.plan(account))?,
    }
    let local_caller = match auth {
        AuthMethod::Operator(account) => InProcessCaller::Operator(account.into()),
        AuthMethod::Token | AuthMethod::Password => InProcessCaller::User,
    };
    let _runtime_context = runtime().enter();
    platform.start_maintenance(false);
    Client::embedded(&platform, local_caller, token)
}

/// In a state folder that a team shares, the user must not mistake the local account for the team's.
/// They could otherwise read "no fault is live" about the wrong account.
fn use_local_account(platform: &Platform, reporter: &dyn Reporter) -> Result<(), Error> {
    let accounts = block_on(platform.accounts())?;
    if accounts.iter().all(|(name, _)| name == LOCAL_ACCOUNT) {
        return Ok(block_on(platform.ensure_local_account())?);
    }
    if !accounts.iter().any(|(name, _)| name == LOCAL_ACCOUNT) {
        return Err(Error::refused(
            "this state folder is a team's; set BROWNOUT_TOKEN, or give --as or --operator",
        ));
    }
    let note =
        "note: this is the account `local`; BROWNOUT_TOKEN, --as or --operator chooses another";
    reporter.write_log(note.into());
    Ok(())
}
