//! Logs with a time in brackets and then a request line in quotes, as most servers write by default.

use chrono::{DateTime, NaiveDateTime};

use super::{LeftOut, MAX_REQUESTS, Seen, request};

const SECOND: i64 = 1_000_000;

pub(super) fn read(text: &str, left_out: &mut LeftOut) -> Vec<Seen> {
    let lines = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty());
    let parsed = lines.map(parse).inspect(|seen| left_out.unreadable += u64::from(seen.is_none()));
    let mut seen: Vec<Seen> = parsed.flatten().take(MAX_REQUESTS + 1).collect();
    // Otherwise a log in whole seconds would arrive as one burst a second.
    if seen.iter().all(|(micros, _)| micros % SECOND == 0) {
        seen.sort_by_key(|(micros, _)| *micros);
        for second in seen.chunk_by_mut(|one, other| one.0 == other.0) {
            let count = second.len() as i64;
            second
                .iter_mut()
                .zip(0..)
                .for_each(|((micros, _), place)| *micros += SECOND * place / count);
        }
    }
    seen
}

fn parse(line: &str) -> Option<Seen> {
    let (before, quoted) = line.split_once('"')?;
    let micros =
        before.split('[').skip(1).take(4).find_map(|part| time(part.split_once(']')?.0))?;
    let quoted = quoted.replace("\\\"", "%22");
    let mut words = quoted.split_once('"')?.0.split(' ');
    Some((micros, request(words.next()?, &words.next()?.replace("\\x", "%"))?))
}

fn time(text: &str) -> Option<i64> {
    let zoned = DateTime::parse_from_str(text, "%d/%b/%Y:%H:%M:%S%.f %z")
        .or_else(|_| DateTime::parse_from_rfc3339(text));
    let plain = || {
        ["%d/%b/%Y:%H:%M:%S%.f", "%d/%b/%Y %H:%M:%S%.f"]
            .iter()
            .find_map(|format| NaiveDateTime::parse_from_str(text, format).ok())
    };
    let time = zoned.ok().map(|time| time.to_utc()).or_else(|| Some(plain()?.and_utc()))?;
    Some(time.timestamp_nanos_opt()? / 1_000)
}
