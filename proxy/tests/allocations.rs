//! A plain HTTP/1.1 request allocates nothing. The count is the process's, so this file has one test.

use std::alloc::System;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use brownout_policy::policy_file::{DriverChoice, Policy};
use brownout_proxy::DataPlane;
use brownout_proxy::io::Driver;
use brownout_proxy::upstream::system_resolver;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const REQUEST: &[u8; 30] = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n";
const RESPONSE: &[u8; 40] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const REQUESTS: usize = 2_000;

#[test]
fn a_plain_request_allocates_nothing() {
    for choice in [DriverChoice::Auto, DriverChoice::Epoll] {
        let origin = TcpListener::bind("127.0.0.1:0").unwrap();
        let policy = format!(
            "proxy = {{ name = 'p', upstream = 'http://{}' }}",
            origin.local_addr().unwrap()
        );
        let mut plane =
            DataPlane::start(Driver::choose(choice).unwrap().0, Some(1), system_resolver())
                .unwrap();
        let (_, address) =
            plane.add_proxy(&Policy::from_toml(policy.as_bytes()).unwrap().proxies[0]).unwrap();
        let (mut client, mut upstream) = (TcpStream::connect(address).unwrap(), None);
        let mut exchange = |_| {
            client.write_all(REQUEST).unwrap();
            let upstream = upstream.get_or_insert_with(|| origin.accept().unwrap().0);
            upstream
                .read_exact(&mut [0; REQUEST.len()])
                .and_then(|()| upstream.write_all(RESPONSE))
                .unwrap();
            client.read_exact(&mut [0; RESPONSE.len()]).unwrap();
        };
        (0..100).for_each(&mut exchange);
        let region = Region::new(ALLOCATOR);
        (0..REQUESTS).for_each(exchange);
        // Tallies grow with time, and pools are refilled each second.
        let count = region.change().allocations + region.change().reallocations;
        assert!(count < REQUESTS / 20, "{count} allocations on {choice:?}");
    }
}
