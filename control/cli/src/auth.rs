//! The flags that say on whose behalf a command calls the platform, and reading a password.

use std::io::{self, BufRead, IsTerminal};

use brownout_platform::LOCAL_ACCOUNT;
use brownout_runner::connect::{AuthMethod, connect, with_login};
use brownout_runner::{Client, Error};

use crate::exit::Exit;
use crate::output::Output;

#[derive(clap::Args)]
#[command(next_help_heading = "Who asks")]
pub struct AuthArgs {
    /// Sign in as a person for this one command. The password is asked for, or read from stdin
    #[arg(long = "as", global = true, value_name = "[ACCOUNT/]NAME")]
    person: Option<String>,
    /// Act on this account in the state folder as its operator, whatever BROWNOUT_URL says
    #[arg(long, global = true, value_name = "ACCOUNT", conflicts_with = "person")]
    operator: Option<String>,
}

impl AuthArgs {
    pub fn method(&self) -> AuthMethod<'_> {
        match (&self.operator, &self.person) {
            (Some(account), _) => AuthMethod::Operator(account),
            (None, Some(_)) => AuthMethod::Password,
            (None, None) => AuthMethod::Token,
        }
    }

    /// Connects to the platform, and signs in for the length of `work` if `--as` was given.
    pub fn with_client<T>(
        &self,
        output: &Output,
        work: impl FnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let client = connect(self.method(), output)?;
        let Some(person) = &self.person else { return work(&client) };
        let (account, name) = person.split_once('/').unwrap_or((LOCAL_ACCOUNT, person));
        let password = read_password(&format!("Password of {account}/{name}: "))?;
        with_login(&client, account, name, &password, work)
    }
}

/// A group of subcommands that call the platform's API.
#[derive(clap::Args)]
pub struct ApiCommand<C: clap::Subcommand> {
    #[command(subcommand)]
    pub command: C,
    #[command(flatten)]
    pub auth: AuthArgs,
}

impl<C: clap::Subcommand> ApiCommand<C> {
    pub fn run(
        &self,
        output: &Output,
        handler: fn(&C, &Client, &Output) -> Result<Exit, Error>,
    ) -> Result<Exit, Error> {
        self.auth.with_client(output, |client| handler(&self.command, client, output))
    }
}

/// Prompts on a terminal. Otherwise the password is the next line of stdin.
pub fn read_password(prompt: &str) -> Result<String, Error> {
    let line = if io::stdin().is_terminal() {
        rpassword::prompt_password(prompt)
    } else {
        read_stdin_line()
    };
    let line =
        line.map_err(|error| Error::refused(format!("cannot read the password: {error}")))?;
    let password = line.trim_end_matches(['\r', '\n']);
    if password.is_empty() {
        return Err(Error::refused(
            "no password was given; without a terminal it is a line on stdin",
        ));
    }
    Ok(password.into())
}

fn read_stdin_line() -> io::Result<String> {
    let mut bytes = Vec::new();
    io::stdin().lock().read_until(b'\n', &mut bytes)?;
    let (line, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // Replacing malformed bytes would make different passwords equal.
    if is_malformed {
        return Err(io::Error::other("stream did not contain valid UTF-8"));
    }
    Ok(line.into())
}
