//! Policies and scenarios read the same however they were saved, and mistakes are named.

use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Scenario, admit, warnings};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const POLICY: &str = r#"[agent]
environment = "staging"
driver = "io_uring"
[work]
faults = true
load = true
[[proxy]]
name = "engine"
upstream = "http://engine.internal"
protocol = "http"
max_error_share = 0.5
[[proxy]]
name = "db"
upstream = "db.internal:5432"
"#;

const SCENARIO: &str = r#"name = "checkout"
[load]
url = "http://127.0.0.1:8080/checkout"
rate = 200
method = "POST"
headers = { accept = "text/plain", x-token = "a" }
body = """
two
lines"""
[[fault]]
proxy = "engine"
kind = "drop_answer"
share = 0.2
ttl = "1m"
match = { method = "POST", path = "/pay" }
[[fault]]
proxy = "engine"
kind = "latency"
delay = "1500ms"
direction = "request"
ttl = "20s"
[[fault]]
proxy = "engine"
kind = "error"
count = 3
retry_after = "2s"
ttl = "20s"
[objective]
success_rate = 0.99
p99_ms = 300.0
measure = "load"
[findings]
paths = ["/users/{name}"]
idempotency_headers = []
[[invariant]]
url = "http://127.0.0.1:8080/stats"
pointer = "/shipments"
equals = { pointer = "/orders" }
[[abort_if]]
figure = "max_ms"
above = 5000
"#;

fn scenario(text: &str) -> Scenario {
    Scenario::from_toml(text.as_bytes(), "test").unwrap()
}

fn policy(text: &str) -> Policy {
    Policy::from_toml(text.as_bytes()).unwrap()
}

fn edit(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "{from}");
    text.replacen(from, to, 1)
}

fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        format!("\u{feff}{text}").into(),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        text.trim_end().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    for bytes in as_saved(POLICY) {
        assert_eq!(Policy::from_toml(&bytes).unwrap(), policy(POLICY));
    }
    for bytes in as_saved(SCENARIO) {
        assert_eq!(Scenario::from_toml(&bytes, "test").unwrap(), scenario(SCENARIO));
    }
}

#[test]
fn other_spellings_change_nothing() {
    for (from, to) in [
        ("\"staging\"", "' Staging '"),
        ("\"io_uring\"", "'IO-URING'"),
        ("\"http\"", "'HTTP\u{a0}'"),
        ("http://engine.internal", " HTTP://Engine.Internal:80/ "),
        ("0.5", "'50 %'"),
        ("faults = true", "faults = 'TRUE'"),
    ] {
        assert_eq!(policy(&edit(POLICY, from, to)), policy(POLICY), "{to}");
    }
    for (from, to) in [
        ("\"drop_answer\"", "' Drop_Answer '"),
        ("\"error\"", "'errors'"),
        ("\"engine\"", "'Engine '"),
        ("\"POST\"", "'post'"),
        ("\"1m\"", "'1M'"),
        ("\"1m\"", "' 60 S '"),
        ("\"1500ms\"", "'1.5s'"),
        ("0.99", "'99%'"),
        ("300.0", "300"),
        ("300.0", "'0.3s'"),
        ("200", "200.0"),
        ("count = 3", "count = 3.0\nshare = 1\nat = '0s'\nstatus = '503'"),
        ("accept = \"text/plain\", x-token = \"a\"", "X-Token = 'a', Accept = 'text/plain'"),
    ] {
        let respelled = scenario(&edit(SCENARIO, from, to));
        assert_eq!(respelled, scenario(SCENARIO), "{to}");
        assert_eq!(respelled.version(), scenario(SCENARIO).version());
    }
    assert_ne!(scenario(&edit(SCENARIO, "0.2", "0.21")).version(), scenario(SCENARIO).version());
}

#[test]
fn a_scenario_survives_json() {
    let json = serde_json::to_string(&scenario(SCENARIO)).unwrap();
    assert_eq!(serde_json::from_str::<Scenario>(&json).unwrap(), scenario(SCENARIO));
}

