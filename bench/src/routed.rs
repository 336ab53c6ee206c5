//! Compares CPU use with HAProxy while each picks the last of three routes and one of three checked replicas.

use anyhow::{Context, Result};

use crate::config::BenchConfig;
use crate::contender::{Contender, TrafficKind};
use crate::process::free_addresses;
use crate::rounds::{SMALL_BODY_BYTES, WRK_REQUESTS, compare};
use crate::traffic::origin;

pub async fn against_haproxy(bench: &BenchConfig) -> Result<(String, String)> {
    let [one, two, three] = [(); 3].map(|()| origin(SMALL_BODY_BYTES));
    let (one, two, three, listen) = (one?, two?, three?, free_addresses(2)?);
    // Nothing listens there, so a request that took a wrong route would fail the row.
    let nowhere = "127.0.0.1:1";
    let policy = format!(
        "agent = {{ driver = '{}', workers = 1, api = '127.0.0.1:0', metrics = '127.0.0.1:0' }}
        [[proxy]]
        name = 'edge'
        listen = '{}'
        upstream = 'http://{nowhere}'
        route = [
            {{ host = 'admin.test', upstream = 'http://{nowhere}' }},
            {{ path_prefix = '/static', upstream = 'http://{nowhere}' }},
            {{ host = '127.0.0.1', path_prefix = '/price', health.path = '/', upstream = ['http://{one}', 'http://{two}', 'http://{three}'] }},
        ]",
        bench.driver, listen[0]
    );
    let rules = "mode http
        use_backend nowhere if { req.hdr(host),host_only -m str admin.test }
        use_backend nowhere if { path_beg /static }
        use_backend replicas if { req.hdr(host),host_only -m str 127.0.0.1 } { path_beg /price }";
    let backends = format!(
        "backend nowhere
        mode http
        backend replicas
        mode http
        http-reuse always
        balance roundrobin
        option httpchk GET /
        server one {one} check inter 1s
        server two {two} check inter 1s
        server three {three} check inter 1s
"
    );
    let config = include_str!("../peers/haproxy.cfg")
        .replace("{options}", rules)
        .replace("{listen}", &listen[1].to_string())
        .replace("{origin}", nowhere)
        + &backends;
    let agent = [
        bench.program.to_str().context("the path to brownout is not UTF-8")?,
        "agent",
        "--policy",
        "policy",
    ];
    let contenders = [
        Contender::start((bench, 1), "Brownout", listen[0], &[("policy", policy)], &agent, None)?,
        Contender::start(
            (bench, 1),
            "HAProxy",
            listen[1],
            &[("config", config)],
            &["haproxy", "-db", "-f", "config"],
            None,
        )?,
        // It routes nothing, and so shows the least that any proxy could cost in the same rounds.
        Contender::floor(bench, one)?,
    ];
    compare(bench, &contenders, TrafficKind::Http, WRK_REQUESTS, bench.rounds).await
}
