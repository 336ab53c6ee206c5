//! The schema of a scenario.

use serde_json::{Value, json};

use super::{
    Key, choice, client_tls, document, duration, flag, list, map, number, share, table, text,
    whole, word_or_number,
};
use crate::fault::Kind;
use crate::findings::FindingKind;

pub fn scenario() -> Value {
    let capacity = [
        ("max_rate", number(), "Never offer more"),
        ("at_least", number(), "Fail if the knee is below this"),
        ("rest", duration(), "Between trials"),
        ("max_duration", duration(), "For the whole search"),
    ];
    let findings = [
        ("enabled", flag(), "With false, no traffic is copied or read"),
        ("max_attempts", whole(), "More than this is a retry storm"),
        ("idempotency_headers", list(text()), "Headers that hold an idempotency key"),
        (
            "trust_idempotency_keys",
            flag(),
            "A repeated key is honoured unless the answers show otherwise",
        ),
        ("paths", list(text()), "Templates such as /users/{name}"),
        ("safe_to_repeat", list(text()), "Templates and commands that are never taken for writes"),
    ];
    document(
        "Brownout scenario",
        table(
            &[],
            [
                ("name", text(), "By default the file's"),
                ("hypothesis", text(), "What the run is meant to show"),
                ("baseline", duration(), "A lead-in with no faults"),
                ("recovery", duration(), "The longest wait for recovery"),
                ("recovery_target", duration(), "The run fails if recovery takes longer"),
                ("seed", whole(), "Seeds the load and the faults' draws"),
                (
                    "fail_on",
                    list(choice(FindingKind::ALL.map(FindingKind::name))),
                    "Findings that fail the run",
                ),
                ("findings", table(&[], findings), "How bugs are recognised"),
                ("load", load(), "Requests that Brownout sends"),
                (
                    "capacity",
                    table(&[], capacity),
                    "Searches for the rate at which the objective stops holding",
                ),
                ("check", list(check()), "One request with a verdict of its own"),
                ("fault", list(fault()), "One bounded fault"),
                ("objective", objective(), "What callers must get"),
                (
                    "invariant",
                    list(condition(Some(("always", flag(), "It must hold all through the run")))),
                    "Must hold once the traffic has ended",
                ),
                ("abort_if", list(condition(None)), "Ends every fault when it comes true"),
            ],
        ),
    )
}

fn secret() -> Value {
    json!({ "anyOf": [table(&["env"], [("env", text(), "A variable on the agent")]), { "type": ["string", "number", "boolean"] }] })
}

fn measure() -> Key<'static> {
    ("measure", choice(["proxy", "load", "upstream"]), "Where it is measured")
}

fn comparisons() -> impl Iterator<Item = Key<'static>> {
    let keys = ["equals", "not_equals", "below", "at_most", "at_least", "above"];
    keys.into_iter().map(|key| (key, json!({}), "What the value is compared with"))
}

fn aim() -> [Key<'static>; 5] {
    [
        ("url", text(), "Where it goes"),
        ("proxy", text(), "Instead: a proxy of the policy"),
        ("path", text(), "With a proxy"),
        ("protocol", choice(["http", "http2", "grpc", "tcp"]), "What it speaks"),
        ("tls", client_tls(), "For https://"),
    ]
}

fn request() -> [Key<'static>; 6] {
    [
        ("method", text(), "GET, or POST with a body"),
        ("headers", map(secret()), "Text, or { env = \"NAME\" }"),
        ("body", secret(), "Text, with {{seq}} and {{uuid}} filled in"),
        ("body_file", text(), "A binary body"),
        ("body_base64", text(), "A binary body"),
        ("message_file", text(), "One encoded gRPC message"),
    ]
}

fn load() -> Value {
    let stage = [
        ("rate", number(), "Requests a second"),
        ("duration", duration(), "How long"),
        ("ramp", flag(), "Move to the rate evenly"),
    ];
    let choice_of_request = [
        ("path", text(), "In place of the load's"),
        ("weight", number(), "How often it is chosen"),
    ];
    let own = [
        ("rate", number(), "Requests a second"),
        ("duration", duration(), "From the end of the baseline"),
        ("arrivals", choice(["even", "poisson"]), "How requests are spaced"),
        ("timeout", duration(), "A request unanswered for this long has failed"),
        ("max_in_flight", whole(), "Requests past this many are not sent"),
        ("stage", list(table(&["rate", "duration"], stage)), "One rate for a time"),
        (
            "request",
            list(table(&[], choice_of_request.into_iter().chain(request()))),
            "One of a mix",
        ),
        ("replay", text(), "An access log or a HAR file"),
        ("speed", number(), "A multiple of the recording's pace"),
        ("unsafe_methods", flag(), "Also replay what is not a GET, HEAD or OPTIONS"),
        ("host", text(), "Whose requests to take from a HAR file"),
    ];
    table(&[], own.into_iter().chain(aim()).chain(request()))
}

