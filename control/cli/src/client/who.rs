//! Which platform a command calls, and as whom.

use std::io::IsTerminal;
use std::path::Path;

use brownout_platform::{LOCAL_ACCOUNT, Standing, serving_url};
use brownout_policy::address::HttpUrl;
use serde_json::{Value, json};

use super::Client;
use crate::exit::Error;
use crate::files;
use crate::output::Output;
use crate::state::{self, runtime, variable, wait};

#[derive(clap::Args)]
#[command(next_help_heading = "Who asks")]
pub struct Who {
    /// Sign in as a person for this one command. The password is asked for, or read from stdin
    #[arg(long = "as", global = true, value_name = "[ACCOUNT/]NAME")]
    person: Option<String>,
    /// Act on this account in the state folder as its operator, whatever BROWNOUT_URL says
    #[arg(long, global = true, value_name = "ACCOUNT", conflicts_with = "person")]
    operator: Option<String>,
}

impl Who {
    pub fn is_person(&self) -> bool {
        self.person.is_some()
    }

    /// No session is kept, so nothing else on this machine can act as the person later.
    pub fn act<T>(
        &self,
        output: &Output,
        work: impl FnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut client = self.find_platform(output)?;
        let Some(person) = &self.person else { return work(&client) };
        let (account, name) = person.split_once('/').unwrap_or((LOCAL_ACCOUNT, person));
        let password = read_password(&format!("Password of {account}/{name}: "))?;
        let session: Value = client
            .post(
                "/sessions",
                &[],
                &json!({ "account": account, "name": name, "password": password }),
            )
            .wait()?;
        client.token = session["token"].as_str().map(Into::into);
        let outcome = work(&client);
        // One that is left behind expires.
        let _ = client.delete("/sessions/current", &[]).wait::<Value>();
        outcome
    }

    fn find_platform(&self, output: &Output) -> Result<Client, Error> {
        let token = variable("BROWNOUT_TOKEN").filter(|_| self.operator.is_none());
        if let Some(url) = variable("BROWNOUT_URL").filter(|_| self.operator.is_none()) {
            let url = HttpUrl::parse(&url)
                .map_err(|why| Error::refused(format!("BROWNOUT_URL: {why}")))?;
            if url.is_exposed() && variable("BROWNOUT_ALLOW_PLAIN_HTTP").as_deref() != Some("1") {
                return Err(Error::refused(
                    "BROWNOUT_URL: beyond loopback it needs https://, or BROWNOUT_ALLOW_PLAIN_HTTP=1",
                ));
            }
            if token.is_none() && self.person.is_none() {
                return Err(Error::refused(
                    "BROWNOUT_URL is set, so set BROWNOUT_TOKEN too, or sign in with --as",
                ));
            }
            return Client::remote(&url, variable("BROWNOUT_CA").as_deref().map(Path::new), token);
        }
        let folder = state::folder()?;
        let serving = serving_url(&folder)
            .filter(|_| self.operator.is_none())
            .and_then(|url| HttpUrl::parse(&url).ok());
        if let Some((url, token)) =
            serving.zip(token.clone().or_else(|| files::token(&folder.join("token")).ok()))
        {
            return Client::remote(&url, None, Some(token));
        }
        let platform = state::open(Some(&folder), state::settings(None)?, &output.notes)?;
        match self.operator.as_deref().unwrap_or(LOCAL_ACCOUNT) {
            _ if token.is_some() || self.person.is_some() => {}
            LOCAL_ACCOUNT => {
                // On a team's machine, "no fault is live" would otherwise be said of the wrong account.
                let (local, others): (Vec<_>, Vec<_>) = wait(platform.accounts())?
                    .into_iter()
                    .partition(|(name, _)| name == LOCAL_ACCOUNT);
                match (local.is_empty(), others.is_empty() || self.operator.is_some()) {
      (true, false) => return Err(Error::refused("this state folder is a team's; set BROWNOUT_TOKEN, or give --as or --operator")),
      (false, false) => output.note("note: this is the account `local`; BROWNOUT_TOKEN, --as or --operator chooses another"),
      _ => wait(platform.ensure_local_account())?,
   }
            }
            account => _ = wait(platform.plan(account))?,
        }
        let _inside = runtime().enter();
        platform.start_chores(false);
        Client::local(
            &platform,
            self.operator.clone().map_or(Standing::User, Standing::Operator),
            token,
        )
    }
}

pub fn read_password(prompt: &str) -> Result<String, Error> {
    let mut line = String::new();
    let read = if std::io::stdin().is_terminal() {
        rpassword::prompt_password(prompt).map(|password| line = password)
    } else {
        std::io::stdin().read_line(&mut line).map(drop)
    };
    read.map_err(|error| Error::refused(format!("cannot read the password: {error}")))?;
    match line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => {
            Err(Error::refused("no password was given; without a terminal it is a line on stdin"))
        }
        password => Ok(password.into()),
    }
}
