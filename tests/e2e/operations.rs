//! Metrics, health, structured logs and the access log.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const MONITORED: &str = "workers = 2\nmetrics = '127.0.0.1:0'";

fn entries(setup: &Setup, file: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(setup.path(file)).unwrap_or_default();
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn metrics_count_traffic_faults_and_the_budget_in_and_between_runs() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http())
        .unbounded()
        .with("[budget]\nrefill_every = '1h'")
        .agent_lines(MONITORED);
    let agent = setup.agent();
    let mut client = agent.connect();
    (0..5).for_each(|_| assert_eq!(client.ask(GET).status(), 200));
    assert_eq!(setup.say("faults add UP error --ttl 1m").code, 0);
    (0..3).for_each(|_| assert_eq!(client.ask(GET).status(), 503));
    for line in [
        r#"requests_total{proxy="up",measure="proxy"} 8"#,
        r#"requests_total{proxy="up",measure="upstream"} 5"#,
        r#"failures_total{proxy="up",measure="proxy",cause="fault"} 3"#,
        r#"request_duration_seconds_bucket{proxy="up",measure="proxy",le="10"} 8"#,
        r#"connections{proxy="up"} 1"#,
        r#"faults_live{proxy="up",kind="error"} 1"#,
        r#"fault_hits_total{proxy="up",kind="error"} 3"#,
        "budget_tokens 58",
        "platform_linked 1",
    ] {
        agent.await_metric(line);
    }
    setup.say("faults stop");
    agent.await_metric(r#"faults_live{proxy="up",kind="error"} 0"#);
    agent.await_metric(r#"runs_finished_total{status="cancelled"} 1"#);
}

#[test]
fn a_few_long_lived_connections_spread_evenly_over_the_shards() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).agent_lines("workers = 4\nmetrics = '127.0.0.1:0'");
    let (agent, mut clients) = (setup.agent(), Vec::new());
    for each in 1..=3 {
        for _ in 0..4 {
            clients.push(agent.connect());
            assert_eq!(clients.last_mut().unwrap().ask(GET).status(), 200);
        }
        for shard in 0..4 {
            agent.await_metric(&format!(r#"shard_connections{{shard="{shard}"}} {each}"#));
        }
    }
    drop(clients);
    agent.await_metric(r#"connections{proxy="up"} 0"#);
}

#[test]
fn a_runs_idea_of_success_ends_with_it() {
    let origin = Origin::answering(|_| answer(503, ""));
    let setup = Setup::to(&origin.http()).agent_lines(MONITORED);
    let scenario = "baseline = '0s'\nload = { proxy = 'up', rate = 10, duration = '100ms' }\nobjective = { success_rate = 1, ok_statuses = [503], min_requests = 1 }";
    let agent = setup.write("s.toml", scenario).agent();
    setup.say("run s.toml");
    agent.connect().ask(GET);
    agent.await_metric(r#"failures_total{proxy="up",measure="proxy",cause="status"} 1"#);
}

#[test]
fn a_draining_agent_is_healthy_and_not_ready() {
    let origin = Origin::manual();
    let agent = Setup::to(&origin.http()).agent_lines(MONITORED).agent();
    assert_eq!(["/healthz", "/readyz"].map(|path| agent.monitor(path).status()), [200, 200]);
    let mut client = agent.connect();
    client.send(GET);
    let mut upstream = origin.accept();
    agent.signal(Signal::SIGTERM);
    eventually("it is not ready", || agent.monitor("/readyz").status() == 503);
    assert_eq!(agent.monitor("/healthz").status(), 200);
    upstream.send(OK);
    assert_eq!(client.message().status(), 200);
}

#[test]
fn a_structured_log_is_json_on_every_line() {
    let setup = Setup::to("http://127.0.0.1:1");
    let agent = setup.start(&["agent", "--policy", "policy.toml", "--log-format", "json"]).ready();
    agent.connect().ask(GET);
    let agent = agent.after("trouble");
    setup.say("faults add up latency --delay 1ms --ttl 100ms");
    let lines: Vec<Value> = agent
        .after("run_finished")
        .stderr
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(lines.iter().all(|line| line["time"].is_string() && line["message"].is_string()));
    let find = |event: &str| lines.iter().find(|line| line["event"] == event).unwrap();
    assert!(
        find("trouble")["level"] == "warning"
            && find("fault_ended")["ended_by"] == "ttl"
            && find("fault_started")["run"] == find("run_finished")["run"]
    );
}

#[test]
fn the_access_log_has_every_exchange_and_none_of_its_values_across_a_rotation() {
    let (origin, echo) = (Origin::ok(), Origin::echo());
    let redis =
        Origin::serving(|mut conn| drop(conn.expect("GET hunter2\r\n").send("$-1\r\n").rest()));
    let others = format!(
        "[[proxy]]\nname = 'raw'\nupstream = '{}'\n[[proxy]]\nname = 'cache'\nupstream = '{}'\nprotocol = 'redis'",
        echo.tcp(),
        redis.tcp()
    );
    let setup = Setup::to(&origin.http())
        .unbounded()
        .with(&others)
        .agent_lines("access_log = 'access.log'");
    let agent = setup.agent();
    agent
        .connect()
        .ask("GET /orders/1042?token=hunter2 HTTP/1.1\r\nHost: test\r\nCookie: hunter2\r\n\r\n");
    eventually("it is logged", || entries(&setup, "access.log").len() == 1);
    std::fs::rename(setup.path("access.log"), setup.path("access.log.1")).unwrap();
    let agent = agent.reloading(&setup, "reloaded");
    setup.say("faults add up error --ttl 1m");
    agent.connect().ask(post(b"hunter2"));
    Conn::to(agent.address_of("raw")).send("hunter2").half_close().rest();
    Conn::to(agent.address_of("cache")).send("GET hunter2\r\n").expect("$-1\r\n");
    agent.signal(Signal::SIGTERM);
    agent.wait();

    let mut all = [entries(&setup, "access.log.1"), entries(&setup, "access.log")].concat();
    all[1..].sort_by_key(|entry| entry["proxy"].to_string());
    for entry in all.iter_mut().filter_map(Value::as_object_mut) {
        assert!(
            entry.remove("time").unwrap().is_string() && entry.remove("ms").unwrap().is_number()
        );
    }
    assert_eq!(
        json!(all),
        json!([
            { "proxy": "up", "method": "GET", "path": "/orders/{id}", "status": 200, "faulted": false },
            { "proxy": "cache", "method": "GET", "faulted": false },
            { "proxy": "raw", "faulted": false },
            { "proxy": "up", "method": "POST", "path": "/", "status": 503, "failed_by": "fault", "faulted": true },
        ])
    );
}

#[test]
fn an_access_log_that_cannot_be_written_costs_no_request() {
    let origin = Origin::ok();
    let agent = Setup::to(&origin.http())
        .agent_lines(&format!("{MONITORED}\naccess_log = '/dev/full'"))
        .agent();
    assert_eq!(agent.connect().ask(GET).status(), 200);
    agent.await_metric("access_log_dropped_total 1");
    Setup::to(&origin.http())
        .agent_lines("access_log = 'no/such/folder'")
        .say("agent --policy policy.toml --json")
        .expect(2, "cannot open the access log");
}

#[test]
fn an_agent_with_one_worker_may_run_on_every_core_that_it_was_given() {
    let allowed_cores = |task: &std::path::Path| {
        let status = std::fs::read_to_string(task.join("status")).unwrap();
        status.lines().find(|line| line.starts_with("Cpus_allowed_list:")).unwrap().to_owned()
    };
    let origin = Origin::ok();
    let agent = Setup::to(&origin.http()).agent_lines("workers = 1").agent();
    let process = std::path::PathBuf::from(format!("/proc/{}", agent.pid()));
    let mut tasks = process.join("task").read_dir().unwrap().map(|task| task.unwrap().path());
    let shard = tasks
        .find(|task| {
            std::fs::read_to_string(task.join("comm")).is_ok_and(|name| name == "shard-0\n")
        })
        .unwrap();
    assert_eq!(allowed_cores(&shard), allowed_cores(&process));
}