#[test]
fn mistakes_give_the_line_the_key_and_a_way_forward() {
    for (text, from, to, line, expected) in [
        (POLICY, "upstream", "upstrem", 9, "proxy.upstrem: unknown key; did you mean `upstream`?"),
        (POLICY, "[work]", "[Work]", 4, "did you mean `work`?"),
        (POLICY, "0.5", "50", 11, "did you mean 0.5 or \"50%\"?"),
        (POLICY, "0.5", "0,5", 11, "decimal point"),
        (POLICY, "0.5", "nan", 11, "not a share"),
        (POLICY, "faults = true", "faults = True", 5, "write faults = true"),
        (POLICY, "\"staging\"", "“staging”", 2, "straight quotes"),
        (
            POLICY,
            "\"staging\"",
            "'Prod-EU'\nproduction = false",
            3,
            "cannot say production = false",
        ),
        (POLICY, "\"db\"", "'Engine'", 13, "too like proxy `engine`"),
        (POLICY, "\"db\"", "'db'\nlisten = ':7000'", 14, "did you mean \"127.0.0.1:7000\"?"),
        (POLICY, "db.internal:5432\"", "localhost:7\"\nlisten = '0.0.0.0:7'", 14, "would loop"),
        (POLICY, "db.internal:5432", "db.internal", 14, "needs a port"),
        (POLICY, "engine.internal", "engine.internal/api", 9, "no path"),
        (
            SCENARIO,
            "\"1500ms\"",
            "400",
            19,
            "fault.delay: a duration needs a unit; did you mean \"400ms\"?",
        ),
        (SCENARIO, "\"1m\"", "'30'", 14, "did you mean \"30s\"?"),
        (SCENARIO, "\"1m\"", "30s", 14, "write ttl = \"30s\""),
        (SCENARIO, "\"1m\"", "'1 30s'", 14, "not a duration"),
        (SCENARIO, "\"1m\"", "'0s'", 14, "above zero"),
        (SCENARIO, "ttl = \"1m\"", "", 10, "fault.ttl: this key is required"),
        (SCENARIO, "0.99", "99", 29, "did you mean 0.99 or \"99%\"?"),
        (SCENARIO, "0.2", "0.00000001", 13, "steps of"),
        (SCENARIO, "\"latency\"", "'latancy'", 18, "did you mean `latency`?"),
        (SCENARIO, "\"latency\"", "'Timeout'", 18, "no fault is endless"),
        (SCENARIO, "count = 3", "delay = '1s'", 25, "kind `error` does not take this key"),
        (SCENARIO, "count = 3", "count = 2.5", 25, "a whole number"),
        (SCENARIO, "\"/pay\"", "'/pay/*'", 15, "no wildcards"),
        (SCENARIO, "\"a\"", "\"a\\r\\nx: y\"", 6, "line break"),
        (SCENARIO, "accept", "Content-Length", 6, "frames the message itself"),
        (SCENARIO, "idempotency_headers", "fail_on", 34, "goes at the top of the file"),
        (SCENARIO, "idempotency_headers = []", "safe_to_repeat = 'post'", 34, "give the path too"),
        (SCENARIO, "{name}", ":name", 33, "a whole segment in braces"),
        (SCENARIO, "/shipments", "$.a.b", 37, "did you mean \"/a/b\"?"),
        (SCENARIO, "\"max_ms\"", "'p99'", 40, "did you mean `p99_ms`?"),
        (SCENARIO, "above = 5000", "above = 5\nbelow = 9", 41, "write a second entry"),
        (SCENARIO, "above = 5000", "above = 5\npointer = '/a'", 42, "goes with `url`"),
        (
            SCENARIO,
            "[load]",
            "fail_on = 'double_writes'\n[load]",
            2,
            "did you mean `double_write`?",
        ),
        (SCENARIO, "[load]", "recovery_target = '1m'\n[load]", 2, "takes a `recovery` of over"),
    ] {
        let edited = edit(text, from, to);
        let problem = if text == POLICY {
            Policy::from_toml(edited.as_bytes()).unwrap_err()
        } else {
            Scenario::from_toml(edited.as_bytes(), "test").unwrap_err()
        };
        assert!(problem.to_string().contains(expected), "{to}: {problem}");
        assert_eq!(problem.line, Some(line), "{to}: {problem}");
    }
}

