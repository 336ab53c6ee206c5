//! Tests that need the library's API: a custom resolver, changing listeners, and the I/O path of
//! old kernels.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use brownout_policy::policy_file::{DriverChoice, Policy, ProxyPolicy};
use brownout_proxy::DataPlane;
use brownout_proxy::io::Driver;
use brownout_proxy::upstream::{Resolver, system_resolver};

const TIMEOUT: Duration = Duration::from_secs(30);

fn best_driver() -> Driver {
    Driver::choose(DriverChoice::Auto).unwrap().0
}

fn proxy_to(upstream: &str) -> ProxyPolicy {
    let json = serde_json::json!({ "proxy": { "name": "p", "upstream": upstream, "connect_timeout": "1m" } });
    Policy::from_json(&json).unwrap().proxies.remove(0)
}

/// Echoes on this many connections, one after another, and then stops listening.
fn start_echo_server(ip: &str, connections: usize) -> (SocketAddr, std::thread::JoinHandle<()>) {
    let listener = TcpListener::bind((ip, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let serve = move || {
        for stream in listener.incoming().take(connections).map(Result::unwrap) {
            let _ = std::io::copy(&mut &stream, &mut &stream);
        }
    };
    (address, std::thread::spawn(serve))
}

fn echoes(proxy: SocketAddr, bytes: &[u8]) -> bool {
    let Ok(stream) = TcpStream::connect(proxy) else { return false };
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut echoed = vec![0; bytes.len()];
    std::thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(bytes));
        (&stream).read_exact(&mut echoed).is_ok() && echoed == bytes
    })
}

#[test]
fn new_connections_follow_a_name_that_moves_and_a_slow_lookup_stalls_nothing_else() {
    let ((first, first_server), (second, _)) =
        (start_echo_server("127.0.0.2", 1), start_echo_server("127.0.0.3", 2));
    let (addresses, blocked) = (Arc::new(Mutex::new(vec![first])), Arc::new(Mutex::new(())));
    let (current, gate) = (addresses.clone(), blocked.clone());
    let resolver: Resolver = Arc::new(move |endpoint| {
        drop((endpoint.host == "slow.test").then(|| gate.lock()));
        Ok(current.lock().unwrap().clone())
    });
    let _lookup_hangs = blocked.lock().unwrap();
    let mut plane = DataPlane::start(best_driver(), Some(1), resolver).unwrap();
    let (_, slow) = plane.add_proxy(&proxy_to("slow.test:1")).unwrap();
    let (_, moving) = plane.add_proxy(&proxy_to("moving.test:1")).unwrap();
    let _waiting = TcpStream::connect(slow).unwrap();

    assert!(echoes(moving, b"first"));
    first_server.join().unwrap();
    // The stale address stays first in the list, so every address has to be tried.
    *addresses.lock().unwrap() = vec![first, second];
    let started = Instant::now();
    while !echoes(moving, b"second") {
        assert!(started.elapsed() < TIMEOUT);
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn listeners_come_and_go_while_others_serve() {
    let (upstream, _) = start_echo_server("127.0.0.1", 3);
    let mut plane = DataPlane::start(best_driver(), Some(2), system_resolver()).unwrap();
    let (_, staying) = plane.add_proxy(&proxy_to(&upstream.to_string())).unwrap();
    let (id, leaving) = plane.add_proxy(&proxy_to(&upstream.to_string())).unwrap();
    assert!(echoes(leaving, b"a"));
    plane.remove_proxies(&[id], Duration::from_secs(1)).unwrap();
    assert!(TcpStream::connect(leaving).is_err() && echoes(staying, b"b"));
}

#[test]
fn without_multishot_receive_small_and_bulk_traffic_still_pass() {
    let driver = if best_driver() == Driver::Epoll { Driver::Epoll } else { Driver::IoUringPolled };
    let (upstream, _) = start_echo_server("127.0.0.1", 2);
    let mut plane = DataPlane::start(driver, Some(1), system_resolver()).unwrap();
    let (_, proxy) = plane.add_proxy(&proxy_to(&upstream.to_string())).unwrap();
    let bulk: Vec<u8> = (0..4_000_000u32).flat_map(u32::to_le_bytes).collect();
    assert!(echoes(proxy, b"small") && echoes(proxy, &bulk));
}
