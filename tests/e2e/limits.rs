//! Who may connect, and every stated size and timeout.

use std::net::SocketAddr;
use std::process::Command;

use socket2::{Domain, Socket, Type};

use crate::support::*;

fn is_served(client: std::io::Result<Conn>) -> bool {
    client.and_then(|mut client| client.try_send(GET).and_then(|()| client.try_message())).is_ok()
}

#[test]
fn callers_outside_allow_from_are_closed_at_once() {
    let origin = Origin::ok();
    let proxy = Setup::to(&origin.http()).with("allow_from = ['127.0.0.2/32']").agent();
    let from = |last| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from(([127, 0, 0, last], 0)).into())?;
        socket.connect(&proxy.address().into()).map(|()| Conn::new(socket.into()))
    };
    assert!(!is_served(from(3)) && origin.connections() == 0);
    assert!(is_served(from(2)));
}

#[test]
fn large_heads_and_trailers_pass_and_larger_ones_get_a_named_error() {
    let origin = Origin::manual();
    let proxy = Setup::to(&origin.http()).agent();
    let fields: String = (0..150).map(|number| format!("X-{number}: v\r\n")).collect();
    let large = format!(
        "{fields}X-Big: {}\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nT: {}\r\n\r\n",
        "b".repeat(32_000),
        "t".repeat(20_000)
    );
    let (request, answer) =
        (format!("POST / HTTP/1.1\r\nHost: a\r\n{large}"), format!("HTTP/1.1 200 OK\r\n{large}"));
    let mut client = proxy.connect();
    client.send(&request);
    let mut up = origin.accept();
    up.expect(&request).send(&answer);
    client.expect(&answer).send(GET);

    let too_large = format!("X-Big: {}\r\n\r\n", "b".repeat(70_000));
    up.expect(GET).send(format!("HTTP/1.1 200 OK\r\n{too_large}"));
    let answer = client.message();
    assert!(answer.status() == 502 && answer.text().contains("max_head_bytes"));
    for fields in [too_large, "X: v\r\n".repeat(600) + "\r\n"] {
        assert_eq!(
            proxy.connect().ask(format!("GET / HTTP/1.1\r\nHost: a\r\n{fields}")).status(),
            431
        );
    }
}

#[test]
fn an_upstream_that_never_accepts_gives_502_after_connect_timeout() {
    let (port, address) = dead_port();
    port.listen(0).unwrap();
    let _fills_the_backlog = Conn::to(address);
    let proxy = Setup::to(&format!("http://{address}")).with("connect_timeout = '300ms'").agent();
    let (answer, took) = timed(|| proxy.connect().ask(GET));
    assert!(answer.status() == 502 && answer.text().contains("connect_timeout") && took >= ms(300));
}

#[test]
fn max_connections_counts_all_shards_together() {
    let origin = Origin::ok();
    let proxy = Setup::to(&origin.http()).with("max_connections = 8").agent();
    let mut open: Vec<Conn> = (0..8).map(|_| proxy.connect()).collect();
    open.iter_mut().for_each(|client| drop(client.ask(GET)));
    assert!(!is_served(Conn::try_to(proxy.address())));
    open.pop();
    eventually("a place came free", || is_served(Conn::try_to(proxy.address())));
}

#[test]
fn without_descriptors_accepting_backs_off_while_open_connections_and_expiry_go_on() {
    let origin = Origin::ok();
    let setup = Setup::to(&origin.http()).unbounded();
    setup.write("scenario.toml", Setup::faults(&["kind = 'error'\nat = '1s'\nttl = '1s'"]));
    let script =
        "ulimit -n 64 && exec \"$0\" run scenario.toml --policy policy.toml -- tee started";
    let run = setup.spawn(Command::new("sh").args(["-c", script]).arg(binary())).ready();
    let mut old = run.connect();
    old.ask(GET);
    let run = run.after("live for");
    // Starting the command takes descriptors too.
    eventually("the command has started", || setup.path("started").exists());
    let before = run.descriptors();
    let crowd: Vec<Conn> = (0..100).map(|_| run.connect()).collect();
    eventually("descriptors ran out", || run.descriptors() >= 64);
    let run = run.after("ended by ttl");
    assert_eq!(old.ask(GET).status(), 200);
    drop(crowd);
    eventually("descriptors came back", || run.descriptors() <= before);
    // The last of the crowd may still be in the backlog, and take them all once more.
    eventually("a new caller is served", || run.connect().ask(GET).status() == 200);
}

#[test]
fn a_second_process_cannot_share_the_port_and_a_successor_can_have_it() {
    let origin = Origin::ok();
    let first = Setup::to(&origin.http()).agent();
    first.connect().ask(GET);
    let second = Setup::to(&origin.http()).with(&format!("listen = '{}'", first.address()));
    second
        .start(&["agent", "--policy", "policy.toml", "--json"])
        .wait()
        .expect(2, "Address already in use");
    drop(first);
    assert_eq!(second.agent().connect().ask(GET).status(), 200);
}
