//! Replaying a file.

use crate::support::*;

const LOG: &str = r#"10.1.2.3 - - [25/Dec/2026:09:00:00 +0000] "GET /first?token=hunter2 HTTP/1.1" 200 5 "-" "curl/8"
10.1.2.3 - - [25/Dec/2026:09:00:02 +0000] "DELETE /hunter2 HTTP/1.1" 204 0 "-" "curl/8"
10.1.2.3 - - [25/Dec/2026:09:00:04 +0000] "GET /last HTTP/1.1" 200 5 "-" "curl/8"
"#;

#[test]
fn a_log_is_sent_at_a_multiple_of_its_pace_with_safe_methods_unless_asked() {
    let ((origin, seen), setup) = (Origin::recording(), Setup::empty());
    let replay =
        format!("replay access.log --url {} --speed 4 -H x-run:{{{{seq}}}} --json", origin.http());
    let finished = setup.write("access.log", LOG).say(&replay);
    assert!(
        finished.json()["kind"] == "replay"
            && finished.stderr.contains("2 requests over 1s 1ms (left out: 1 with unsafe methods)")
    );
    let [(began, first), (ended, last)] = &seen.lock().unwrap().drain(..).collect::<Vec<_>>()[..]
    else {
        panic!("{}", finished.stderr)
    };
    assert_eq!(
        (first.request_line(), last.request_line(), last.header("x-run")),
        ("GET /first?token=hunter2", "GET /last", Some("2"))
    );
    assert!((ms(700)..ms(2_000)).contains(&(*ended - *began)) && !setup.path("state").exists());

    setup.say(&format!("{replay} --unsafe-methods")).expect(0, "");
    assert_eq!(seen.lock().unwrap()[1].1.request_line(), "DELETE /hunter2");
    for (content, refusal) in [
        (&b"hello"[..], "no request to send"),
        (b"\x1f\x8b", "unpack"),
        (b"{\"log\": \"hunter2\"}", "not a HAR file"),
    ] {
        let finished = setup.write("access.log", content).say(&replay);
        assert!(finished.expect(2, refusal).is_null() && !finished.stderr.contains("hunter2"));
    }
    setup.say("replay access.log --json").expect(2, "--url");
}

#[test]
fn a_recording_runs_only_in_its_own_commands_agent_and_is_not_stored() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http());
    let scenario = "load = { proxy = 'up', replay = 'access.log', speed = 20, unsafe_methods = true }\nfault = { proxy = 'up', kind = 'latency', delay = '1ms', ttl = '1s' }";
    let finished = setup.write("access.log", LOG).run(scenario, &[]).wait();
    assert!(finished.expect(0, "")["load"]["due"] == 3 && !finished.stdout.contains("hunter2"));
    setup
        .say(&format!(
            "replay {} --policy policy.toml --json",
            finished.json()["id"].as_str().unwrap()
        ))
        .expect(2, "only from its file");
    let agent = setup.agent();
    setup.say("run scenario.toml --json").expect(2, "only by the command that reads it");
    drop(agent);
    for file in std::fs::read_dir(setup.path("state"))
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.unwrap().path()).ok())
    {
        assert!(
            !["hunter2", "/last", "access.log"]
                .iter()
                .any(|text| String::from_utf8_lossy(&file).contains(text))
        );
    }
    assert_eq!(origin.requests(), 3);
}
