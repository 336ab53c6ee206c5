//! Where a campaign gets one value from, such as a commit, a digest or a metric.

use brownout_policy::address::HttpUrl;
use brownout_policy::file::{GivenKeys, KeyError, OptionalWrapper};
use brownout_policy::scenario::Headers;
use brownout_policy::scenario::value::{self, JsonPointer};
use serde::Deserialize;
use serde_json::Value;

use super::command::ShellCommand;

#[derive(Clone, Debug, PartialEq)]
pub enum ValueSource {
    /// The value is what this command prints.
    Command(String),
    /// The value is the body of the response to a `GET`, or what is at `pointer` in that body's JSON.
    Probe { url: HttpUrl, pointer: Option<String>, headers: Headers },
}

impl ValueSource {
    /// Extracts the value from what the command printed, or from the probe's response.
    pub fn pick(&self, output: &[u8]) -> Result<String, String> {
        let Self::Probe { pointer: Some(pointer), .. } = self else {
            return Ok(encoding_rs::UTF_8.decode(output).0.trim().into());
        };
        Ok(match value::value_at_pointer(output, pointer)? {
            Value::String(text) => text.trim().into(),
            other => other.to_string(),
        })
    }
}

#[derive(Deserialize)]
pub(super) struct RawValueSource {
    /// A command that prints the value.
    command: Option<ShellCommand>,
    /// A URL that returns the value.
    url: Option<HttpUrl>,
    /// Where the value is in the URL's JSON.
    pointer: Option<JsonPointer>,
    /// Headers for the request.
    #[serde(default)]
    headers: Headers,
    #[serde(rename = "(flatten) given")]
    given: GivenKeys,
}

impl RawValueSource {
    pub fn validate(self) -> Result<ValueSource, KeyError> {
        self.given.refuse_together("command", &["url", "pointer", "headers"])?;
        match (self.command, self.url) {
            (Some(command), _) => Ok(ValueSource::Command(command.0)),
            (None, Some(url)) => {
                Ok(ValueSource::Probe { url, pointer: self.pointer.inner(), headers: self.headers })
            }
            (None, None) => Err(KeyError::at("url", "this needs a `url` or a `command`")),
        }
    }
}
