//! A shell command in a plan.

use brownout_policy::file::ValidatingNewtype;
use serde::Deserialize;

const MAX_COMMAND_BYTES: usize = 16 << 10;

/// A line for `sh -c`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ShellCommand(pub String);

impl TryFrom<String> for ShellCommand {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // The shell would take the CR of a CRLF for part of a word.
        let line = text.replace("\r\n", "\n");
        if line.is_empty() || line.len() > MAX_COMMAND_BYTES || line.contains('\0') {
            return Err(format!("a command has 1 to {MAX_COMMAND_BYTES} bytes, and no NUL"));
        }
        Ok(Self(line))
    }
}

impl ValidatingNewtype for ShellCommand {
    type Inner = String;

    fn into_inner(self) -> String {
        self.0
    }
}
