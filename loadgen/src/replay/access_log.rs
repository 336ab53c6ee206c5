//! Parses logs that have a time in brackets and then a request line in quotes, as most servers
//! write by default.

use brownout_policy::recording::SkippedRequests;
use chrono::{DateTime, NaiveDateTime, Utc};

use super::recorded::{MAX_REQUESTS, RecordedRequest, bare_request};

const MICROS_PER_SECOND: i64 = 1_000_000;

/// Stops one request past the limit, which is enough for the caller to refuse the file.
pub(super) fn parse(text: &str, skipped: &mut SkippedRequests) -> Vec<RecordedRequest> {
    let mut requests = Vec::new();
    for line in text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()) {
        match parse_line(line) {
            Some(request) => requests.push(request),
            None => skipped.unreadable += 1,
        }
        if requests.len() > MAX_REQUESTS {
            break;
        }
    }
    if requests.iter().all(|request| request.unix_micros % MICROS_PER_SECOND == 0) {
        spread_within_seconds(&mut requests);
    }
    requests
}

/// A log with times in whole seconds would otherwise be replayed as one burst a second.
fn spread_within_seconds(requests: &mut [RecordedRequest]) {
    requests.sort_by_key(|request| request.unix_micros);
    for same_second in requests.chunk_by_mut(|a, b| a.unix_micros == b.unix_micros) {
        let count = same_second.len() as i64;
        for (position, request) in (0..).zip(same_second) {
            request.unix_micros += MICROS_PER_SECOND * position / count;
        }
    }
}

fn parse_line(line: &str) -> Option<RecordedRequest> {
    let (before_quote, after_quote) = line.split_once('"')?;
    // Some formats have other brackets before the time, such as HAProxy's process id.
    let mut bracketed = before_quote.split('[').skip(1).take(4);
    let unix_micros = bracketed.find_map(|part| parse_unix_micros(part.split_once(']')?.0))?;
    // Servers escape a quote as \" and other bytes as \xNN. Both become percent-encoding.
    let after_quote = after_quote.replace("\\\"", "%22");
    let (request_line, _) = after_quote.split_once('"')?;
    let mut words = request_line.split(' ');
    let method = words.next()?;
    let target = words.next()?.replace("\\x", "%");
    Some(RecordedRequest { unix_micros, message: bare_request(method, &target)? })
}

fn parse_unix_micros(text: &str) -> Option<i64> {
    Some(parse_time(text)?.timestamp_nanos_opt()? / 1_000)
}

/// A time with no zone is taken for UTC, since only the gaps between requests matter.
fn parse_time(text: &str) -> Option<DateTime<Utc>> {
    let with_zone =
        DateTime::parse_from_str(text, "%d/%b/%Y:%H:%M:%S%.f %z").or_else(|_| text.parse());
    if let Ok(time) = with_zone {
        return Some(time.to_utc());
    }
    let without_zone = NaiveDateTime::parse_from_str(text, "%d/%b/%Y:%H:%M:%S%.f")
        .or_else(|_| NaiveDateTime::parse_from_str(text, "%d/%b/%Y %H:%M:%S%.f"));
    Some(without_zone.ok()?.and_utc())
}
