//! Runs made up from a seed: any protocol, any faults at any moment, bytes split anywhere, peers
//! that stall and a clock that jumps.
//!
//! A failure prints its seed. `BROWNOUT_SEED=17` runs that seed alone, and `BROWNOUT_SEEDS=50000`
//! runs that many for each protocol.

mod checks;
mod formats;
mod frames;
mod history;
mod http2;
mod plan;
mod requests;
mod streams;

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use history::History;
use plan::{Plan, Traffic};

use super::world::{self, UPSTREAM, World};
use crate::engine::fault::live_fault;
use crate::io::simulated::executor::{self, elapsed};
use crate::io::simulated::network::Listener;
use crate::io::{now, sleep_until, spawn};
use crate::memory::budget::{self, Pressure};

const DEFAULT_SEEDS: u64 = 500;

#[test]
fn tcp() {
    run_seeds(Traffic::Tcp);
}

#[test]
fn http1() {
    run_seeds(Traffic::Http { is_client_http2: false, is_upstream_http2: false });
}

#[test]
fn http2() {
    run_seeds(Traffic::Http { is_client_http2: true, is_upstream_http2: true });
}

#[test]
fn http2_frames() {
    // Each of these runs has some twenty streams, so fewer seeds do.
    let seeds = seeds(DEFAULT_SEEDS / 5);
    let mut whole = 0;
    for seed in seeds.clone() {
        println!("BROWNOUT_SEED={seed}");
        whole += frames::run_seed(seed);
    }
    assert!(whole > seeds.count() as u64, "{whole} whole responses test too little");
}

#[test]
fn http1_to_http2() {
    run_seeds(Traffic::Http { is_client_http2: false, is_upstream_http2: true });
}

#[test]
fn http2_to_http1() {
    run_seeds(Traffic::Http { is_client_http2: true, is_upstream_http2: false });
}

#[test]
fn redis() {
    run_seeds(Traffic::Redis);
}

#[test]
fn postgres() {
    run_seeds(Traffic::Postgres);
}

#[test]
fn mysql() {
    run_seeds(Traffic::Mysql);
}

#[test]
fn amqp() {
    run_seeds(Traffic::Amqp);
}

#[test]
fn kafka() {
    run_seeds(Traffic::Kafka);
}

#[test]
fn mongodb() {
    run_seeds(Traffic::Mongodb);
}

#[test]
fn a_seed_repeats_its_run_exactly() {
    let outcome = |seed| format!("{:?}", run_seed(Traffic::Redis, seed).outcomes.borrow());
    assert_eq!(outcome(1), outcome(1));
    assert_ne!(outcome(1), outcome(2));
}

fn seeds(default_count: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    match number("BROWNOUT_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("BROWNOUT_SEEDS").unwrap_or(default_count),
    }
}

fn run_seeds(traffic: Traffic) {
    let (seeds, mut whole, mut broken) = (seeds(DEFAULT_SEEDS), 0, 0);
    for seed in seeds.clone() {
        for outcome in run_seed(traffic, seed).outcomes.borrow().values() {
            *if outcome.seen == history::Seen::Whole { &mut whole } else { &mut broken } += 1;
        }
    }
    assert!(
        seeds.count() == 1 || (whole > broken && broken > whole / 50),
        "{whole} whole and {broken} broken test too little"
    );
}

fn run_seed(traffic: Traffic, seed: u64) -> Rc<History> {
    let plan = Rc::new(Plan::new(traffic, seed));
    let history = Rc::new(History::default());
    let _reporter = FailureReporter(&plan, &history);
    let ballast = plan.is_memory_full.then(|| Pressure::Full.apply());
    let ballast_bytes = budget::used_bytes();

    let world = World::start(traffic.protocol(), &plan.policy_keys(), seed, plan.disorder);
    let start = now();
    if let Some(lease) = plan.lease {
        world.lease.set(start + lease);
    }
    let listener = Listener::on(UPSTREAM);
    match traffic {
        Traffic::Tcp => streams::spawn_peers(&plan, &history, listener),
        _ => requests::spawn_peers(&plan, &history, listener),
    }
    spawn(control_faults(plan.clone(), world.clone(), history.clone()));
    let report = executor::run(async {
        // The clients are done long before this, unless something is wrong.
        sleep_until(start + plan.calm_from + Duration::from_secs(7)).await;
        world.report().await
    });

    checks::check_outcomes(&plan, &history, &report);
    checks::check_deadlines(&plan, &history);
    checks::check_records(&plan, &history, &report);
    checks::check_memory(&plan, executor::peak_memory_bytes() - ballast_bytes);
    drop((world, ballast));
    assert_eq!(world::tear_down(), 0, "bytes are still charged to the memory budget");
    history.clone()
}

/// Starts and withdraws each fault at its time. One that is not withdrawn stays in the set for
/// good, so that only the shard can end it.
async fn control_faults(plan: Rc<Plan>, world: Rc<World>, history: Rc<History>) {
    let start = now() - elapsed();
    let faults = (0..).zip(&plan.faults);
    let live: Vec<_> =
        faults.map(|(id, fault)| live_fault(id, &fault.keys, start + fault.deadline)).collect();
    let mut changes: Vec<_> = plan
        .faults
        .iter()
        .flat_map(|fault| [Some(fault.starts), fault.withdrawn])
        .flatten()
        .collect();
    changes.sort();
    for time in changes {
        sleep_until(start + time).await;
        let wanted = live.iter().zip(&plan.faults).filter(|(_, fault)| fault.is_wanted_at(time));
        world.set_faults(&Vec::from_iter(wanted.map(|(live, _)| live.clone()))).await;
        history.changes.borrow_mut().insert(time, elapsed());
    }
}

struct FailureReporter<'a>(&'a Plan, &'a History);

impl Drop for FailureReporter<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Self(plan, history) = self;
            eprintln!("{plan:#?}\n{history:#?}\nfailed with BROWNOUT_SEED={}", plan.seed);
        }
    }
}
