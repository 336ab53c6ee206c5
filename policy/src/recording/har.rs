//! HTTP archives, as browsers save them.

use std::collections::BTreeMap;

use chrono::DateTime;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{LeftOut, MAX_REQUESTS, Seen, request, split_url};
use crate::file::{header_value, nearest};

/// Any other could be a credential of the recorded session, and is not sent to another server.
const KEPT_HEADERS: [&str; 5] =
    ["accept", "accept-encoding", "accept-language", "content-type", "user-agent"];

#[derive(Deserialize)]
struct Archive {
    log: Log,
}

#[derive(Deserialize)]
struct Log {
    #[serde(deserialize_with = "entries")]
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
    #[serde(deserialize_with = "headers")]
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
    /// A form's fields, which some tools give in place of its text.
    params: Option<serde::de::IgnoredAny>,
}

/// Reads a list, and keeps at most so many of the items that it wants.
struct Sieve<T>(usize, fn(&T) -> bool);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Sieve<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let (Self(limit, is_wanted), mut kept) = (self, Vec::new());
        while let Some(item) = items.next_element()? {
            kept.extend(Some(item).filter(|item| kept.len() < limit && is_wanted(item)));
        }
        Ok(kept)
    }
}

fn entries<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Entry>, D::Error> {
    list.deserialize_seq(Sieve(MAX_REQUESTS + 1, |_| true))
}

fn headers<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Header>, D::Error> {
    let is_kept =
        |header: &Header| KEPT_HEADERS.iter().any(|name| header.name.eq_ignore_ascii_case(name));
    list.deserialize_seq(Sieve(2 * KEPT_HEADERS.len(), is_kept))
}

/// A page calls many hosts. With none named, the one that it called most is taken.
pub(super) fn read(
    text: &str,
    host: Option<&str>,
    left_out: &mut LeftOut,
) -> Result<Vec<Seen>, String> {
    let Archive { log: Log { mut entries } } = serde_json::from_str(text).map_err(|error| {
        let what = if error.is_data() {
            "JSON, and not a HAR file with `log.entries`; a log is read in the combined format only"
        } else {
            "not whole JSON"
        };
        format!("this is {what} (line {}, column {})", error.line(), error.column())
    })?;
    if entries.len() > MAX_REQUESTS {
        return Err(super::too_many());
    }
    let host_of =
        |entry: &Entry| split_url(&entry.request.url).map(|(host, _)| host.to_ascii_lowercase());
    let mut calls = BTreeMap::<String, u64>::new();
    entries.iter().filter_map(host_of).for_each(|host| *calls.entry(host).or_default() += 1);
    let wanted = host
        .map(str::to_owned)
        .or(calls.iter().max_by_key(|(_, count)| **count).map(|(host, _)| host.clone()));
    if host.is_some_and(|host| !calls.contains_key(host)) {
        let hosts = Vec::from_iter(calls.keys().take(20).map(String::as_str));
        return Err(format!(
            "no request goes to that host; {}",
            nearest(host.unwrap_or_default(), &hosts)
        ));
    }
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
    // Sent without its body, it would be another request.
    if recorded.post_data.as_ref().is_some_and(|data| data.text.is_none() && data.params.is_some())
    {
        return None;
    }
    let (mime_type, text) =
        recorded.post_data.map(|data| (data.mime_type, data.text)).unwrap_or_default();
    let implied = mime_type
        .filter(|value| !value.is_empty())
        .map(|value| Header { name: "content-type".into(), value });
    for Header { name, value } in recorded.headers.into_iter().chain(implied) {
        let name = name.to_ascii_lowercase();
        if request.headers.iter().all(|(earlier, _)| *earlier != name) {
            request.headers.extend(header_value(&value).map(|value| (name, value)));
        }
    }
    request.body = text.filter(|text| !text.is_empty()).map(String::into_bytes);
    Some((
        DateTime::parse_from_rfc3339(&started_date_time).ok()?.timestamp_nanos_opt()? / 1_000,
        request,
    ))
}
