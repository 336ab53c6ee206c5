//! The requests of an access log or a HAR file, with their times. No error repeats a request.

mod access_log;
mod har;

use std::fmt;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::address::parse_target;
use crate::message::Message;
use crate::{counted, show_duration};

pub(crate) const MAX_BYTES: usize = 256 << 20;
const MAX_REQUESTS: usize = 1_000_000;
const MAX_SECONDS: f64 = 86_400.0;
const SAFE_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];

#[derive(PartialEq)]
pub struct Recording {
    /// In order, with the time of each from the start.
    pub requests: Vec<(Duration, Message)>,
    pub(crate) digest: String,
    left_out: LeftOut,
}

/// Which requests are sent, and how fast.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Selection {
    pub speed: f64,
    pub unsafe_methods: bool,
    pub host: Option<String>,
}

#[derive(Default, PartialEq)]
struct LeftOut {
    unsafe_methods: u64,
    other_hosts: u64,
    unreadable: u64,
}

/// With microseconds since 1970.
type Seen = (i64, Message);

impl Recording {
    pub(crate) fn read(bytes: &[u8], selection: &Selection) -> Result<Self, String> {
        if bytes.len() > MAX_BYTES {
            return Err(format!("a recording's limit is {} MiB", MAX_BYTES >> 20));
        }
        if bytes.starts_with(b"\x1f\x8b") {
            return Err("this is compressed; unpack it first".into());
        }
        let (text, mut left_out) = (encoding_rs::UTF_8.decode(bytes).0, LeftOut::default());
        let mut seen = if text.trim_start().starts_with('{') {
            har::read(&text, selection.host.as_deref(), &mut left_out)?
        } else if selection.host.is_some() {
            return Err("`host` chooses among a HAR file's hosts, and this is not one".into());
        } else {
            access_log::read(&text, &mut left_out)
        };
        if seen.len() > MAX_REQUESTS {
            return Err(too_many());
        }
        let is_allowed = |(_, request): &mut Seen| {
            selection.unsafe_methods || SAFE_METHODS.contains(&&*request.method)
        };
        left_out.unsafe_methods = seen.extract_if(.., |seen| !is_allowed(seen)).count() as u64;
        seen.sort_by_key(|(micros, _)| *micros);
        let Some(((first, _), (last, _))) = seen.first().zip(seen.last()) else {
            let formats = "it should be a HAR file, or a log with lines like `[25/Dec/2026:09:00:00 +0000] \"GET /path HTTP/1.1\"`";
            return Err(format!(
                "there is no request to send{left_out}{}",
                if left_out.unsafe_methods + left_out.other_hosts == 0 {
                    format!("; {formats}")
                } else {
                    String::new()
                }
            ));
        };
        let (first, last) = (*first, *last);
        let seconds = |micros: i64| (micros - first) as f64 / 1e6 / selection.speed;
        if seconds(last) >= MAX_SECONDS - 1.0 {
            return Err(
                "at this speed it would take over 24h; raise `speed`, or cut the file".into()
            );
        }
        let requests: Vec<_> = seen
            .into_iter()
            .map(|(micros, request)| (Duration::from_secs_f64(seconds(micros)), request))
            .collect();
        Ok(Self { digest: digest(&requests), requests, left_out })
    }

    pub(crate) fn length(&self) -> Duration {
        Duration::from_millis(self.requests.last().map_or(0, |(at, _)| at.as_millis() as u64) + 1)
    }

    /// The most requests in any one second.
    pub(crate) fn peak_rate(&self) -> f64 {
        let within = |(index, (start, _)): (usize, &(Duration, Message))| {
            self.requests[index..].partition_point(|(at, _)| *at < *start + Duration::from_secs(1))
        };
        self.requests.iter().enumerate().map(within).max().unwrap_or(0) as f64
    }
}

fn too_many() -> String {
    format!("a recording has at most {MAX_REQUESTS} requests")
}

/// A request with no headers or body, if these can stand in a request line. A URL loses its host.
fn request(method: &str, target: &str) -> Option<Message> {
    let is_method = (1..=32).contains(&method.len())
        && method.bytes().all(|byte| byte.is_ascii_uppercase())
        && method != "CONNECT";
    let path = split_url(target).map_or(target.into(), |(_, path)| path);
    let path = parse_target(path.split('#').next()?).ok().filter(|_| is_method)?;
    Some(Message { method: method.into(), path, ..Message::default() })
}

/// The host with its port, and the path with its query.
fn split_url(url: &str) -> Option<(&str, String)> {
    let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"))?;
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    Some((authority.rsplit('@').next()?, format!("/{}", path.strip_prefix('/').unwrap_or(path))))
}

