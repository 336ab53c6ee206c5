//! Fuzz targets for users' files. None may cause a panic, and a scenario must survive being stored.

use std::path::Path;
use std::sync::LazyLock;

use brownout_loadgen::{draft_journey, parse_recording};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Load, PlaceholderValues, Scenario, admit, warnings};

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let text = "work = { faults = true, load = true }
        proxy = [{ name = 'p', upstream = 'http://a', allow_restart = true }, { name = 'db', upstream = 'a:1', protocol = 'redis' }]";
    Policy::from_toml(text.as_bytes()).expect("it is valid")
});

static SCENARIO: LazyLock<Scenario> = LazyLock::new(|| {
    let text =
        "load = { proxy = 'p', rate = 1 }\nfault = { proxy = 'p', kind = 'error', ttl = '1m' }";
    Scenario::from_toml(text.as_bytes(), "s").expect("it is valid")
});

pub fn policy(input: &[u8]) -> bool {
    let Ok(policy) = Policy::from_toml(input) else { return false };
    let _ = admit(&SCENARIO, &policy);
    assert!(policy.grants_the_same_as(&policy));
    true
}

pub fn scenario(input: &[u8]) -> bool {
    Scenario::from_toml(input, "s").is_ok_and(|scenario| {
        exercise_scenario(scenario, b"[01/Jan/2026:00:00:00 +0000] \"GET /\"")
    })
}

pub fn data(input: &[u8]) -> bool {
    let scenario = Scenario::from_toml(b"load = { proxy = 'p', rate = 1, data = 'file' }", "s");
    exercise_scenario(scenario.expect("it is valid"), input)
}

pub fn recording(input: &[u8]) -> bool {
    if let Ok(draft) = draft_journey(input, None) {
        let _ = Scenario::from_toml(draft.as_bytes(), "draft");
    }
    let scenario =
        Scenario::from_toml(b"load = { proxy = 'p', replay = 'file', unsafe_methods = true }", "s");
    exercise_scenario(scenario.expect("it is valid"), input)
}

/// Calls everything that a run would. Each file that the scenario names has the contents of `file`.
fn exercise_scenario(mut scenario: Scenario, file: &[u8]) -> bool {
    if scenario.attach(Path::new(""), &|_, _| Ok(file.into()), parse_recording).is_err() {
        return false;
    }
    let _ = admit(&scenario, &POLICY);
    let _ = warnings(&scenario, false);
    let _ = scenario.longest_minutes(false);
    let _ = scenario.targets();
    if let Some(load) = &scenario.load {
        let _ = load.pace(scenario.baseline(false)).time_of(7.0);
        exercise_load(load);
    }
    let stored = serde_json::to_string(&scenario).expect("a scenario is JSON");
    let read: Scenario =
        serde_json::from_str(&stored).unwrap_or_else(|error| panic!("{error} in {stored}"));
    assert_eq!(read.canonical_json(), scenario.canonical_json());
    true
}

fn exercise_load(load: &Load) {
    let _ = load.describe();
    let row = ["a/\"b\n".to_owned()];
    let values = PlaceholderValues { seq: 1, random: 0, row: &row, captured: &row, base: "/a" };
    for (_, path, request) in load.requests() {
        if let Ok(draft) = request.draft(path, &load.request.headers, &|_| None, load.scope(None)) {
            let _ = draft.fill(values);
        }
    }
    for step in load.journey(&|_| None, None).unwrap_or_default() {
        let _ = step.request.fill(values);
    }
    let Some(recording) = load.replay.as_ref().and_then(|replay| replay.recording()) else {
        return;
    };
    // No recorded byte may break out of its place in a request's head.
    for (_, request) in &recording.requests {
        let mut request_line = request.path.bytes().chain(request.method.bytes());
        assert!(request_line.all(|byte| byte.is_ascii_graphic()));
        assert!(request.headers.iter().all(|(_, value)| !value.contains(['\r', '\n'])));
    }
}
