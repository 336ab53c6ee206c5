//! `brownout people`: manages the account's people.

use std::io::IsTerminal;

use brownout_runner::{Client, Error};
use serde_json::json;

use crate::auth::read_password;
use crate::exit::Exit;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the account's people
    List,
    /// Add a person. Their password is asked for, or is the next line on stdin
    Add {
        name: String,
        #[arg(long, default_value = "member", value_parser = ROLES, ignore_case = true)]
        role: String,
    },
    /// Give a person another role
    Role {
        name: String,
        #[arg(value_parser = ROLES, ignore_case = true)]
        role: String,
    },
    /// Give a person a new password
    Password { name: String },
    /// Remove a person, and revoke the API tokens that they made
    Remove {
        name: String,
        /// What becomes of the agents that they enrolled. Required if there are any
        #[arg(long, value_parser = ["keep", "remove"], ignore_case = true)]
        agents: Option<String>,
    },
}

const ROLES: [&str; 3] = ["owner", "admin", "member"];

pub fn run(command: &Command, client: &Client, output: &Output) -> Result<Exit, Error> {
    let change = |name: &str, change| {
        output.print_message(
            &client.patch("/people/{}", &[name], &change).fetch_blocking()?,
            format_args!("changed {name}"),
        )
    };
    match command {
        Command::List => output.print_page(
            &client.get("/people", &[]).fetch_blocking()?,
            [("person", "/name"), ("role", "/role")],
            "no people",
        ),
        Command::Add { name, role } => {
            let person = json!({
                "name": name,
                "role": role.to_lowercase(),
                "password": new_password(name)?,
            });
            output.print_message(
                &client.post("/people", &[], &person).fetch_blocking()?,
                format_args!("added {name}"),
            )
        }
        Command::Role { name, role } => change(name, json!({ "role": role.to_lowercase() })),
        Command::Password { name } => change(name, json!({ "password": new_password(name)? })),
        Command::Remove { name, agents } => {
            let query = json!({ "agents": agents.as_deref().map(str::to_lowercase) });
            let request = client.delete("/people/{}", &[name]).query(&query);
            output.print_message(
                &request.fetch_blocking()?,
                format_args!("removed {name}, and any API tokens that they made"),
            )
        }
    }
}

fn new_password(name: &str) -> Result<String, Error> {
    let password = read_password(&format!("New password for {name}: "))?;
    if std::io::stdin().is_terminal() && read_password("Again: ")? != password {
        return Err(Error::refused("the two passwords differ"));
    }
    Ok(password)
}
