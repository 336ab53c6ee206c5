//! Parses HTTP archives (HAR files), as browsers save them.

use std::collections::BTreeMap;

use brownout_policy::file::{header_value, nearest};
use brownout_policy::recording::SkippedRequests;
use chrono::{DateTime, Utc};
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::recorded::{MAX_REQUESTS, RecordedRequest, bare_request, split_url, too_many_requests};

/// Any other header could be a credential of the recorded session, and is not sent to another server.
const KEPT_HEADERS: [&str; 5] =
    ["accept", "accept-encoding", "accept-language", "content-type", "user-agent"];

/// Redirects and stray beacons may come before the page. HTML that comes later is probably a frame.
const MAX_ENTRIES_UP_TO_PAGE: usize = 6;

#[derive(Deserialize)]
struct Archive {
    log: Log,
}

#[derive(Deserialize)]
struct Log {
    #[serde(deserialize_with = "deserialize_entries")]
    entries: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    started_date_time: String,
    request: Request,
    response: Option<Response>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    status: Option<f64>,
    content: Option<Content>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Content {
    mime_type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    method: String,
    url: String,
    #[serde(deserialize_with = "deserialize_headers")]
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

/// Reads a list and keeps at most `limit` of its items, so that a huge file takes bounded memory.
struct BoundedListVisitor<T> {
    limit: usize,
    is_wanted: fn(&T) -> bool,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for BoundedListVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut kept = Vec::new();
        while let Some(item) = items.next_element()? {
            if kept.len() < self.limit && (self.is_wanted)(&item) {
                kept.push(item);
            }
        }
        Ok(kept)
    }
}

fn deserialize_entries<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Entry>, D::Error> {
    list.deserialize_seq(BoundedListVisitor { limit: MAX_REQUESTS + 1, is_wanted: |_| true })
}

fn deserialize_headers<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Header>, D::Error> {
    let is_kept =
        |header: &Header| KEPT_HEADERS.iter().any(|name| header.name.eq_ignore_ascii_case(name));
    list.deserialize_seq(BoundedListVisitor { limit: 2 * KEPT_HEADERS.len(), is_wanted: is_kept })
}

/// Returns the requests to one host, since a page calls many.
pub(super) fn parse(
    text: &str,
    host: Option<&str>,
    skipped: &mut SkippedRequests,
) -> Result<Vec<RecordedRequest>, String> {
    let archive: Archive = serde_json::from_str(text).map_err(describe_json_error)?;
    let entries = archive.log.entries;
    if entries.len() > MAX_REQUESTS {
        return Err(too_many_requests());
    }
    let chosen_host = choose_host(&entries, host)?;
    let mut requests = Vec::new();
    for entry in entries {
        if chosen_host.is_none() || entry.host() != chosen_host {
            skipped.other_hosts += 1;
            continue;
        }
        match entry.into_request() {
            Some(request) => requests.push(request),
            None => skipped.unreadable += 1,
        }
    }
    skipped.chosen_host = chosen_host;
    Ok(requests)
}

fn describe_json_error(error: serde_json::Error) -> String {
    let what = if error.is_data() {
        "JSON, and not a HAR file with `log.entries`; a log is read in the combined format only"
    } else {
        "not whole JSON"
    };
    format!("this is {what} (line {}, column {})", error.line(), error.column())
}

/// If the scenario names no host, that of the first page is taken. Images and adverts often come from
/// busier ones, so the number of requests decides only in a file without a page.
fn choose_host(entries: &[Entry], named: Option<&str>) -> Result<Option<String>, String> {
    let mut requests_by_host = BTreeMap::<String, u64>::new();
    for host in entries.iter().filter_map(Entry::host) {
        *requests_by_host.entry(host).or_default() += 1;
    }
    let Some(named) = named else {
        let busiest = requests_by_host.into_iter().max_by_key(|(_, count)| *count);
        let of_first_page = entries
            .iter()
            .take(MAX_ENTRIES_UP_TO_PAGE)
            .filter(|entry| entry.is_page())
            .find_map(Entry::host);
        return Ok(of_first_page.or(busiest.map(|(host, _)| host)));
    };
    if !requests_by_host.contains_key(named) {
        let hosts: Vec<&str> = requests_by_host.keys().take(20).map(String::as_str).collect();
        return Err(format!("no request goes to that host; {}", nearest(named, &hosts)));
    }
    Ok(Some(named.into()))
}

impl Entry {
    fn host(&self) -> Option<String> {
        let (host, _) = split_url(&self.request.url)?;
        Some(host.to_ascii_lowercase())
    }

    fn is_page(&self) -> bool {
        let Some(Response { status: Some(200.0 | 304.0), content: Some(content) }) = &self.response
        else {
            return false;
        };
        content.mime_type.as_ref().is_some_and(|media_type| media_type.contains("html"))
    }

    fn into_request(self) -> Option<RecordedRequest> {
        let Request { method, url, mut headers, post_data } = self.request;
        let mut message = bare_request(&method.to_ascii_uppercase(), &url)?;
        if let Some(PostData { mime_type, text, params }) = post_data {
            // A form whose text was not recorded would be a different request without its body.
            if text.is_none() && params.is_some() {
                return None;
            }
            message.body = text.filter(|text| !text.is_empty()).map(String::into_bytes);
            if let Some(value) = mime_type.filter(|value| !value.is_empty()) {
                headers.push(Header { name: "content-type".into(), value });
            }
        }
        for header in headers {
            let name = header.name.to_ascii_lowercase();
            let is_repeat = message.headers.iter().any(|(earlier, _)| *earlier == name);
            if !is_repeat && let Ok(value) = header_value(&header.value) {
                message.headers.push((name, value));
            }
        }
        let started: DateTime<Utc> = self.started_date_time.parse().ok()?;
        Some(RecordedRequest { unix_micros: started.timestamp_nanos_opt()? / 1_000, message })
    }
}
