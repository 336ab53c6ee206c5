//! Drafts a policy, scenarios and a campaign from an exploration's map, or from a project's files.

mod cases;
mod compose;
mod compose_file;
mod dependency;
mod discovered;
mod draft;
mod files;
mod front_end;
mod load;
mod map;
mod options;
mod read;
mod role;
mod routes;
mod scan;
mod service;
mod source;
mod spring;
mod spring_file;
mod variables;
mod words;

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

pub use options::{DraftedProxy, InitOptions, InitReport};

use crate::atomic_file;
use crate::error::{Error, Result};

const FOLDER: &str = "brownout";

/// Writes the drafts under `brownout/` in the project. An existing file is never overwritten.
pub fn init(project: &Path, options: &InitOptions) -> Result<InitReport> {
    if !project.is_dir() {
        return Err(Error::refused(format!("{} is no folder", project.display())));
    }
    let map = options.map.as_deref().map(map::Map::read).transpose()?;
    let (mut report, files) =
        draft::draft_files(scan::scan_project(project), map.as_ref(), options)?;
    let folder = project.join(FOLDER);
    for (name, text) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(project)).map_err(Error::cannot_write(&path))?;
        match atomic_file::write_new(&path, text.as_bytes()) {
            Ok(()) => report.written.push(path),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let is_top_level = path.parent() == Some(&folder);
                if is_top_level && fs::read(&path).is_ok_and(|existing| existing != text.as_bytes())
                {
                    report.notes.push(format!(
                        "{} was kept, and differs from this draft. What is shown here holds only as far as that file has it.",
                        path.display()
                    ));
                }
                report.kept.push(path);
            }
            Err(error) => return Err(Error::cannot_write(&path)(error)),
        }
    }
    Ok(report)
}

#[cfg(test)]
mod tests;