fn check() -> Value {
    let own = [
        ("name", text(), "For the report"),
        ("status", list(whole()), "By default any 2xx"),
        ("pointer", text(), "A JSON pointer into the answer"),
        ("service", text(), "For a gRPC health check"),
        ("max_ms", number(), "The longest that it may take"),
        ("timeout", duration(), "When it gives up"),
        ("when", text(), "before, after, or a time from the end of the baseline"),
    ];
    table(&[], own.into_iter().chain(aim()).chain(request()).chain(comparisons()))
}

fn fault() -> Value {
    let matcher = [
        ("method", text(), "An HTTP method"),
        ("path", text(), "The whole path, without its query"),
        ("path_prefix", text(), "The start of the path"),
        ("header", map(word_or_number()), "Headers with exactly these values"),
        ("command", list(text()), "For Redis and PostgreSQL"),
    ];
    table(
        &["proxy", "kind", "ttl"],
        [
            ("proxy", text(), "A proxy of the policy"),
            (
                "kind",
                choice(Kind::ALL.iter().map(|kind| kind.name()).chain(["errors"])),
                "`brownout faults menu` says what each does",
            ),
            ("ttl", duration(), "How long it lasts"),
            ("at", duration(), "When it starts, after the baseline"),
            ("share", share(), "The part of the matching requests that it hits"),
            ("count", whole(), "It ends after this many hits"),
            ("match", table(&[], matcher), "Which requests"),
            ("direction", choice(["answer", "request"]), "Which way it acts"),
            ("delay", duration(), "latency, slow_close, blackhole"),
            ("jitter", duration(), "latency: evenly either way"),
            ("p50", duration(), "latency: the median"),
            ("p99", duration(), "latency: the 99th percentile"),
            ("bytes_per_second", whole(), "throttle"),
            ("per", choice(["connection", "proxy"]), "throttle: who has that rate"),
            ("bytes", whole(), "slice: the size of a piece"),
            ("gap", duration(), "slice: between pieces"),
            ("status", whole(), "error: the HTTP status"),
            ("grpc_code", word_or_number(), "error: by name or number"),
            ("code", word_or_number(), "error: a SQLSTATE, or the first word of a Redis error"),
            ("retry_after", duration(), "error"),
            ("body", text(), "error"),
            ("headers", map(word_or_number()), "error"),
            ("after_bytes", whole(), "truncate, blackhole: these still pass"),
            (
                "on_data",
                flag(),
                "blackhole: the delay starts with the first byte that is discarded",
            ),
            ("reset", flag(), "blackhole: end with a reset"),
            ("loss_rate", share(), "packet_loss"),
            ("correlation", share(), "packet_loss: added to the rate right after a loss"),
        ],
    )
}

fn objective() -> Value {
    table(
        &[],
        [
            ("success_rate", share(), "The least share of successes"),
            ("p99_ms", number(), "At most one request in a hundred takes longer"),
            ("window", duration(), "Over which it is judged"),
            measure(),
            ("stop_on_breach", flag(), "A breach ends every fault"),
            ("min_requests", whole(), "Fewer count as this many"),
            ("ok_statuses", list(whole()), "HTTP statuses that are successes"),
            ("ok_grpc_codes", list(word_or_number()), "gRPC codes that are successes"),
            ("ok_errors", list(word_or_number()), "A database's errors that are successes"),
        ],
    )
}

fn condition(more: Option<Key<'static>>) -> Value {
    let own = [
        ("name", text(), "For the report"),
        (
            "figure",
            choice(["success_rate", "failures", "requests", "p50_ms", "p99_ms", "max_ms"]),
            "Something that the run measures",
        ),
        measure(),
        ("proxy", text(), "Whose figure"),
        ("window", duration(), "Over which a figure is measured"),
        ("url", text(), "Instead of a figure: a GET that answers with JSON"),
        ("pointer", text(), "A JSON pointer into that"),
        ("headers", map(secret()), "Text, or { env = \"NAME\" }"),
        ("timeout", duration(), "For each look"),
        ("every", duration(), "Between looks"),
        ("settle", duration(), "How long work under way may take to make it hold"),
    ];
    table(&[], own.into_iter().chain(more).chain(comparisons()))
}
