//! The scenarios that `init` drafts for each dependency. Each has a hypothesis, and a finding or an
//! invariant that fails the run when the hypothesis is false.

use brownout_policy::policy_file::Protocol;

use super::dependency::Dependency;

/// How many requests each fault hits. This is one more than `max_attempts`, so that a retry storm can
/// show, and enough for a sure `timeout_inversion`. It is below the five failures in a row at which
/// circuit breakers usually open.
const FAULT_COUNT: u32 = 4;

pub(super) struct CaseTemplate {
    pub name: &'static str,
    hypothesis: &'static str,
    fault: &'static str,
    needs_http: bool,
    /// Whether the hypothesis rests on recognising a retry, which plain TCP does not allow.
    needs_requests: bool,
    /// How many of the service's own requests may fail.
    allowed_failures: u32,
}

const CASE_TEMPLATES: [CaseTemplate; 7] = [
    CaseTemplate {
        name: "timeout",
        hypothesis: "is slow, the service gives up before its own callers do",
        fault: "kind = \"latency\"\ndelay = \"4s\"",
        needs_http: false,
        needs_requests: false,
        allowed_failures: FAULT_COUNT,
    },
    CaseTemplate {
        name: "rate-limited",
        hypothesis: "answers 429, the service waits as asked and takes nothing for done",
        fault: "kind = \"error\"\nstatus = 429\ngrpc_code = \"resource_exhausted\"\nretry_after = \"1s\"",
        needs_http: true,
        needs_requests: true,
        allowed_failures: FAULT_COUNT,
    },
    CaseTemplate {
        name: "malformed",
        hypothesis: "answers with a body that does not parse, only that request suffers",
        fault: "kind = \"malformed\"",
        needs_http: true,
        needs_requests: false,
        allowed_failures: FAULT_COUNT,
    },
    CaseTemplate {
        name: "cut",
        hypothesis: "has its answer cut off, no work is done twice",
        fault: "kind = \"truncate\"\nafter_bytes = 1",
        needs_http: false,
        needs_requests: true,
        allowed_failures: FAULT_COUNT,
    },
    CaseTemplate {
        name: "duplicate",
        hypothesis: "gets a request twice, the service goes on as before",
        fault: "kind = \"duplicate\"",
        needs_http: true,
        needs_requests: false,
        allowed_failures: 0,
    },
    CaseTemplate {
        name: "lost-answer",
        hypothesis: "does the work and its answer is lost, no work is done twice",
        fault: "kind = \"drop_answer\"",
        needs_http: false,
        needs_requests: true,
        allowed_failures: FAULT_COUNT,
    },
    CaseTemplate {
        name: "reset",
        hypothesis: "resets the connection, the service retries or says that it failed",
        fault: "kind = \"drop\"",
        needs_http: false,
        needs_requests: false,
        allowed_failures: FAULT_COUNT,
    },
];

pub(super) fn for_protocol(protocol: Protocol) -> impl Iterator<Item = &'static CaseTemplate> {
    CASE_TEMPLATES.iter().filter(move |case| protocol.is_http() || !case.needs_http)
}

impl CaseTemplate {
    /// `request` is the lines of `[load]` that say what to send.
    pub fn scenario(&self, dependency: &Dependency, request: &str) -> String {
        let Dependency { name, protocol, .. } = dependency;
        let is_wanted = |line: &&str| *protocol == Protocol::Grpc || !line.starts_with("grpc_code");
        let fault = Vec::from_iter(self.fault.lines().filter(is_wanted)).join("\n");
        let hypothesis = match self.hypothesis.split_once(", ") {
            Some((event, _)) if self.needs_requests && !protocol.has_requests() => {
                format!("{event}, only that request suffers")
            }
            _ => self.hypothesis.into(),
        };
        let allowed_failures = self.allowed_failures;
        format!(
            r#"hypothesis = "When {name} {hypothesis}."
baseline = "1s"
recovery = "15s"
fail_on = ["double_write", "lost_write", "retry_storm", "ignored_retry_after", "timeout_inversion", "no_recovery"]

[load]
{request}rate = 20
duration = "4s"
timeout = "3s"

[[fault]]
proxy = "{name}"
{fault}
count = {FAULT_COUNT}
ttl = "4s"

# This ends the fault if the harm spreads, and times the recovery. The invariants are stricter.
[objective]
success_rate = 0.8
window = "2s"
min_requests = 30
measure = "load"

# A clean error is allowed for each request that the fault breaks. Lower this if the service must hide them.
[[invariant]]
name = "no other request fails"
figure = "failures"
at_most = {allowed_failures}

[[invariant]]
name = "no caller waits until its own timeout"
figure = "max_ms"
below = 2950

# Add one that compares the service's own counts, to show that the work came out right:
# [[invariant]]
# url = "http://127.0.0.1:9000/stats"
# pointer = "/shipments"
# equals = {{ url = "http://127.0.0.1:8080/stats", pointer = "/orders" }}
"#
        )
    }
}
