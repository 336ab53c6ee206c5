//! Reads the calls of one site from a HAR file, with their responses.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use brownout_policy::recording::MAX_RECORDING_BYTES;
use itertools::Itertools;
use serde::Deserialize;

use crate::replay::recorded::split_url;

const ASSET_TYPES: [&str; 7] = ["image/", "font", "audio/", "video/", "css", "javascript", "wasm"];
const ASSET_ENDINGS: [&str; 13] = [
    ".js", ".mjs", ".css", ".map", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".ico",
    ".woff", ".woff2",
];

#[derive(Deserialize)]
struct Archive {
    log: Log,
}

#[derive(Deserialize)]
struct Log {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
pub(super) struct Entry {
    pub request: Request,
    pub response: Response,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Request {
    pub method: String,
    url: String,
    headers: Vec<Header>,
    post_data: Option<Content>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Response {
    pub status: i32,
    headers: Vec<Header>,
    content: Content,
}

#[derive(Deserialize)]
struct Header {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Content {
    mime_type: Option<String>,
    text: Option<String>,
    encoding: Option<String>,
}

/// The origin, and its calls in order. By default the host is that of the first call, which is the page's own.
pub(super) fn read_entries(
    bytes: &[u8],
    host: Option<&str>,
) -> Result<(String, Vec<Entry>), String> {
    if bytes.len() > MAX_RECORDING_BYTES {
        return Err(format!("a recording's limit is {} MiB", MAX_RECORDING_BYTES >> 20));
    }
    let archive = serde_json::from_str::<Archive>(&encoding_rs::UTF_8.decode(bytes).0);
    let archive = archive.map_err(|error| {
        format!("this is not a whole HAR file (line {}, column {})", error.line(), error.column())
    })?;
    let mut entries = archive.log.entries;
    entries.retain(Entry::is_call);
    let hosts = Vec::from_iter(entries.iter().map(Entry::host).unique());
    let chosen = host
        .map(str::to_ascii_lowercase)
        .or(hosts.first().cloned())
        .ok_or("it has no answered request for a page or an API")?;
    entries.retain(|entry| entry.host() == chosen);
    let first = entries.first().ok_or_else(|| {
        format!("no request goes to that host; its hosts are {}", hosts.iter().take(20).join(", "))
    })?;
    Ok((
        format!(
            "{}://{chosen}",
            if first.request.url.starts_with("https") { "https" } else { "http" }
        ),
        entries,
    ))
}

impl Entry {
    /// The path and the query.
    pub fn target(&self) -> String {
        let target = split_url(&self.request.url).map(|(_, target)| target).unwrap_or_default();
        target.split('#').next().unwrap_or_default().into()
    }

    /// The names are in lower case.
    pub fn request_headers(&self) -> impl Iterator<Item = (String, &str)> {
        let content_type =
            self.request_body().map(|(content_type, _)| ("content-type".into(), content_type));
        in_lower_case(&self.request.headers)
            .chain(content_type.filter(|(_, value)| !value.is_empty()))
    }

    pub fn response_headers(&self) -> impl Iterator<Item = (String, &str)> {
        in_lower_case(&self.response.headers)
    }

    /// Its type and its text.
    pub fn request_body(&self) -> Option<(&str, &str)> {
        let Content { mime_type, text, .. } = self.request.post_data.as_ref()?;
        Some((
            mime_type.as_deref().unwrap_or_default(),
            text.as_deref().filter(|text| !text.is_empty())?,
        ))
    }

    pub fn response_body(&self) -> Cow<'_, [u8]> {
        let text = self.response.content.text.as_deref().unwrap_or_default();
        match self.response.content.encoding.as_deref() {
            Some("base64") => BASE64_STANDARD.decode(text).unwrap_or_default().into(),
            _ => text.as_bytes().into(),
        }
    }

    fn host(&self) -> String {
        split_url(&self.request.url).map(|(host, _)| host.to_ascii_lowercase()).unwrap_or_default()
    }

    /// Whether it was answered, and is neither a preflight nor for a picture, a style or a script.
    fn is_call(&self) -> bool {
        let (target, content_type) =
            (self.target(), self.response.content.mime_type.as_deref().unwrap_or_default());
        let path = target.split('?').next().unwrap_or_default();
        let is_asset = ASSET_TYPES.iter().any(|name| content_type.contains(name))
            || ASSET_ENDINGS.iter().any(|ending| path.ends_with(ending));
        !path.is_empty()
            && (200..600).contains(&self.response.status)
            && self.request.method != "OPTIONS"
            && !is_asset
    }
}

fn in_lower_case(headers: &[Header]) -> impl Iterator<Item = (String, &str)> {
    headers.iter().map(|header| (header.name.to_ascii_lowercase(), header.value.as_str()))
}
