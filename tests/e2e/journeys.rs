//! Journeys, closed loops, and the figures of each step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::*;

const STEPS: &str = r#"
[[load.step]]
name = "sign in"
path = "/login"
body = '{"email": "{{data.email}}"}'
capture = { token = "$.token" }

[[load.step]]
name = "order"
path = "/orders"
method = "POST"
headers = { authorization = "Bearer {{token}}" }
capture = { order = { header = "location" } }
expect = { status = 201 }

[[load.step]]
name = "read back"
path = "{{order}}"
expect = { json = "$.owner", equals = "{{data.email}}" }
"#;

/// Once broken, it turns orders away.
fn shop() -> (Origin, Arc<AtomicBool>) {
    let switch = Arc::new(AtomicBool::new(false));
    let is_broken = switch.clone();
    let origin = Origin::answering(move |request| {
        let cookie = request.header("cookie").and_then(|cookie| cookie.strip_prefix("who="));
        match request.request_line() {
            "POST /login" => {
                let email = serde_json::from_slice::<Value>(&request.body).unwrap()["email"].as_str().unwrap().to_owned();
                let body = json!({ "token": format!("secret-{email}") }).to_string();
                format!("HTTP/1.1 200 OK\r\nSet-Cookie: who={email}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into()
            }
            "POST /orders" if is_broken.load(SeqCst) => answer(409, ""),
            "POST /orders" if request.header("authorization") == cookie.map(|who| format!("Bearer secret-{who}")).as_deref() => {
                "HTTP/1.1 201 Created\r\nLocation: http://elsewhere.test/orders/secret-7\r\nContent-Length: 0\r\n\r\n".into()
            }
            "GET /orders/secret-7" => answer(200, &json!({ "owner": cookie }).to_string()),
            _ => answer(401, ""),
        }
    });
    (origin, switch)
}

fn travel(setup: &Setup, load: &str, rest: &str) -> Finished {
    setup.write("accounts.csv", "email\nsecret-a@x.test\nsecret-b@x.test\n");
    setup
        .run(&format!("{rest}\n[load]\nproxy = 'up'\ndata = 'accounts.csv'\n{load}\n{STEPS}"), &[])
        .wait()
}

fn counts(result: &Value) -> Value {
    result["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| json!([step["name"], step["requests"], step["failures"]]))
        .collect()
}

#[test]
fn a_journey_carries_values_and_cookies_and_keeps_none() {
    let (origin, _) = shop();
    let setup = Setup::to(&origin.http());
    let finished = travel(&setup, "rate = 40\nduration = '500ms'", "");
    assert_eq!(
        counts(&finished.expect(0, "")),
        json!([["sign in", 20, 0], ["order", 20, 0], ["read back", 20, 0]])
    );
    let stored = std::process::Command::new("grep")
        .args(["-rl", "secret-"])
        .arg(setup.path("state"))
        .output()
        .unwrap();
    assert!(
        stored.status.code() == Some(1)
            && !(finished.stdout + &finished.stderr).contains("secret-")
    );
}

#[test]
fn a_failed_step_ends_its_journey_and_is_named_by_the_verdict_and_by_compare() {
    let (origin, is_broken) = shop();
    let (setup, load) = (Setup::to(&origin.http()), "rate = 100\nduration = '1s'");
    let objective = "objective = { measure = 'load', success_rate = 0.9, window = '1s', min_requests = 10 }\nbaseline = '0s'";
    let before = travel(&setup, load, objective);
    is_broken.store(true, SeqCst);
    let after = travel(&setup, load, objective);
    let result = after.expect(1, "step `order`");
    assert!(result["steps"][0]["failures"] == 0 && result["steps"][2]["requests"] == 0, "{result}");
    assert!(result["load"]["trouble"].as_str().unwrap().contains("the status was 409, not 201"));
    let told = setup
        .write("a.json", before.stdout)
        .write("b.json", after.stdout)
        .say("compare a.json b.json");
    assert!(
        told.code == 1 && told.stdout.contains("at order") && !told.stdout.contains("at sign in"),
        "{}",
        told.stdout
    );
    travel(&setup, load, "").expect(3, "no journey got through the step `order`");
}

#[test]
fn a_closed_loop_says_what_it_hides_and_gives_the_rate_reached() {
    let origin = Origin::ok();
    let finished = Setup::to(&origin.http())
        .run("load = { proxy = 'up', users = 4, think = '100ms', duration = '1s' }", &[])
        .wait();
    let result = finished.expect(0, "");
    assert!(
        (4..=44).contains(&origin.requests())
            && result["measured"]["load"]["requests"] == origin.requests()
    );
    assert!(result["load"]["users"] == 4 && result["load"]["rate"].as_f64() > Some(1.0));
    assert!(result["warnings"].to_string().contains("hides stalls"));
}

#[test]
fn users_who_never_think_keep_to_the_policys_rate() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).replacing("load = true", "load = true\nmax_rate = 100");
    setup.run("load = { proxy = 'up', users = 20, duration = '1s' }", &[]).wait().expect(0, "");
    assert!((10..=105).contains(&origin.requests()), "{}", origin.requests());
}