fn digest(requests: &[(Duration, Message)]) -> String {
    let mut hash = Sha256::new();
    for (at, Message { method, path, headers, body }) in requests {
        let body = body.as_deref().unwrap_or_default();
        hash.update(format!("{} {method} {path} {}\n", at.as_nanos(), body.len()));
        headers.iter().for_each(|(name, value)| hash.update(format!("{name}: {value}\n")));
        hash.update(body);
    }
    hash.finalize().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reasons = [
            (self.unsafe_methods, "with unsafe methods"),
            (self.other_hosts, "to other hosts"),
            (self.unreadable, "unreadable"),
        ];
        let given: Vec<_> = reasons
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, why)| format!("{count} {why}"))
            .collect();
        if given.is_empty() { Ok(()) } else { write!(f, " (left out: {})", given.join(", ")) }
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} over {}{}",
            counted(self.requests.len() as u64, "request"),
            show_duration(self.length()),
            self.left_out
        )
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAFE: Selection = Selection { speed: 1.0, unsafe_methods: false, host: None };

    fn sent(bytes: impl AsRef<[u8]>, selection: &Selection) -> Vec<String> {
        let line = |(at, request): &(Duration, Message)| {
            format!("{} {} {}", at.as_millis(), request.method, request.path)
        };
        Recording::read(bytes.as_ref(), selection).unwrap().requests.iter().map(line).collect()
    }

    #[test]
    fn a_log_is_sorted_spread_within_its_seconds_and_kept_to_safe_methods() {
        let log = r#"::1 - - [25/Dec/2026:10:00:02 +0100] "GET /late HTTP/1.1" 200 5 "-" "curl [x]"
10.0.0.1 - bo [25/Dec/2026:09:00:00 +0000] "GET /a?q=\x22 HTTP/2.0" 200 5
10.0.0.1 - - [25/Dec/2026:09:00:00 +0000] "HEAD http://elsewhere.test/b HTTP/1.1" 200 5

10.0.0.1 - - [25/Dec/2026:09:00:01 +0000] "DELETE /c HTTP/1.1" 204 0
10.0.0.1 - - [25/Dec/2026:09:00:01 +0000] "\x16\x03\x01" 400 0 "GET /referer" "-""#;
        let wanted = ["0 GET /a?q=%22", "500 HEAD /b", "2000 GET /late"];
        let utf16: Vec<u8> =
            format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            log.into(),
            format!("\u{feff}{}", log.replace('\n', "\r\n")).into_bytes(),
            log.replace('\n', "\r").into(),
            utf16,
        ] {
            assert_eq!(sent(saved, &SAFE), wanted);
        }
        let said = Recording::read(log.as_bytes(), &SAFE).unwrap().to_string();
        assert_eq!(said, "3 requests over 2s 1ms (left out: 1 with unsafe methods, 1 unreadable)");
        assert_eq!(
            sent(log, &Selection { speed: 4.0, unsafe_methods: true, host: None })[2..],
            ["250 DELETE /c", "500 GET /late"]
        );
    }

    #[test]
    fn the_logs_of_haproxy_envoy_and_python_are_read() {
        let log = r#"haproxy[9]: 10.0.0.1:3 [25/Dec/2026:09:00:00.250] in be/s 0/0/0/1/1 200 9 - - ---- 1/1/1/1/0 0/0 {a} "GET /h HTTP/1.1"
[2026-12-25T09:00:01.500Z] "GET /e HTTP/2" 200 - 0 9
127.0.0.1 - - [25/Dec/2026 09:00:02] "GET /p HTTP/1.1" 200 -"#;
        assert_eq!(sent(log, &SAFE), ["0 GET /h", "1250 GET /e", "1750 GET /p"]);
    }

    #[test]
    fn a_har_file_gives_one_hosts_requests_without_their_credentials() {
        let entry = |second, method, url| {
            let headers = [
                (":path", "/"),
                ("Cookie", "a"),
                ("X-Api-Key", "b"),
                ("Accept", "text/html"),
                ("accept-language", "x\r\ny: z"),
            ];
            serde_json::json!({
                "startedDateTime": format!("2026-12-25T10:00:0{second}+01:00"),
                "request": { "method": method, "url": url, "postData": { "text": "x=1", "mimeType": "text/plain" }, "headers": headers.map(|(name, value)| serde_json::json!({ "name": name, "value": value })) },
            })
        };
        let entries = [
            entry(0.5, "GET", "https://u:p@shop.test?a#b"),
            entry(1.0, "GET", "https://ads.test/pixel"),
            entry(2.0, "POST", "https://shop.test/cart"),
            entry(3.0, "GET", "data:text/plain,x"),
        ];
        let har = serde_json::json!({ "log": { "entries": entries } }).to_string();
        let all = Selection { unsafe_methods: true, ..SAFE };
        assert_eq!(sent(&har, &all), ["0 GET /?a", "1500 POST /cart"]);
        assert_eq!(
            sent(&har, &Selection { host: Some("ads.test".into()), ..SAFE }),
            ["0 GET /pixel"]
        );
        let (_, post) = &Recording::read(har.as_bytes(), &all).unwrap().requests[1];
        assert_eq!(
            post.headers,
            [("accept".into(), "text/html".into()), ("content-type".into(), "text/plain".into())]
        );
        assert_eq!(post.body.as_deref(), Some(&b"x=1"[..]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_line_panics_or_breaks_out_of_a_request_line(year in 0..10_000, rest in r#"[]\[ "/\\x0-9a-fé#\t]{0,30}"#) {
            let log = format!("[01/Jan/2026:00:00:00 +0000] \"GET /{rest}\"\n[01/Jan/{year}:00:00:00 +0000]{rest}\n{rest}");
            for (_, request) in Recording::read(log.as_bytes(), &SAFE).iter().flat_map(|recording| &recording.requests) {
                prop_assert!(request.path.bytes().all(|byte| byte.is_ascii_graphic()));
            }
        }
    }
}
