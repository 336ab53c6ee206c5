//! Finds a value in a service's JSON by a pointer. No error repeats what was found.

use serde::Serialize;
use serde_json::Value;

use crate::file::{text_schema, wrapper};

const MAX_POINTER_BYTES: usize = 500;

wrapper! {
    /// A JSON pointer, such as `/orders/0`. The empty pointer stands for the whole document.
    #[derive(Serialize)]
    pub struct JsonPointer(String), text_schema(), |value| parse_pointer(value.text()?)
}

/// Returns the value at `pointer` in a JSON body. An error completes a sentence about the server.
pub fn value_at_pointer(body: &[u8], pointer: &str) -> Result<Value, String> {
    let (text, ..) = encoding_rs::UTF_8.decode(body);
    let mut json: Value = serde_json::from_str(&text).map_err(|_| "did not answer with JSON")?;
    match json.pointer_mut(pointer) {
        None | Some(Value::Null) => Err(format!("has nothing at {pointer}")),
        Some(value) => Ok(value.take()),
    }
}

pub(super) fn describe_pointer(pointer: &str) -> &str {
    if pointer.is_empty() { "the answer" } else { pointer }
}

/// Text may be part of a body, and so is left out.
pub(super) fn describe_constant(constant: &Value) -> String {
    if constant.is_string() { "the given text".into() } else { constant.to_string() }
}

fn parse_pointer(text: &str) -> Result<String, String> {
    if text.len() > MAX_POINTER_BYTES || text.contains(char::is_control) {
        Err(format!("a pointer has at most {MAX_POINTER_BYTES} printable characters"))
    } else if text.is_empty() || text.starts_with('/') {
        Ok(text.into())
    } else {
        let meant = text.trim_start_matches(['$', '.', '#', '/']).replace('.', "/");
        Err(format!("a JSON pointer starts with a slash; did you mean \"/{meant}\"?"))
    }
}