#[test]
fn a_mix_has_figures_and_an_objective_for_each_request() {
    let origin = Origin::answering(|request| {
        answer(if request.request_line() == "GET /rare" { 500 } else { 200 }, "")
    });
    let run = |objective: &str| {
        let load = "load = { proxy = 'up', rate = 200, duration = '1s', request = [{ path = '/', weight = 9 }, { name = 'rare', path = '/rare' }] }";
        Setup::to(&origin.http()).run(&format!("seed = 1\nbaseline = '0s'\n{load}\nobjective = {{ success_rate = 0.5, min_requests = 10, {objective} }}"), &[]).wait()
    };
    let steps = run("measure = 'load'").expect(0, "")["steps"].take();
    assert!(
        steps[0]["name"] == "GET /"
            && steps[0]["failures"] == 0
            && steps[1]["failures"] == steps[1]["requests"],
        "{steps}"
    );
    run("step = 'rare'").expect(1, "step `rare`");
    run("step = 'raer'").expect(2, "did you mean `rare`");
}

#[test]
fn two_builds_at_different_addresses_are_compared() {
    let (old, new, setup) = (Origin::ok(), Origin::answering(|_| answer(500, "")), Setup::empty());
    for (file, url) in [("old", old.http()), ("new", new.http()), ("other", new.http() + "/other")]
    {
        setup.write(
            file,
            setup.say(&format!("load {url} --rate 200 --duration 500ms --json")).stdout,
        );
    }
    let told = setup.say("compare old new");
    assert!(
        told.code == 1 && told.stdout.contains("different addresses"),
        "{}{}",
        told.stdout,
        told.stderr
    );
    assert_eq!(setup.say("compare old other").code, 2);
}

#[test]
fn a_double_write_names_the_step_that_caused_it() {
    let (payments, proxy) = (Origin::ok(), own_address());
    let shop = Origin::answering(move |request| {
        let charge = || Conn::to(proxy).send(post(&request.body)).try_message().is_ok();
        answer(
            if request.request_line() != "POST /orders" || charge() || charge() {
                200
            } else {
                500
            },
            "",
        )
    });
    let steps = "[{ name = 'browse', path = '/' }, { name = 'order', path = '/orders', body = '{\"order\": \"{{uuid}}\"}' }]";
    let scenario = format!(
        "load = {{ url = '{}', rate = 10, step = {steps} }}\n{}",
        shop.http(),
        Setup::faults(&["kind = 'drop_answer'\ncount = 1\nat = '1s'\nttl = '1s'"])
    );
    let result = Setup::to(&payments.http())
        .unbounded()
        .with(&format!("listen = '{proxy}'"))
        .run(&scenario, &[])
        .wait()
        .result();
    let finding = &result["findings"][0];
    assert!(
        finding["kind"] == "double_write"
            && finding["summary"].as_str().unwrap().ends_with("during the step `order`"),
        "{result}"
    );
}

#[test]
fn a_finding_names_its_own_step_although_the_fault_hits_another_too() {
    let (payments, proxy) = (Origin::ok(), own_address());
    let shop = Origin::answering(move |request| {
        let is_refund = request.request_line() == "POST /refunds";
        let charge = || Conn::to(proxy).send(post(&request.body)).try_message().is_ok();
        let _ = charge() || (is_refund && charge());
        answer(200, "")
    });
    let step =
        |path| format!("{{ path = '{path}', body = '{{\"order\": \"{{{{uuid}}}}{path}\"}}' }}");
    let steps = ["/orders", "/refunds"].map(step).join(", ");
    // Ten journeys pass, and then the first call of each step loses its answer.
    let scenario = format!(
        "load = {{ url = '{}', users = 1, think = '20ms', duration = '4s', step = [{steps}] }}\n{}",
        shop.http(),
        Setup::faults(&["kind = 'drop_answer'\nafter = 20\ncount = 2\nttl = '4s'"])
    );
    let setup = Setup::to(&payments.http()).unbounded().with(&format!("listen = '{proxy}'"));
    let result = setup.run(&scenario, &[]).wait().result();
    let summary = result["findings"][0]["summary"].as_str().unwrap_or_default();
    assert!(summary.ends_with("during the step `POST /refunds`"), "{result}");
}

#[test]
fn a_value_cannot_lead_a_journey_out_of_its_path() {
    let (origin, seen) = Origin::recording();
    let steps = "[{ path = '/api', capture.x.regex = '()' }, { path = '/api/.{{x}}./admin' }]";
    Setup::to(&origin.http())
        .run(
            &format!("load = {{ proxy = 'up', rate = 10, duration = '200ms', step = {steps} }}"),
            &[],
        )
        .wait()
        .expect(3, "");
    assert!(
        origin.requests() > 0
            && seen.lock().unwrap().iter().all(|(_, request)| request.request_line() == "GET /api")
    );
}

#[test]
fn journeys_that_are_thinking_when_the_load_stops_send_nothing_more() {
    let origin = Origin::ok();
    let load = "load = { proxy = 'up', rate = 20, duration = '500ms', think = '1m', step = [{ path = '/a' }, { path = '/b' }] }";
    Setup::to(&origin.http())
        .run(load, &[])
        .wait()
        .expect(3, "no journey got through the step `GET /b`");
    assert_eq!(origin.requests(), 10);
}
