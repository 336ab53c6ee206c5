//! Tests of drafting from an exploration's map.

use serde_json::{Value, json};

use super::*;

const DB: &str = "127.0.0.1:5432";
const STOCK: &str = "127.0.0.1:9000";
const PAY: &str = "api.pay.io:443";

fn seen(address: &str, protocol: &str, tls: bool) -> Value {
    json!({ "address": address, "protocol": protocol, "tls": tls, "callers": [], "operations": [] })
}

fn front(operation: &str, calls: &[&str]) -> Value {
    let calls = calls.iter().map(|address| json!({ "dependency": address, "operation": "GET /" }));
    json!({ "address": "127.0.0.1:8300", "operation": operation, "calls": Vec::from_iter(calls) })
}

fn map_text(dependencies: &[Value], fronts: &[Value]) -> String {
    let map = json!({
        "verdict": "pass", "map_only": true, "dependencies": dependencies,
        "front_requests": fronts, "call_sites": [], "cases": { "planned": 0, "run": 0 },
        "findings": [], "notes": [], "duration_ms": 1,
    });
    serde_json::to_string_pretty(&map).unwrap()
}

fn shop_map() -> String {
    let mut remote = seen("203.0.113.9:25", "tcp", false);
    remote["untouched"] = "it is not on this machine".into();
    let dependencies = [
        seen(DB, "postgres", true),
        seen(STOCK, "http2", false),
        seen(PAY, "http", true),
        seen("127.0.0.1:7002", "redis", true),
        seen("node:*", "http", false),
        remote,
    ];
    let fronts = [
        front("POST /echo", &[]),
        front("GET /orders", &[DB, STOCK]),
        front("POST /orders/{id}/ship", &[DB, STOCK]),
        front("POST /orders", &[DB, DB, STOCK]),
        front("PUT /orders/{id}", &[PAY, "node:*"]),
    ];
    map_text(&dependencies, &fronts)
}

fn draft_from(map: &[u8], options: InitOptions) -> (tempfile::TempDir, Result<InitReport>) {
    let settings = "STOCK_URL=http://localhost:9000\nUNUSED_URL=http://localhost:9001\n\
        PAY_URL=https://api.pay.io/v1\nDATABASE_URL=postgres://me:hunter2@db/shop";
    let compose =
        "services:\n  db: { image: postgres, ports: ['5432:5432'] }\n  mq: { image: nats }";
    let project = project(&[(".env", settings), ("compose.yaml", compose)]);
    let path = project.path().join("map.json");
    fs::write(&path, map).unwrap();
    let report =
        init(project.path(), &InitOptions { map: Some(path), first_port: 7001, ..options });
    (project, report)
}

#[test]
fn the_map_gives_the_dependencies_and_the_load_and_the_files_give_names() {
    let options = InitOptions { start: Some("./serve".into()), ..InitOptions::default() };
    let (project, report) = draft_from(shop_map().as_bytes(), options);
    let report = report.unwrap();
    let expected = [
        "database postgres 127.0.0.1:5432",
        "stock http2 127.0.0.1:9000",
        "pay http api.pay.io:443",
        "redis redis 127.0.0.1:7002",
        "tcp-25 tcp 203.0.113.9:25",
    ];
    assert_eq!(proxies(&report), expected);
    assert_eq!(report.load, "POST http://127.0.0.1:8300/orders");
    assert_noted(&report, "node:* was left out");
    assert_noted(&report, "203.0.113.9:25: it is not on this machine");
    assert_noted(&report, "No request in the map calls 127.0.0.1:7002");
    for unwanted in ["hunter2", "UNUSED", "Compose does not", "brownout explore"] {
        assert!(!everything(&report).contains(unwanted), "{unwanted}");
    }

    let read = |name: &str| fs::read_to_string(project.path().join(FOLDER).join(name)).unwrap();
    let campaign = read("campaign.toml");
    assert!(campaign.contains(r#"deny = ["api.pay.io", "203.0.113.9"]"#), "{campaign}");
    assert!(campaign.contains("export STOCK_URL=http://127.0.0.1:7003\n"), "{campaign}");
    assert!(read("scenarios/pay-reset.toml").contains("8300/orders/1\"\nmethod = \"PUT\""));
    assert!(read("policy.toml").contains("https://api.pay.io:443"));
    assert_eq!(read("policy.toml").matches("upstream_tls").count(), 1);
    let policy = Policy::from_toml(read("policy.toml").as_bytes()).unwrap();
    for path in report.written.iter().filter(|path| path.parent().unwrap().ends_with("scenarios")) {
        admit(&Scenario::from_toml(&fs::read(path).unwrap(), "case").unwrap(), &policy).unwrap();
    }
}

#[test]
fn a_given_url_or_method_wins_in_every_case() {
    let url = brownout_policy::address::HttpUrl::parse("http://127.0.0.1:81/orders").ok();
    for (url, method, load) in [
        (url.clone(), None, "POST http://127.0.0.1:81/orders"),
        (url, Some("patch".into()), "PATCH http://127.0.0.1:81/orders"),
        (None, Some("get".into()), "GET http://127.0.0.1:8300/orders"),
    ] {
        let options = InitOptions { url, method, ..InitOptions::default() };
        let (_project, report) = draft_from(shop_map().as_bytes(), options);
        let report = report.unwrap();
        assert_eq!(report.load, load);
        assert_noted(&report, "does not call api.pay.io:443, but PUT /orders/{id} does");
        assert!(!everything(&report).contains("/orders/1"));
    }
}

#[test]
fn a_map_with_no_request_to_the_service_leaves_the_load_a_guess() {
    let map = map_text(&[seen(DB, "postgres", false)], &[]);
    let report = draft_from(map.as_bytes(), InitOptions::default()).1.unwrap();
    assert_noted(&report, "The map has no request");
}

#[test]
fn a_map_is_read_as_windows_saves_it() {
    let text = format!("\u{feff}{}", shop_map().replace('\n', "\r\n"));
    let little_endian = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big_endian = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [little_endian, big_endian, text.into_bytes()] {
        assert_eq!(draft_from(&bytes, InitOptions::default()).1.unwrap().dependencies.len(), 5);
    }
}

#[test]
fn a_bad_map_is_refused_with_its_name_and_the_cause() {
    for (text, cause) in [
        (" \n".into(), "it is empty"),
        ("KEY=hunter2".into(), "it is not JSON at line 1"),
        (shop_map()[..200].into(), "cut off"),
        ("{}".into(), "missing field `verdict`"),
        (r#"{"verdict": "hunter2"}"#.into(), "it is not an exploration"),
        (map_text(&[seen("me:hunter2@db:1", "tcp", false)], &[]), "dependency 1 has an address"),
        (map_text(&[seen(DB, "gopher", false)], &[]), "dependency 1 has a protocol"),
        (map_text(&[seen("node:*", "http", false)], &[]), "nothing to draft"),
    ] {
        let text: String = text;
        let (project, report) = draft_from(text.as_bytes(), InitOptions::default());
        let error = report.unwrap_err().to_string();
        assert!(error.contains("map.json") && error.contains(cause), "{error}");
        assert!(!error.contains("hunter2") && !project.path().join(FOLDER).exists(), "{error}");
    }
}
