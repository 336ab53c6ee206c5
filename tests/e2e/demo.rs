//! `brownout demo`. Unoptimised it needs over half a core to keep its latency objective, so
//! `tests/run` runs these tests alone.

use serde_json::json;

use crate::support::*;

#[test]
#[ignore = "slow, so tests/run runs it"]
fn the_demo_breaches_under_latency_and_names_a_double_write() {
    let setup = Setup::empty();
    let finished =
        setup.start(&["demo", "--json", "--driver", &driver()]).after("fault-free run 1").wait();
    let runs = &finished.json()["runs"];
    let statuses = [0, 1, 2, 3].map(|run| runs[run]["status"].as_str().unwrap_or_default());
    assert_eq!((finished.code, statuses), (0, ["passed", "failed", "failed", "passed"]), "{runs}");
    let storm = &runs[0]["result"]["findings"][0];
    assert_eq!([&storm["kind"], &storm["sureness"]], ["retry_storm", "sure"], "{}", runs[0]);
    let (buggy, repaired) = (&runs[2]["result"], &runs[3]["result"]);
    assert_eq!(
        [
            &buggy["findings"][0]["kind"],
            &buggy["invariants"][0]["state"],
            &repaired["findings"],
            &repaired["faults"][0]["hits"]
        ],
        [&json!("double_write"), &json!("broken"), &json!([]), &json!(1)]
    );
    assert!(
        runs[1]["result"]["time_to_breach_ms"].as_u64().unwrap() >= 300
            && runs[1]["result"]["time_to_recover_ms"].is_u64()
    );
    assert!(driver() == "auto" || runs[0]["result"]["driver"] == driver());

    let exploration = &finished.json()["exploration"];
    let found = &exploration["findings"][0];
    assert_eq!(
        [&found["kind"], &found["sureness"], &found["operation"], &found["during"]],
        ["double_write", "sure", "POST /shipments", "POST /orders"],
        "{exploration}"
    );
    assert_eq!(exploration["findings"].as_array().unwrap().len(), 1, "{exploration}");
    assert!(!setup.path("brownout").exists(), "the demo wrote a scenario");
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn the_demo_passes_without_its_last_act_where_capture_is_denied() {
    let (setup, args) = (Setup::empty(), ["demo", "--json", "--driver", &driver()]);
    let finished = setup.start_denying(nix::libc::SYS_pidfd_getfd, &args).wait();
    let (all, notes) = (finished.json(), &finished.stderr);
    assert_eq!((finished.code, all["runs"].as_array().unwrap().len()), (0, 4), "{notes}");
    assert!(all["exploration"].is_null());
    assert!(notes.contains("leaves out `brownout explore`, because capture needs pidfd_getfd"));
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn the_demo_repeats_a_run_that_the_machine_held_up_and_says_so() {
    let mut demo = Setup::empty().start(&["demo", "--json", "--driver", &driver()]);
    // The first pause breaches the objective. The second, in the last run, only makes the load late.
    demo = demo.after("on engine: live");
    demo.pause(ms(500));
    demo = demo.after("on warehouse: live").after("on warehouse: live");
    demo.pause(ms(200));
    let finished = demo.after("fault-free run 1").wait();
    let (all, notes) = (finished.json(), &finished.stderr);
    assert_eq!(finished.code, 0, "{notes}");
    assert_eq!(all["runs"][3]["result"]["invariants"][0]["state"], "held");
    assert_eq!(all["set_aside"].as_array().unwrap().len(), notes.matches("is made again").count());
    assert!(
        notes.contains("held up run 1") && notes.matches("is made again").count() >= 2,
        "{notes}"
    );
}

#[test]
#[ignore = "slow, so tests/run runs it"]
fn the_demo_gives_up_on_a_machine_that_holds_up_every_try() {
    let mut demo = Setup::empty().start(&["demo", "--json", "--driver", &driver()]);
    for _ in 0..3 {
        demo = demo.after("baseline");
        demo.pause(ms(600));
    }
    let finished = demo.wait();
    assert_eq!((finished.code, finished.json()["set_aside"].as_array().unwrap().len()), (3, 2));
    assert!(finished.json()["exploration"].is_null());
    assert!(finished.stderr.contains("this machine is too busy"), "{}", finished.stderr);
}
