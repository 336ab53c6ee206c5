//! The schema of a policy.

use serde_json::Value;

use super::{
    Key, choice, client_tls, document, duration, flag, list, map, number, share, table, text,
    whole, word_or_number,
};
use crate::policy_file::Protocol;

pub fn policy() -> Value {
    let agent = [
        ("name", text(), "Names the agent in a run's record"),
        (
            "environment",
            text(),
            "Any but development, dev, local, test, ci and staging is production",
        ),
        ("production", flag(), "Whether a person confirms every fault"),
        ("labels", map(text()), "By which a run selects several agents"),
        ("workers", whole(), "Shards. By default one for each core"),
        ("driver", choice(["auto", "io_uring", "epoll"]), "How to do I/O"),
        ("api", text(), "Where the embedded platform listens"),
        ("metrics", text(), "Where metrics, health and readiness are served"),
        ("access_log", text(), "A file for the access log"),
    ];
    let work = [
        ("faults", flag(), "Without it, the proxies only pass traffic"),
        ("load", flag(), "Whether Brownout may send traffic of its own"),
        ("targets", list(text()), "URLs that load, checks and probes may go to"),
        ("secrets", list(text()), "Variables that a scenario may read"),
        ("max_rate", number(), "Requests a second"),
        ("max_concurrent_jobs", whole(), "Runs at one time"),
    ];
    let budget = [
        ("capacity", whole(), "Tokens that faults can spend"),
        ("refill_every", duration(), "The time to earn one"),
    ];
    let platform = [
        ("url", list(text()), "The platform, or each of its replicas"),
        ("token_file", text(), "Holds what `brownout agents enrol` printed"),
        ("ca", text(), "Trust this CA instead of the system's roots"),
        ("allow_plain_http", flag(), "Allows http:// beyond loopback"),
    ];
    let toxiproxy = [
        ("listen", text(), "Where Toxiproxy's API listens"),
        (
            "ports",
            list(word_or_number()),
            "Ports and ranges that its proxies may listen on. 0 is a free one",
        ),
        (
            "upstreams",
            list(text()),
            "Domains, addresses, networks or host:port that they may reach",
        ),
        ("expose", flag(), "Whether they may listen beyond loopback"),
    ];
    document(
        "Brownout policy",
        table(
            &[],
            [
                ("agent", table(&[], agent), "This agent"),
                ("work", table(&[], work), "What it may do"),
                ("budget", table(&[], budget), "What faults may cost"),
                ("platform", table(&["url", "token_file"], platform), "The platform that it dials"),
                (
                    "toxiproxy",
                    table(&["ports", "upstreams"], toxiproxy.into_iter().chain(bounds())),
                    "Serves Toxiproxy's API",
                ),
                ("proxy", list(proxy()), "One listener and its upstream"),
            ],
        ),
    )
}

fn bounds() -> [Key<'static>; 4] {
    [
        (
            "allow_from",
            list(text()),
            "Callers' addresses or ranges. By default loopback and the private ranges",
        ),
        ("max_latency", duration(), "The most that faults add to one exchange"),
        ("max_error_share", share(), "The most that faults break at one time"),
        ("max_fault_ttl", duration(), "The longest that a fault lasts"),
    ]
}

fn proxy() -> Value {
    let tls = [
        ("cert", text(), "The certificate chain"),
        ("key", text(), "Its private key"),
        ("client_ca", text(), "Callers must show a certificate that this CA signed"),
    ];
    let own = [
        ("name", text(), "How scenarios refer to it"),
        ("listen", text(), "An IP address and port. By default a free port on loopback"),
        ("upstream", text(), "http://, https://, tcp:// or host:port"),
        ("protocol", choice(Protocol::ALL.map(Protocol::name)), "What the upstream speaks"),
        ("tls", table(&["cert", "key"], tls), "TLS from callers"),
        ("upstream_tls", client_tls(), "TLS to the upstream"),
        ("tls_passthrough", flag(), "A postgres proxy passes its callers' TLS on, unfollowed"),
        ("rewrite_host", flag(), "Sets Host to the upstream's"),
        ("fault_header", flag(), "Answers name the faults that touched them"),
        ("allow_restart", flag(), "Whether the restart fault may be used"),
        ("max_connections", whole(), "Callers at one time"),
        ("max_head_bytes", whole(), "The largest HTTP head"),
        ("connect_timeout", duration(), "For reaching the upstream"),
        ("head_timeout", duration(), "For a caller's head or handshake"),
        ("idle_timeout", duration(), "For an HTTP connection with no request open"),
    ];
    table(&["name", "upstream"], own.into_iter().chain(bounds()))
}
