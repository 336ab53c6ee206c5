//! Drafting a policy, scenarios and a campaign from what a project says of its dependencies.

mod cases;
mod compose;
mod dependency;
mod draft;
mod front;
mod survey;

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use brownout_policy::address::HttpUrl;
use serde::Serialize;

use crate::error::{Error, Result};

const FOLDER: &str = "brownout";

/// What the user says, in place of a guess.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// The request that makes the service call its dependencies.
    pub url: Option<HttpUrl>,
    pub method: Option<String>,
    pub start: Option<String>,
    pub first_port: u16,
}

#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Drafted {
    pub dependencies: Vec<Proxied>,
    /// Such as "POST http://127.0.0.1:8080/orders".
    pub load: String,
    pub written: Vec<PathBuf>,
    /// They were there already, and are unchanged.
    pub kept: Vec<PathBuf>,
    /// What a person has to look at.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Proxied {
    pub name: String,
    pub protocol: &'static str,
    pub upstream: String,
    pub listen: String,
    pub found_in: String,
}

pub fn init(project: &Path, hints: &Hints) -> Result<Drafted> {
    if !project.is_dir() {
        return Err(Error::refused(format!("{} is no folder", project.display())));
    }
    let survey = survey::Survey::of(project);
    let (mut drafted, files) = draft::draft(survey, hints)?;
    for (name, text) in files {
        let path = project.join(FOLDER).join(name);
        fs::create_dir_all(path.parent().unwrap_or(project)).map_err(Error::writing(&path))?;
        match File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes())) {
            Ok(()) => drafted.written.push(path),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                if path.parent() == Some(&project.join(FOLDER))
                    && fs::read(&path).is_ok_and(|kept| kept != text.as_bytes())
                {
                    drafted.notes.push(format!(
                        "{} was kept, and differs from this draft. What is shown here holds only as far as that file has it.",
                        path.display()
                    ));
                }
                drafted.kept.push(path)
            }
            Err(error) => return Err(Error::writing(&path)(error)),
        }
    }
    Ok(drafted)
}

#[cfg(test)]
mod tests;
