//! The memory budget at its real size.

use super::*;
use crate::io::simulated::executor::peak_memory_bytes;

#[test]
fn held_bytes_stay_within_the_budget_and_all_arrive_when_the_fault_ends() {
    // Each connection may hold 8 MiB, so together these would be well past the budget of 160 MiB.
    const CONNECTIONS: usize = 30;
    let (bed, bytes) = (TestBed::new("tcp", LONG_MAX_LATENCY), Rc::new(vec![7; 9 << 20]));
    bed.fault_for(ms(3_000), "kind = 'latency'\ndelay = '2m'");
    let sent = bytes.clone();
    bed.serve(async move |mut peer| peer.write(&sent).await);
    let mut clients: Vec<_> = (0..CONNECTIONS).map(|_| bed.connect()).collect();
    let took = time_of(|| {
        for client in &mut clients {
            client.expect(&*bytes);
        }
    });
    assert_eq!(took, ms(3_000));
    assert!((90 << 20..160 << 20).contains(&peak_memory_bytes()), "{}", peak_memory_bytes());
}
