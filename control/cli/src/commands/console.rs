//! `brownout console`: prints a one-time link that signs in to the console.

use brownout_platform::serving_url;
use brownout_runner::{Error, block_on, state};
use serde_json::json;

use crate::exit::Exit;
use crate::output::Output;

/// This opens the store directly. No API route issues a link, so a token is never enough to get one.
pub fn run(output: &Output) -> Result<Exit, Error> {
    if let Some(url) = state::env_var("BROWNOUT_URL") {
        return Err(Error::refused(format!(
            "a link is for this machine's own agent; sign in with a password at {}/console/",
            url.trim_end_matches('/')
        )));
    }
    let folder = state::folder()?;
    let settings = state::settings(None)?;
    // A platform that serves TLS publishes no address, so that comes from its settings.
    let tls_url =
        settings.tls.is_some().then(|| format!("https://localhost:{}", settings.listen.port()));
    let url = serving_url(&folder).or(tls_url).ok_or_else(|| {
        Error::refused("no console is being served; start `brownout agent --policy FILE` first")
    })?;
    let platform = state::open_platform(Some(&folder), settings, &output.log_queue)?;
    let link = block_on(platform.sign_in_link(&url))?;
    output.print_message(&json!({ "url": link }), &link)
}
