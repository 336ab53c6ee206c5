//! `brownout console`.

use brownout_platform::serving_url;
use serde_json::json;

use crate::exit::{Error, Exit};
use crate::output::Output;
use crate::state::{self, wait};

/// It opens the store itself. No route gives a link, so a token is never enough for one.
pub fn run(output: &Output) -> Result<Exit, Error> {
    if let Some(url) = state::variable("BROWNOUT_URL") {
        return Err(Error::refused(format!(
            "a link is for this machine's own agent; sign in with a password at {}/console/",
            url.trim_end_matches('/')
        )));
    }
    let (folder, settings) = (state::folder()?, state::settings(None)?);
    // With TLS no address is published, but then the settings have it.
    let secure =
        settings.tls.is_some().then(|| format!("https://localhost:{}", settings.listen.port()));
    let url = serving_url(&folder).or(secure).ok_or_else(|| {
        Error::refused("no console is being served; start `brownout agent --policy FILE` first")
    })?;
    let link = wait(state::open(Some(&folder), settings, &output.notes)?.sign_in_link(&url))?;
    output.done(&json!({ "url": link }), &link)
}
