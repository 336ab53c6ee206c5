//! The commands, their refusals and the manual's examples.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::*;

#[test]
fn each_bound_and_an_empty_budget_refuse_with_a_reason_before_anything_is_sent() {
    let origin = Origin::ok();
    let (http, tcp) = (|| Setup::to(&origin.http()), || Setup::to(&origin.tcp()));
    let fault = |fault| Setup::faults(&[fault]) + "[load]\nproxy = 'up'\nrate = 10\n";
    let postgres = || tcp().with("protocol = 'postgres'");
    let gentle = fault("kind = 'drop'\ncount = 1");
    for (setup, scenario, reason) in [
        (http(), fault("kind = 'latency'\ndelay = '2001ms'"), "over max_latency, 2s"),
        (http(), fault("kind = 'error'\nshare = 0.51"), "over max_error_share, 0.5"),
        (http(), fault("kind = 'drop'\ncount = 1\nttl = '11m'"), "over max_fault_ttl, 10m"),
        (http().with("[budget]\ncapacity = 0"), gentle.clone(), "cost 2 tokens, which never fits"),
        (
            http().with("[budget]\ncapacity = 29"),
            fault("kind = 'drop_answer'\ncount = 1\nttl = '9m 1s'"),
            "cost 30 tokens",
        ),
        (http().replacing("faults = true", ""), gentle.clone(), "does not allow faults"),
        (http().replacing("load = true", ""), gentle.clone(), "does not allow load"),
        (http().replacing("load = true", "load = true\nmax_rate = 9"), gentle.clone(), "max_rate"),
        (
            http().agent_lines("environment = 'eu-live'"),
            gentle.clone(),
            "needs a person's confirmation",
        ),
        (
            http()
                .agent_lines("environment = 'ci'")
                .with("[platform]\nurl = 'https://x.invalid'\ntoken_file = 'y'"),
            gentle.clone(),
            "[platform]",
        ),
        (http(), gentle.replace("'up'", "'upp'"), "did you mean `up`?"),
        (
            http(),
            format!("{gentle}headers.a = {{ env = 'PATH' }}"),
            "does not offer the variable PATH",
        ),
        (
            http().replacing("[work]", "[work]\nsecrets = ['UNSET_']"),
            format!("{gentle}body = {{ env = 'UNSET_' }}"),
            "UNSET_ is not set",
        ),
        (http(), "[load]\nproxy = 'up'\nrate = 10".into(), "nothing ends this run"),
        (http(), fault("kind = 'restart'"), "needs allow_restart = true"),
        (http(), fault("kind = 'latency'\np50 = '1s'\np99 = '3s'"), "over max_latency"),
        (
            http(),
            fault("kind = 'error'\ncount = 1\ngrpc_code = 8"),
            "grpc_code has no meaning on http",
        ),
        (tcp(), fault("kind = 'throttle'\nbytes_per_second = 999"), "at least 1000 bytes a second"),
        (tcp(), fault("kind = 'error'\ncount = 1"), "no meaning on tcp"),
        (
            postgres(),
            Setup::faults(&["kind = 'drop'\ncount = 1\nmatch.command = 'comit'"]),
            "did you mean `commit`?",
        ),
        (
            postgres(),
            Setup::faults(&["kind = 'error'\ncount = 1\nstatus = 500"]),
            "has a `code` and a `body`",
        ),
        (
            postgres(),
            Setup::faults(&["kind = 'error'\ncount = 1\ncode = 'LOADING'"]),
            "not the SQLSTATE",
        ),
        (postgres(), gentle.clone(), "this sends HTTP"),
        (
            http(),
            fault("kind = 'drop'\ncount = 1\nmatch.command = 'GET'"),
            "that is for redis, postgres, mysql",
        ),
        (
            http(),
            format!("{gentle}[[invariant]]\nurl = 'http://a.invalid'\npointer = ''\nequals = 1"),
            "does not allow a probe",
        ),
        (tcp(), fault("kind = 'drop'\ncount = 1\nmatch.path = '/'"), "no requests to `match`"),
        (tcp(), format!("{gentle}[objective]\np99_ms = 5"), "needs measure = \"load\""),
    ] {
        let finished = setup.run(&scenario, &[]).wait();
        finished.expect(2, reason);
        assert!(finished.json()["status"] == "refused" && finished.stderr.contains(reason));
    }
    http().run(&gentle, &["no-such-program"]).wait().expect(2, "not found");
    assert_eq!(origin.connections(), 0);
}

#[test]
fn check_names_the_file_line_and_key_and_holds_scenarios_against_the_policy() {
    let setup = Setup::to("http://engine.invalid");
    setup.write(
        "good.toml",
        "\u{feff}[[fault]]\r\nproxy = 'Up'\r\nkind = ' Drop '\r\nshare = '20%'\r\nttl = '5S'\r\n",
    );
    setup.write("typo.toml", "[[fault]]\nproxy = 'up'\nkind = 'drop'\nshaer = 0.2\n");
    setup.write("greedy.toml", Setup::faults(&["kind = 'drop'"]));
    assert_eq!(setup.start(&["check", "good.toml", "policy.toml"]).wait().code, 0);
    assert_eq!(setup.start(&["check", "greedy.toml"]).wait().code, 0);
    let finished = setup
        .start(&["check", "--json", "policy.toml", "typo.toml", "greedy.toml", "absent.toml"])
        .wait();
    assert_eq!((finished.code, &finished.json()["ok"]), (2, &json!(false)));
    for expected in [
        "typo.toml:4: fault.shaer: unknown key; did you mean `share`?",
        "greedy.toml: refused by policy.toml",
        "cannot read absent.toml",
    ] {
        assert!(finished.stderr.contains(expected), "{}", finished.stderr);
    }
    setup
        .start(&["run", "policy.toml", "--policy", "good.toml", "--json"])
        .wait()
        .expect(2, "looks like a policy");
}

