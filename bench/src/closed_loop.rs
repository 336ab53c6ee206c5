//! Measures the load generator's requests per CPU second in a closed loop: on databases against their
//! own tools, and in a journey against plain requests.

use std::future::poll_fn;

use anyhow::{Context, Result, ensure};
use brownout_proxy::io::Socket;
use serde_json::Value;

use crate::config::BenchConfig;
use crate::database_servers::{Postgres, start_redis};
use crate::generator::{number, run_pinned};
use crate::stats::{median, paired_ratio};
use crate::tools::sharing_core;
use crate::traffic::{fill, listen};

const SECONDS: u32 = 3;
const USERS: u32 = 50;
const REDIS_REQUESTS: u32 = 300_000;
const TOKEN: &str = "c2VjcmV0LXRva2VuLW9mLW9uZS11c2Vy";

pub async fn against_redis_benchmark(bench: &BenchConfig) -> Result<(String, String)> {
    let (_server, address) = start_redis()?;
    let load =
        format!("url = 'redis://{address}'\nconnections = {USERS}\ncommand = ['INCR', 'counter']");
    let command = format!(
        "redis-benchmark -p {} -c {USERS} -n {REDIS_REQUESTS} --csv INCR counter",
        address.port()
    );
    let theirs = async || {
        let (output, cpu) = run_pinned(bench, &Vec::from_iter(command.split(' '))).await?;
        ensure!(output.contains("INCR counter"), "redis-benchmark: {output}");
        Ok(f64::from(REDIS_REQUESTS) / cpu)
    };
    sharing_core(take_turns(
        bench,
        ("Brownout", async || run_users(bench, &load).await),
        ("redis-benchmark", theirs),
    ))
    .await
}

/// Both parse, bind and execute each time.
pub async fn against_pgbench(bench: &BenchConfig) -> Result<(String, String)> {
    let (server, script) = (Postgres::start()?, tempfile::NamedTempFile::new()?);
    std::fs::write(&script, "SELECT :client_id::int")?;
    let url = format!("postgres://postgres@{}/postgres", server.address);
    let load = format!(
        "url = '{url}'\nconnections = {USERS}\nquery = 'SELECT $1::int'\nparams = ['{{{{seq}}}}']"
    );
    let command = format!(
        "{} -n -M extended -c {USERS} -T {SECONDS} -f {} {url}",
        server.program("pgbench").display(),
        script.path().display()
    );
    let theirs = async || {
        let (output, cpu) = run_pinned(bench, &Vec::from_iter(command.split(' '))).await?;
        let count = output
            .lines()
            .find_map(|line| line.strip_prefix("number of transactions actually processed: "));
        Ok(count.with_context(|| format!("pgbench: {output}"))?.parse::<f64>()? / cpu)
    };
    sharing_core(take_turns(
        bench,
        ("Brownout", async || run_users(bench, &load).await),
        ("pgbench", theirs),
    ))
    .await
}

/// The plain requests are the journey's own, with their values written in and their responses unread.
pub async fn journey_cost(bench: &BenchConfig) -> Result<(String, String)> {
    let origin = listen(respond_with_json)?;
    let load = |table: &str, [token, id]: [&str; 2], [first, second]: [&str; 2]| {
        let signed_in = format!("headers.authorization = 'Bearer {token}'");
        format!(
            "url = 'http://{origin}'\n{table} = [
                {{ path = '/login', body = '{{\"email\": \"a@shop.test\"}}' {first} }},
                {{ path = '/orders', body = '{{\"sku\": \"mug\"}}', {signed_in} {second} }},
                {{ path = '/orders/{id}', {signed_in} }},
            ]"
        )
    };
    let plain = load("request", [TOKEN, "1042"], ["", ""]);
    let journey = load(
        "step",
        ["{{token}}", "{{id}}"],
        [", capture.token = '$.token'", ", capture.id = '$.id', expect.status = 200"],
    );
    take_turns(
        bench,
        ("plain", async || run_users(bench, &plain).await),
        ("in a journey", async || run_users(bench, &journey).await),
    )
    .await
}

/// Each side gives its requests per CPU second. The result is the first divided by the second.
async fn take_turns(
    bench: &BenchConfig,
    one: (&str, impl AsyncFn() -> Result<f64>),
    other: (&str, impl AsyncFn() -> Result<f64>),
) -> Result<(String, String)> {
    let (mut firsts, mut seconds) = (Vec::new(), Vec::new());
    for _ in 0..bench.rounds.div_ceil(2) {
        firsts.push(one.1().await?);
        seconds.push(other.1().await?);
    }
    let details = format!(
        "{} {:.0} and {} {:.0} requests a CPU second",
        one.0,
        median(&firsts),
        other.0,
        median(&seconds)
    );
    Ok((paired_ratio(&firsts, &seconds), details))
}

/// The CPU time includes starting the program and storing the run.
async fn run_users(bench: &BenchConfig, load: &str) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let [scenario, policy, state] =
        ["scenario", "policy", "state"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&scenario, format!("[load]\nusers = {USERS}\nduration = '{SECONDS}s'\n{load}"))?;
    std::fs::write(
        &policy,
        format!("agent.driver = '{}'\nwork = {{ load = true, max_rate = 1000000 }}", bench.driver),
    )?;
    let (state, program) = (format!("BROWNOUT_STATE={state}"), bench.program.to_string_lossy());
    let (output, cpu) = run_pinned(
        bench,
        &["env", &state, &program, "run", &scenario, "--policy", &policy, "--json"],
    )
    .await?;
    let measured = &serde_json::from_str::<Value>(&output)?["result"]["measured"]["load"];
    ensure!(measured["failures"] == 0, "requests failed: {output}");
    Ok(number(&measured["requests"])? / cpu)
}

async fn respond_with_json(mut socket: Socket) -> Result<()> {
    let body =
        format!(r#"{{"id": 1042, "token": "{TOKEN}", "status": "placed", "total": "12.50"}}"#);
    let response = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    loop {
        let is_whole = |request: &[u8]| {
            request.ends_with(if request.starts_with(b"GET") { b"\r\n\r\n" } else { b"}" })
        };
        while !is_whole(socket.input()) {
            fill(&mut socket).await?;
        }
        socket.consume(socket.input().len());
        socket.write(response.as_bytes());
        poll_fn(|cx| socket.poll_flush(cx)).await?;
    }
}
