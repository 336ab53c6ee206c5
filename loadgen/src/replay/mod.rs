//! Parses an access log or a HAR file into a recording to replay. No error repeats a request.

mod access_log;
mod har;
pub(crate) mod recorded;

use std::time::Duration;

use brownout_policy::recording::{MAX_RECORDING_BYTES, Recording, ReplayOptions, SkippedRequests};
use recorded::{MAX_REQUESTS, RecordedRequest, too_many_requests};

const MAX_SECONDS: f64 = 86_400.0;
const SAFE_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub fn parse_recording(bytes: &[u8], options: &ReplayOptions) -> Result<Recording, String> {
    let mut skipped = SkippedRequests::default();
    let mut requests = parse_requests(bytes, options.host.as_deref(), &mut skipped)?;
    if !options.unsafe_methods {
        let count_before = requests.len();
        requests.retain(|request| SAFE_METHODS.contains(&request.message.method.as_str()));
        skipped.unsafe_methods = (count_before - requests.len()) as u64;
    }
    requests.sort_by_key(|request| request.unix_micros);
    let Some(first_micros) = requests.first().map(|request| request.unix_micros) else {
        return Err(nothing_to_send(&skipped));
    };
    let mut timed = Vec::with_capacity(requests.len());
    for request in requests {
        let seconds = (request.unix_micros - first_micros) as f64 / 1e6 / options.speed;
        if seconds >= MAX_SECONDS - 1.0 {
            return Err(
                "at this speed it would take over 24h; raise `speed`, or cut the file".into()
            );
        }
        timed.push((Duration::from_secs_f64(seconds), request.message));
    }
    Ok(Recording::new(timed, skipped))
}

fn parse_requests(
    bytes: &[u8],
    host: Option<&str>,
    skipped: &mut SkippedRequests,
) -> Result<Vec<RecordedRequest>, String> {
    if bytes.len() > MAX_RECORDING_BYTES {
        return Err(format!("a recording's limit is {} MiB", MAX_RECORDING_BYTES >> 20));
    }
    if bytes.starts_with(GZIP_MAGIC) {
        return Err("this is compressed; unpack it first".into());
    }
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.trim_start().starts_with('{') {
        return har::parse(&text, host, skipped);
    }
    if host.is_some() {
        return Err("`host` chooses among a HAR file's hosts, and this is not one".into());
    }
    let requests = access_log::parse(&text, skipped);
    if requests.len() > MAX_REQUESTS {
        return Err(too_many_requests());
    }
    Ok(requests)
}

fn nothing_to_send(skipped: &SkippedRequests) -> String {
    let mut message = format!("there is no request to send{skipped}");
    let was_format_recognised = skipped.unsafe_methods + skipped.other_hosts > 0;
    if !was_format_recognised {
        message += "; it should be a HAR file, or a log with lines like \
                    `[25/Dec/2026:09:00:00 +0000] \"GET /path HTTP/1.1\"`";
    }
    message
}

#[cfg(test)]
mod tests {
    use brownout_policy::scenario::Message;
    use proptest::prelude::*;

    use super::*;

    const SAFE: ReplayOptions = ReplayOptions { speed: 1.0, unsafe_methods: false, host: None };

    fn sent(bytes: impl AsRef<[u8]>, options: &ReplayOptions) -> Vec<String> {
        let line = |(at, request): &(Duration, Message)| {
            format!("{} {} {}", at.as_millis(), request.method, request.path)
        };
        parse_recording(bytes.as_ref(), options).unwrap().requests.iter().map(line).collect()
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
        let said = parse_recording(log.as_bytes(), &SAFE).unwrap().to_string();
        assert_eq!(said, "3 requests over 2s 1ms (left out: 1 with unsafe methods, 1 unreadable)");
        assert_eq!(
            sent(log, &ReplayOptions { speed: 4.0, unsafe_methods: true, host: None })[2..],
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
        let all = ReplayOptions { unsafe_methods: true, ..SAFE };
        assert_eq!(sent(&har, &all), ["0 GET /?a", "1500 POST /cart"]);
        assert_eq!(
            sent(&har, &ReplayOptions { host: Some("ads.test".into()), ..SAFE }),
            ["0 GET /pixel"]
        );
        let (_, post) = &parse_recording(har.as_bytes(), &all).unwrap().requests[1];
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
            for (_, request) in parse_recording(log.as_bytes(), &SAFE).iter().flat_map(|recording| &recording.requests) {
                prop_assert!(request.path.bytes().all(|byte| byte.is_ascii_graphic()));
            }
        }
    }

    #[test]
    fn a_har_file_gives_the_pages_own_host_with_long_urls_and_any_offset() {
        let entry = |time: &str, url: &str, status: u16, media_type: &str| {
            serde_json::json!({
                "startedDateTime": format!("2026-12-25T{time}"),
                "request": { "method": "GET", "url": url },
                "response": { "status": status, "content": { "mimeType": media_type } },
            })
        };
        let long = format!("/api?{}", "q".repeat(20_000));
        let mut entries = vec![
            entry("10:00:00.000+0100", "http://news.test/", 301, "text/html"),
            entry("10:00:00.000+0100", "https://www.news.test/", 200, "text/html; charset=utf-8"),
            entry("09:00:01Z", &format!("https://www.news.test{long}"), 200, "application/json"),
        ];
        entries.extend(vec![entry("09:00:02Z", "https://ads.test/frame", 200, "text/html"); 5]);
        let har = serde_json::json!({ "log": { "entries": entries } }).to_string();
        assert_eq!(sent(&har, &SAFE), ["0 GET /".into(), format!("1000 GET {long}")]);
        let summary = parse_recording(har.as_bytes(), &SAFE).unwrap().to_string();
        assert!(summary.contains("6 to other hosts than www.news.test"), "{summary}");
        assert_eq!(sent("[2026-12-25T10:00:00+0100] \"GET /a HTTP/1.1\"", &SAFE), ["0 GET /a"]);
    }
}