#[test]
fn load_sends_exactly_its_timetable_with_the_method_headers_and_body() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let origin = Origin::answering(move |request| {
        log.lock().unwrap().push(format!(
            "{} {:?} {}",
            request.head.lines().next().unwrap(),
            request.header("x-a"),
            request.text()
        ));
        OK.into()
    });
    let (url, driver) = (format!("{}/a?b", origin.http()), driver());
    let flags = [
        "--rate",
        "200",
        "--duration",
        "1s",
        "-X",
        "put",
        "-H",
        "X-A: 1",
        "--body",
        "hi",
        "--driver",
        &driver,
    ];
    let finished = brownout(&[&["load", &url], &flags[..]].concat());
    assert!(
        finished.code == 0
            && finished.stdout.starts_with("PASS")
            && finished.stdout.contains("200 due"),
        "{}",
        finished.stdout
    );
    assert_eq!(*seen.lock().unwrap(), vec!["PUT /a?b HTTP/1.1 Some(\"1\") hi"; 200]);
}

#[test]
fn load_is_timed_from_when_a_request_was_due() {
    let origin = Origin::ok();
    let run = Setup::empty().start(&[
        "load",
        &origin.http(),
        "--rate",
        "100",
        "--duration",
        "2s",
        "--json",
        "--driver",
        &driver(),
    ]);
    eventually("the load began", || origin.requests() > 0);
    run.pause(ms(600));
    let result = run.wait().expect(3, "fell behind");
    assert!(
        result["measured"]["load"]["max_ms"].as_f64().unwrap() >= 550.0
            && result["load"]["late"].as_u64().unwrap() >= 45
    );
}

#[test]
fn load_says_what_is_wrong_with_its_flags_and_its_target() {
    let (_port, address) = dead_port();
    let load = |flags: &[&str]| {
        brownout(
            &[&["load", &format!("http://{address}"), "--json", "--rate", "50"], flags].concat(),
        )
    };
    load(&["--duration", "30"])
        .expect(2, "--duration: a duration needs a unit; did you mean \"30s\"?");
    load(&["--duration", "1s", "-H", "A: b\r\nC: d"])
        .expect(2, "--header: a header's value cannot hold a line break");
    let result = load(&["--duration", "1s", "--success-rate", "99%"]).expect(1, "failed at load");
    assert!(result["load"]["trouble"].as_str().unwrap().contains("refused"));
}

fn files_in(folder: &str, extension: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

#[test]
fn the_example_files_are_allowed_by_the_example_policy() {
    let files = files_in("docs/examples", "toml");
    let args: Vec<&str> =
        std::iter::once("check").chain(files.iter().map(|path| path.to_str().unwrap())).collect();
    let finished = brownout(&args);
    assert!(
        finished.code == 0 && finished.stderr.is_empty() && files.len() >= 3,
        "{}",
        finished.stderr
    );
}

#[test]
fn every_toml_block_in_the_manual_is_a_valid_file() {
    let (setup, mut blocks) = (Setup::empty(), 0);
    setup.write("accounts.csv", "name,email,password,item\na,b,c,d\n");
    for page in [files_in("docs", "md"), files_in("", "md")].concat() {
        for block in std::fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            let finished = setup
                .write("block.toml", block.split("```").next().unwrap())
                .start(&["check", "block.toml"])
                .wait();
            assert_eq!(finished.code, 0, "{}: {}", page.display(), finished.stderr);
            blocks += 1;
        }
    }
    assert!(blocks >= 4);
}

#[test]
fn common_slips_are_pointed_out() {
    let missing =
        Origin::answering(|_| b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n".into());
    let finished = brownout(&[
        "load",
        &missing.http(),
        "--rate",
        "50",
        "--duration",
        "100ms",
        "--p99-ms",
        "9000",
    ]);
    assert!(
        finished.stdout.contains("the server answered 404")
            && finished.stderr.contains("the objective needs 100")
    );

    let (_port, address) = dead_port();
    let run = Setup::to(&format!("http://{address}")).faulted(&["kind = 'latency'\ndelay = '1ms'"]);
    run.connect().ask(GET);
    run.close_input().wait().expect(3, "hit nothing: the upstream cannot be reached");

    let http_2 = Origin::serving(|conn| _ = H2::server(conn, &[]).conn.rest());
    let proxy = Setup::to(&http_2.http()).agent();
    assert!(proxy.connect().ask(GET).text().contains("`protocol`"));
    let plain = Setup::to(&missing.http()).agent();
    plain.connect().send([0x16, 3, 1, 0, 0]).head();
    plain.after("a caller speaks TLS");
}
