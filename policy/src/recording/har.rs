//! HTTP archives, as browsers save them.

use std::collections::BTreeMap;

use chrono::DateTime;
use serde::Deserialize;

use super::{LeftOut, Seen, request, split_url};
use crate::file::header_value;

/// Any other could be a credential of the recorded session, and is not sent to another server.
const KEPT_HEADERS: [&str; 5] =
    ["accept", "accept-encoding", "accept-language", "content-type", "user-agent"];

#[derive(Deserialize)]
struct Archive {
    log: Log,
}

#[derive(Deserialize)]
struct Log {
    entries: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    started_date_time: String,
    request: Request,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    method: String,
    url: String,
    headers: Vec<Header>,
    post_data: Option<PostData>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    name: String,
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PostData {
    mime_type: Option<String>,
    text: Option<String>,
}

/// A page calls many hosts. With none named, the one that it called most is taken.
pub(super) fn read(
    text: &str,
    host: Option<&str>,
    left_out: &mut LeftOut,
) -> Result<Vec<Seen>, String> {
    let Archive { log: Log { mut entries } } = serde_json::from_str(text).map_err(|error| {
        let what = if error.is_data() {
            "JSON, and not a HAR file with `log.entries`"
        } else {
            "not whole JSON"
        };
        format!("this is {what} (line {}, column {})", error.line(), error.column())
    })?;
    let host_of =
        |entry: &Entry| split_url(&entry.request.url).map(|(host, _)| host.to_ascii_lowercase());
    let mut calls = BTreeMap::<String, u64>::new();
    entries.iter().filter_map(host_of).for_each(|host| *calls.entry(host).or_default() += 1);
    let wanted = host
        .map(str::to_owned)
        .or(calls.into_iter().max_by_key(|(_, count)| *count).map(|(host, _)| host));
    left_out.other_hosts =
        entries.extract_if(.., |entry| wanted.is_none() || host_of(entry) != wanted).count() as u64;
    Ok(entries
        .into_iter()
        .map(seen)
        .inspect(|seen| left_out.unreadable += u64::from(seen.is_none()))
        .flatten()
        .collect())
}

fn seen(Entry { started_date_time, request: recorded }: Entry) -> Option<Seen> {
    let mut request = request(&recorded.method.to_ascii_uppercase(), &recorded.url)?;
    let (mime_type, text) =
        recorded.post_data.map(|data| (data.mime_type, data.text)).unwrap_or_default();
    let implied = mime_type
        .filter(|value| !value.is_empty())
        .map(|value| Header { name: "content-type".into(), value });
    for Header { name, value } in recorded.headers.into_iter().chain(implied) {
        let name = name.to_ascii_lowercase();
        if KEPT_HEADERS.contains(&&*name)
            && request.headers.iter().all(|(earlier, _)| *earlier != name)
        {
            request.headers.extend(header_value(&value).map(|value| (name, value)));
        }
    }
    request.body = text.filter(|text| !text.is_empty()).map(String::into_bytes);
    Some((
        DateTime::parse_from_rfc3339(&started_date_time).ok()?.timestamp_nanos_opt()? / 1_000,
        request,
    ))
}
