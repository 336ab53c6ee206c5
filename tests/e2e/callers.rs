//! Faults for one caller, and runs that go side by side.

use serde_json::Value;

use crate::support::*;

const ANA: &str = "baggage: team=a,user=ana\r\n";
const BO: &str = "baggage: user=bo\r\n";

fn run_of(setup: &Setup, started: &Value) -> Value {
    setup.say(&format!("runs show {} --json", started["id"].as_str().unwrap())).json()
}

#[test]
fn one_caller_is_faulted_by_baggage_through_two_hops_and_another_sees_no_change() {
    let (stock, inner) = (Origin::ok(), own_address());
    let shop = Origin::answering(move |request| {
        let passed_on = format!("baggage: {}\r\n", request.header("baggage").unwrap_or_default());
        answer(Conn::to(inner).ask(get("/stock", &passed_on)).status(), "")
    });
    let setup = Setup::to(&shop.http())
        .with(&format!(
            "[[proxy]]\nname = 'stock'\nlisten = '{inner}'\nupstream = '{}'",
            stock.http()
        ))
        .unbounded();
    let agent = setup.agent();
    let started = setup.say("faults add stock error --baggage user=ana --ttl 1m --json").json();
    let mut shared = agent.connect();
    for _ in 0..10 {
        assert_eq!(
            [ANA, BO, ""].map(|caller| shared.ask(get("/", caller)).status()),
            [503, 200, 200]
        );
    }
    setup.say("faults stop");
    eventually("the run has ended", || !run_of(&setup, &started)["result"].is_null());
    let result = run_of(&setup, &started)["result"].take();
    let measured = &result["proxies"]["stock"]["proxy"];
    assert_eq!(
        [&result["faults"][0]["hits"], &measured["requests"], &measured["failures"]],
        [10; 3]
    );
}

#[test]
fn peoples_faults_are_runs_of_their_own_and_end_alone() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).unbounded();
    let agent = setup.agent();
    let add =
        |words: &str| setup.say(&format!("faults add up error {words} --ttl 1m --json")).json();
    let (ana, bo) = (add("--baggage user=ana"), add("--baggage user=bo --status 500"));
    let statuses = || [ANA, BO, ""].map(|caller| agent.connect().ask(get("/", caller)).status());
    assert!(ana["id"] != bo["id"] && statuses() == [503, 500, 200]);
    assert!(setup.say("faults list").stdout.contains("baggage user=bo"));
    // It would have to wait for both, and must not be queued only to be refused later.
    let mistyped = setup.say("faults add up error --upstream 127.0.0.9:1 --ttl 1m");
    assert!(mistyped.code == 2 && mistyped.stderr.contains("leads only to"), "{}", mistyped.stderr);
    assert_eq!(setup.say(&format!("faults end {}", ana["id"].as_str().unwrap())).code, 0);
    assert_eq!(statuses(), [200, 500, 200]);
    assert_eq!(run_of(&setup, &bo)["status"], "running");
}

#[test]
fn one_fault_of_several_can_be_ended() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).unbounded();
    let agent = setup.agent();
    let started = setup.say("faults add up error --ttl 1m --json").json();
    assert_eq!(
        setup.say("faults add up latency --delay 1ms --ttl 1m --json").json()["id"],
        started["id"]
    );
    assert_eq!(setup.say(&format!("faults end {} 0", started["id"].as_str().unwrap())).code, 0);
    assert_eq!(agent.connect().ask(GET).status(), 200);
    assert!(setup.say("faults list").stdout.contains("latency"));
}

#[test]
fn a_scenario_on_another_proxy_runs_at_once_and_one_on_the_same_proxy_queues() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http())
        .unbounded()
        .with(&format!("[[proxy]]\nname = 'other'\nupstream = '{}'", origin.http()));
    let agent = setup.agent();
    setup.say("faults add up error --ttl 1m");
    let scenario = |proxy| {
        format!(
            "load = {{ proxy = '{proxy}', rate = 20 }}\nfault = {{ proxy = '{proxy}', kind = 'latency', delay = '1ms', ttl = '500ms' }}"
        )
    };
    let result =
        setup.write("other.toml", scenario("other")).say("run other.toml --json").expect(0, "");
    assert!(
        result["proxies"]["up"].is_null() && result["measured"]["proxy"]["failures"] == 0,
        "{result}"
    );
    assert_eq!(agent.connect().ask(GET).status(), 503);
    let waiting =
        setup.write("same.toml", scenario("up")).say("run same.toml --no-wait --json").json();
    assert_eq!(run_of(&setup, &waiting)["status"], "queued");
}
