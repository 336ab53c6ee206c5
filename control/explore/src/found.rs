//! Writes the scenarios of findings, and a campaign plan that runs them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use brownout_campaign::slug;
use serde_json::json;

use crate::case::quoted;
use crate::options::CaptureOptions;

/// A file that does not start with this is somebody's own, and is never replaced.
const HEADER: &str =
    "# Written by `brownout explore`, which replaces this file unless you remove this line.\n";

/// Returns the name, which begins with `wanted`, and the path of a file that may be written.
pub(crate) fn choose_file(
    folder: &Path,
    wanted: &str,
    is_taken: impl Fn(&str) -> bool,
) -> (String, PathBuf) {
    let names =
        (1..).map(
            |number| if number == 1 { slug(wanted) } else { format!("{}-{number}", slug(wanted)) },
        );
    let with_path = |name: String| (folder.join(format!("{name}.toml")), name);
    let is_free = |(path, name): &(PathBuf, String)| {
        !is_taken(name)
            && std::fs::read(path).map_or(true, |bytes| bytes.starts_with(HEADER.as_bytes()))
    };
    let (path, name) = names.map(with_path).find(is_free).unwrap_or_default();
    (name, path)
}

/// The file appears whole or not at all.
pub(crate) fn write(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
    file.write_all(format!("{HEADER}{text}").as_bytes())?;
    file.persist(path)?;
    Ok(())
}

/// `names` are those of the scenarios in `folder`. Returns the plan's path.
pub(crate) fn write_campaign(
    folder: &Path,
    options: &CaptureOptions,
    names: &[&str],
) -> io::Result<PathBuf> {
    let (smoke, smoke_path) = choose_file(folder, "smoke", |_| false);
    write(
        &smoke_path,
        "# With no fault, this passes if the command does.\n[findings]\ndifferential = true\n",
    )?;
    let (_, path) = choose_file(folder, "campaign", |_| false);
    let here = std::env::current_dir()?;
    let directory = match folder.canonicalize()?.strip_prefix(&here) {
        Ok(below) => {
            std::iter::repeat_n("..", below.components().count()).collect::<PathBuf>().join(".")
        }
        Err(_) => here,
    };
    let mut text = format!(
        "smoke = \"{smoke}.toml\"\ndirectory = {}\n",
        quoted(directory.to_string_lossy().trim_end_matches("/."))
    );
    for (key, command) in [("start", &options.start), ("reset", &options.reset)] {
        text.extend(command.iter().map(|command| format!("{key} = {}\n", quoted(command))));
    }
    text += &format!("\n[capture]\ncommand = {}\n", quoted(&options.command_line()));
    text.extend(options.ready.iter().map(|url| format!("ready = {}\n", quoted(&url.to_string()))));
    for (key, values) in
        [("allow", &options.allow), ("skip", &options.skip), ("ca_env", &options.ca_variables)]
    {
        if !values.is_empty() {
            text += &format!("{key} = {}\n", json!(values));
        }
    }
    text.extend(names.iter().map(|name| format!("\n[[case]]\nscenario = \"{name}.toml\"\n")));
    write(&path, &text)?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_explore_wrote_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (name, path) = choose_file(folder.path(), "POST /v1/charges", |_| false);
        write(&path, "name = 'a'").unwrap();
        assert_eq!(choose_file(folder.path(), "POST /v1/charges", |_| false).0, name);
        std::fs::write(&path, "name = 'mine'").unwrap();
        assert_eq!(
            choose_file(folder.path(), "POST /v1/charges", |_| false).0,
            "post-v1-charges-2"
        );
    }
}