#[test]
fn an_error_in_a_later_entry_or_a_shared_key_has_its_own_line() {
    for (from, to, line, key) in [
        ("count = 3", "count = 3\nheaders = { a = 1, A = 2 }", 26, "fault.headers.A"),
        ("delay = \"1500ms\"", "", 16, "fault.delay"),
        ("\"a\"", "{ evn = 'A' }", 6, "load.headers.x-token.evn"),
        ("{ pointer = \"/orders\" }", "{ pointer = 7 }", 38, "invariant.equals.pointer"),
        ("rate = 200", "\"(flatten) request\" = 1", 4, "load.(flatten) request"),
    ] {
        let problem = Scenario::from_toml(edit(SCENARIO, from, to).as_bytes(), "t").unwrap_err();
        assert_eq!((problem.line, problem.key.as_str()), (Some(line), key), "{problem}");
    }
}

#[test]
fn a_file_that_cannot_be_read_as_toml_says_why() {
    let unmarked_utf16: Vec<u8> = POLICY.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, line, words) in [
        (b"[agent]\nname = 'caf\xe9'".to_vec(), Some(2), "save the file as UTF-8"),
        (unmarked_utf16, Some(1), "save it as UTF-8"),
        (vec![b' '; (4 << 20) + 1], None, "limit of 4 MiB"),
        (format!("a = {}", "[".repeat(10_000)).into(), Some(1), "not valid TOML"),
        (b"agent.name = 1979-05-27".to_vec(), Some(1), "found another kind of value"),
    ] {
        let problem = Policy::from_toml(&bytes).unwrap_err();
        assert!(problem.message.contains(words), "{problem}");
        assert_eq!(problem.line, line, "{problem}");
    }
}

#[test]
fn a_scenarios_version_never_changes() {
    assert_eq!(scenario(SCENARIO).version(), "8d145de528c2d92a");
}

#[test]
fn load_on_a_database_is_refused_with_advice() {
    let redis = policy(&format!("{POLICY}protocol = 'redis'"));
    let refusal = admit(&scenario("load = { proxy = 'db', rate = 1 }"), &redis).unwrap_err().0;
    assert!(refusal.contains("aim it at a service that uses the proxy"), "{refusal}");
}

#[test]
fn production_fails_closed() {
    let production = |agent: &str| policy(&format!("[agent]\n{agent}")).agent.production;
    assert!(!production(""));
    assert!(!production("environment = ' CI '"));
    assert!(production("environment = 'qa'"));
    assert!(!production("environment = 'qa'\nproduction = false"));
    assert!(production("environment = 'dev'\nproduction = true"));
    for exposed in [
        "[[proxy]]\nname='a'\nupstream='a:1'\nlisten='0.0.0.0:2'",
        "[platform]\nurl='https://x.invalid'\ntoken_file='t'",
    ] {
        assert_eq!(Policy::from_toml(exposed.as_bytes()).unwrap_err().key, "agent.environment");
    }
}

#[test]
fn callers_default_to_loopback_and_the_private_ranges() {
    let allows = |text: &str, caller: &str| policy(text).proxies[1].allows(caller.parse().unwrap());
    for caller in ["127.0.0.2", "::1", "10.1.2.3", "172.16.0.1", "::ffff:192.168.0.1", "fd00::1"] {
        assert!(allows(POLICY, caller), "{caller}");
    }
    for caller in ["192.0.2.1", "172.32.0.1", "169.254.0.1", "2001:db8::1"] {
        assert!(!allows(POLICY, caller), "{caller}");
    }
    let narrow = format!("{POLICY}allow_from = ['127.0.0.2']");
    assert!(allows(&narrow, "127.0.0.2") && !allows(&narrow, "127.0.0.1"));
}

fn faults(each: &[&str]) -> String {
    each.iter().map(|rest| format!("[[fault]]\nproxy='engine'\nttl='10s'\n{rest}\n")).collect()
}

