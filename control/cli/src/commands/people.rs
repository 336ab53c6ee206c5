//! `brownout people`.

use std::io::IsTerminal;

use serde_json::json;

use crate::client::{Client, read_password};
use crate::exit::{Error, Exit};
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
        output.done(
            &client.patch("/people/{}", &[name], &change).wait()?,
            format_args!("changed {name}"),
        )
    };
    match command {
        Command::List => output.page(
            &client.get("/people", &[]).wait()?,
            [("person", "/name"), ("role", "/role")],
            "no people",
        ),
        Command::Add { name, role } => {
            let new = json!({ "name": name, "role": role.to_lowercase(), "password": new_password(name)? });
            output.done(&client.post("/people", &[], &new).wait()?, format_args!("added {name}"))
        }
        Command::Role { name, role } => change(name, json!({ "role": role.to_lowercase() })),
        Command::Password { name } => change(name, json!({ "password": new_password(name)? })),
        Command::Remove { name, agents } => {
            let choice = [("agents", agents.as_deref().map(str::to_lowercase))];
            let call = client.delete("/people/{}", &[name]).with(|request| request.query(&choice));
            output.done(
                &call.wait()?,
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
