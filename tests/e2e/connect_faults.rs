//! The faults that act before a connection is established.

use std::io::ErrorKind;
use std::net::TcpStream;

use crate::support::*;

#[test]
fn refuse_closes_the_port_to_new_connections_only_and_gives_it_back() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).unbounded();
    let agent = setup.agent();
    let mut open = agent.connect();
    open.ask(GET);
    for _ in 0..2 {
        assert_eq!(setup.say("faults add up refuse --ttl 1m").code, 0);
        assert!((0..20).all(|_| {
            Conn::try_to(agent.address())
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        }));
        assert_eq!(open.ask(GET).status(), 200);
        assert!(std::net::TcpListener::bind(agent.address()).is_err());
        setup.say("faults stop");
        assert!((0..20).all(|_| agent.connect().ask(GET).status() == 200));
    }
}

#[test]
fn a_refusal_ends_by_itself() {
    let origin = Origin::ok();
    let run = Setup::to(&origin.http()).unbounded().faulted(&["kind = 'refuse'\nttl = '1s'"]);
    eventually("the port is open", || Conn::try_to(run.address()).is_ok());
    assert_eq!(run.connect().ask(GET).status(), 200);
}

#[test]
fn connect_delay_lets_a_timeout_fire_and_a_patient_caller_in() {
    let origin = Origin::ok();
    let run =
        Setup::to(&origin.http()).unbounded().faulted(&["kind = 'connect_delay'\ndelay = '1s'"]);
    assert_eq!(
        TcpStream::connect_timeout(&run.address(), ms(300)).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    for _ in 0..2 {
        let (mut client, took) = timed(|| run.connect());
        assert!(took >= ms(900) && client.ask(GET).status() == 200, "{took:?}");
    }
    assert_eq!(run.finish()["faults"][0]["hits"], 3);
}

#[test]
fn both_act_at_a_captured_connect() {
    let origin = Origin::ok();
    let curl = |fault: &str| {
        let setup = Setup::empty();
        setup.write(
            "s.toml",
            format!("[[fault]]\nproxy = '{}'\nttl = '1m'\n{fault}", origin.address),
        );
        let result = setup
            .say(&format!(
                "run s.toml --capture --json -- curl -s --noproxy * --connect-timeout 0.5 {}",
                origin.http()
            ))
            .result();
        (result["command"]["code"].clone(), result["faults"][0]["hits"].clone())
    };
    assert_eq!(curl("kind = 'refuse'"), (7.into(), 1.into()));
    assert_eq!(curl("kind = 'connect_delay'\ndelay = '2s'"), (28.into(), 1.into()));
    assert_eq!(origin.requests(), 0);
}

#[test]
fn an_objective_that_cannot_see_them_passes_nothing_and_guards_no_production() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).unbounded();
    let scenario = |fault: &str| {
        format!(
            "baseline = '0s'\nrecovery = '0s'\nobjective = {{ success_rate = 0.9, min_requests = 1 }}\n{}",
            Setup::faults(&[fault])
        )
    };
    let run = setup
        .run(&scenario("kind = 'connect_delay'\ndelay = '1s'\nttl = '3s'"), &[])
        .after("live for");
    assert_eq!(run.connect().ask(GET).status(), 200);
    run.wait().expect(3, "cannot judge it");
    let production = setup.agent_lines("environment = 'production'");
    for fault in ["kind = 'refuse'", "kind = 'stale'"] {
        let checked = production.write("s.toml", scenario(fault)).say("check policy.toml s.toml");
        assert!(
            checked.code == 2
                && (checked.stdout + &checked.stderr).contains("no objective can see")
        );
    }
}