#[test]
fn bounds_hold_for_faults_that_overlap() {
    let check = |each: &[&str]| {
        admit(&scenario(&faults(each)), &policy(POLICY)).map_err(|refusal| refusal.0)
    };
    assert_eq!(check(&["kind='drop'\nshare=0.3", "kind='error'\nshare=0.2"]), Ok(()));
    assert_eq!(check(&["kind='drop'\nshare=0.5", "kind='error'\nshare=0.5\nat='10s'"]), Ok(()));
    assert_eq!(check(&["kind='drop'\nshare=0.5", "kind='drop_answer'\ncount=10"]), Ok(()));
    assert_eq!(
        check(&["kind='latency'\ndelay='1s'", "kind='latency'\ndelay='1s'\ndirection='request'"]),
        Ok(())
    );
    for (each, expected) in [
        (
            &["kind='drop'\nshare=0.3", "kind='error'\nshare=0.200001\nat='9s'"][..],
            "over max_error_share",
        ),
        (&["kind='drop_answer'\ncount=11"], "over max_error_share"),
        (
            &["kind='latency'\ndelay='1s'\nat='5s'", "kind='latency'\ndelay='1s'\njitter='1ms'"],
            "over max_latency",
        ),
    ] {
        assert!(check(each).unwrap_err().contains(expected), "{each:?}");
    }
}

#[test]
fn load_goes_only_where_the_policy_says() {
    let load = scenario("[load]\nurl='http://shop.internal/cart?key=secret'\nrate=1");
    let refusal = admit(&load, &policy(POLICY)).unwrap_err().0;
    assert!(refusal.contains("http://shop.internal/cart;"), "{refusal}");
    assert_eq!(
        admit(&load, &policy(&edit(POLICY, "[work]", "[work]\ntargets=['http://shop.internal']"))),
        Ok(())
    );
    let managed = policy(&format!("{POLICY}[platform]\nurl='https://x.invalid'\ntoken_file='t'"));
    assert!(admit(&scenario("[load]\nurl='http://127.0.0.1:1'\nrate=1"), &managed).is_err());
}

#[test]
fn a_breach_that_the_faults_alone_must_cause_is_announced() {
    let warns = |fault: &str, measure: &str| {
        let objective = format!("[objective]\nsuccess_rate=0.99\np99_ms=300\nmeasure='{measure}'");
        !warnings(&scenario(&(faults(&[fault]) + &objective)), false).is_empty()
    };
    assert!(warns("kind='error'\nshare=0.1", "proxy"));
    assert!(warns("kind='latency'\ndelay='400ms'\nshare=0.1", "proxy"));
    assert!(!warns("kind='error'\nshare=0.05", "proxy"), "10 s of 5% is under 1% of a minute");
    assert!(!warns("kind='error'\nstatus=404\nshare=0.5", "proxy"));
    assert!(!warns("kind='latency'\ndelay='200ms'", "proxy"));
    assert!(!warns("kind='error'\nshare=0.1", "upstream"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn no_value_causes_a_panic(
        line in 0..45usize,
        value in prop_oneof!["\\PC{0,12}", "'\\PC{0,12}'", "'[0-9.]{1,24} ?(ns|ms|s|h|y|%)?'", "-?[0-9]{1,40}(e[0-9]{1,3})?"],
    ) {
        let mut lines: Vec<String> = POLICY.lines().chain(SCENARIO.lines()).map(String::from).collect();
        lines[line] = format!("{}= {value}", lines[line].split('=').next().unwrap());
        let (first, second) = lines.split_at(POLICY.lines().count());
        let read = (Policy::from_toml(first.join("\n").as_bytes()), Scenario::from_toml(second.join("\n").as_bytes(), "t"));
        prop_assert!(read.0.is_ok() || read.1.is_ok(), "only one file was changed");
        if let (Ok(policy), Ok(scenario)) = read {
            let _ = (admit(&scenario, &policy), warnings(&scenario, false), scenario.version());
        }
    }
}
