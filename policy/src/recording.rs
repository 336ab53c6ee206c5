//! Recorded requests with their times, as a scenario replays them. The `loadgen` crate parses the files.

use std::fmt;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::format::hex;
use crate::message::Message;
use crate::{counted, show_duration};

/// Larger files are refused.
pub const MAX_RECORDING_BYTES: usize = 256 << 20;

#[derive(PartialEq)]
pub struct Recording {
    /// The requests in order, each with its time from the start.
    pub requests: Vec<(Duration, Message)>,
    /// A stored scenario holds this in place of the requests.
    pub(crate) digest: String,
    skipped: SkippedRequests,
}

/// Which of a file's requests are sent, and how fast.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplayOptions {
    /// A multiple of the recorded pace.
    pub speed: f64,
    /// Whether methods other than GET, HEAD and OPTIONS are sent too.
    pub unsafe_methods: bool,
    /// The host whose requests are taken from a HAR file.
    pub host: Option<String>,
}

/// How many of a file's requests are not sent, for each reason.
#[derive(Default, PartialEq)]
pub struct SkippedRequests {
    pub unsafe_methods: u64,
    pub other_hosts: u64,
    /// The host whose requests were taken from a HAR file.
    pub chosen_host: Option<String>,
    pub unreadable: u64,
}

impl Recording {
    /// `requests` must be in the order of their times.
    pub fn new(requests: Vec<(Duration, Message)>, skipped: SkippedRequests) -> Self {
        Self { digest: digest(&requests), requests, skipped }
    }

    /// The time to just after the last request.
    pub(crate) fn length(&self) -> Duration {
        let last_millis = self.requests.last().map_or(0, |(at, _)| at.as_millis() as u64);
        Duration::from_millis(last_millis + 1)
    }

    /// The most requests in any one second.
    pub(crate) fn peak_rate(&self) -> f64 {
        let mut peak = 0;
        for (index, (start, _)) in self.requests.iter().enumerate() {
            let end = *start + Duration::from_secs(1);
            peak = peak.max(self.requests[index..].partition_point(|(at, _)| *at < end));
        }
        peak as f64
    }
}

fn digest(requests: &[(Duration, Message)]) -> String {
    let mut hash = Sha256::new();
    for (at, Message { method, path, headers, body }) in requests {
        let body = body.as_deref().unwrap_or_default();
        hash.update(format!("{} {method} {path} {}\n", at.as_nanos(), body.len()));
        for (name, value) in headers {
            hash.update(format!("{name}: {value}\n"));
        }
        hash.update(body);
    }
    hex(&hash.finalize()[..16])
}

/// Shows a remark in brackets, or nothing if no request was skipped.
impl fmt::Display for SkippedRequests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut reasons = Vec::new();
        let other_hosts = format!(
            "to other hosts than {}",
            self.chosen_host.as_deref().unwrap_or("any on the web").escape_debug()
        );
        for (count, why) in [
            (self.unsafe_methods, "with unsafe methods"),
            (self.other_hosts, &other_hosts),
            (self.unreadable, "unreadable"),
        ] {
            if count > 0 {
                reasons.push(format!("{count} {why}"));
            }
        }
        if reasons.is_empty() { Ok(()) } else { write!(f, " (left out: {})", reasons.join(", ")) }
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = counted(self.requests.len() as u64, "request");
        write!(f, "{requests} over {}{}", show_duration(self.length()), self.skipped)
    }
}

/// The requests may hold secrets, so only the summary is shown.
impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
