//! `brownout demo`: real runs against the sample shop.

use brownout_model::{Run, Status};
use brownout_policy::policy_file::Policy;
use brownout_samples::{Desk, Flaw, Service, Warehouse, engine, shop};
use serde_json::{Value, json};

use super::DriverArg;
use crate::exit::{Error, Exit};
use crate::output::Output;
use crate::session::{Purpose, Session};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    driver: DriverArg,
}

/// The default budget pays for this many tries of every act.
const TRIES: u32 = 3;
const UNEXPECTED: &str = "did not end as the demo expects";

struct Act {
    question: &'static str,
    subject: Subject,
    expected: Status,
    moral: &'static str,
}

enum Subject {
    Checkouts { name: &'static str, fault: Value },
    Orders { is_repaired: bool },
}

/// The services that last through every act.
struct Stage<'a> {
    session: Session<'a>,
    shop: Service,
    warehouse: Warehouse,
}

const INTRODUCTION: &str = "A small shop asks a pricing engine for every checkout, and has a warehouse ship every order.\n\
It retries when either fails. Brownout sits in between, and measures what the shop's customers get.\n";

fn acts() -> [Act; 4] {
    [
        Act {
            question: "What if three in ten of the engine's answers are errors?",
            subject: Subject::Checkouts {
                name: "shop-survives-engine-errors",
                fault: json!({ "proxy": "engine", "kind": "error", "share": 0.3, "ttl": "2s" }),
            },
            expected: Status::Passed,
            moral: "The shop's retries hid the errors from its customers, and the engine paid for them.",
        },
        Act {
            question: "What if a fifth of them are 400 ms late?",
            subject: Subject::Checkouts {
                name: "shop-survives-slow-engine",
                fault: json!({ "proxy": "engine", "kind": "latency", "delay": "400ms", "share": 0.2, "ttl": "2s" }),
            },
            expected: Status::Failed,
            moral: "The shop has no timeout, so its customers waited too. Brownout ended the fault at the breach.",
        },
        Act {
            question: "What if the warehouse ships one order, and its answer is lost?",
            subject: Subject::Orders { is_repaired: false },
            expected: Status::Failed,
            moral: "No customer noticed a thing, and one of them got two shipments.",
        },
        Act {
            question: "And once the shop sends an idempotency key with each order?",
            subject: Subject::Orders { is_repaired: true },
            expected: Status::Passed,
            moral: "The same lost answer and the same retry, and one shipment for each order.",
        },
    ]
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    output.text(format_args!("{INTRODUCTION}\n"))?;
    let (engine, warehouse) =
        (engine().map_err(Error::broken)?, Warehouse::start().map_err(Error::broken)?);
    let policy = json!({
        "agent": { "name": "demo", "driver": args.driver.driver },
        "work": { "faults": true, "load": true },
        "proxy": [{ "name": "engine", "upstream": engine.url() }, { "name": "warehouse", "upstream": warehouse.url() }],
    });
    let session =
        Session::start(Policy::from_json(&policy).map_err(Error::broken)?, Purpose::Try, output)?;
    let shop = shop(&session.agent.site().proxies[0].url()).map_err(Error::broken)?;
    let stage = Stage { session, shop, warehouse };
    let (mut runs, mut set_aside, mut exit) = (Vec::new(), Vec::new(), Exit::Passed);
    for (number, act) in (1..).zip(acts()) {
        output.text(format_args!("\n{number}. {}\n\n", act.question))?;
        let mut run = stage.play(&act.subject)?;
        for _ in 1..TRIES {
            if !was_held_up(&run) {
                break;
            }
            let reason = run.reason.as_deref().unwrap_or_default();
            output.note(format_args!(
                "this machine held up run {number}, so it is made again: {reason}"
            ));
            set_aside.push(std::mem::replace(&mut run, stage.play(&act.subject)?));
        }
        output.text(brownout_report::text(&run, console::colors_enabled()))?;
        let (status, was_held_up) = (run.status, was_held_up(&run));
        runs.push(run);
        if status != act.expected {
            let what;
            (exit, what) = match status {
                _ if was_held_up => {
                    (Exit::Undecided, "was held up each time: this machine is too busy")
                }
                Status::Passed | Status::Failed => (Exit::Failed, UNEXPECTED),
                _ => (status.into(), UNEXPECTED),
            };
            output.note(format_args!("error: run {number} {what}"));
            break;
        }
        output.text(format_args!("\n{}\n", act.moral))?;
    }
    output.result("", &json!({ "runs": runs, "set_aside": set_aside }))?;
    Ok(exit)
}

/// Whether the verdict may tell of this machine and not of the shop. The samples answer at once,
/// so only the machine can make the load late or the baseline slow.
fn was_held_up(run: &Run) -> bool {
    let Some(result) = run.result.as_ref().filter(|_| run.status != Status::Cancelled) else {
        return false;
    };
    let was_late = result.load.as_ref().is_some_and(|load| load.late + load.unsent > 0);
    match &result.breach {
        Some(breach) => {
            was_late || (result.time_to_breach_ms.is_none() && breach.window.failures == 0)
        }
        None => was_late && run.status == Status::Error,
    }
}

impl Stage<'_> {
    fn play(&self, subject: &Subject) -> Result<Run, Error> {
        let run = |mut scenario: Value| {
            scenario["recovery"] = json!("4s");
            scenario["load"]["rate"] = json!(200);
            scenario["objective"] =
                json!({ "success_rate": 0.99, "p99_ms": 300, "window": "1s", "measure": "load" });
            self.session.run(json!({ "scenario": scenario }), &[])
        };
        match *subject {
            Subject::Checkouts { name, ref fault } => run(json!({
                "name": name,
                "load": { "url": format!("{}/checkout", self.shop.url()) },
                "fault": fault,
            })),
            Subject::Orders { is_repaired } => {
                // The invariant compares two totals, so each try starts both from nothing.
                self.warehouse.clear_books();
                let desk =
                    Desk { flaw: Flaw::DoubleWrite, is_repaired, sends_identical_requests: false }
                        .start(&self.session.agent.site().proxies[1].url())
                        .map_err(Error::broken)?;
                run(json!({
                    "name": "shop-ships-each-order-once",
                    "hypothesis": "A lost answer from the warehouse costs a retry, and nothing else.",
                    "recovery_target": "2s",
                    "load": { "url": format!("{}/orders", desk.url()), "method": "POST" },
                    "fault": { "proxy": "warehouse", "kind": "drop_answer", "count": 1, "ttl": "2s" },
                    "invariant": [{
                        "name": "shipments equal orders",
                        "url": format!("{}/stats", self.warehouse.url()),
                        "pointer": "/shipments",
                        "equals": { "url": format!("{}/stats", desk.url()), "pointer": "/orders" },
                        "settle": "500ms",
                    }, {
                        "name": "no order fails", "figure": "failures", "equals": 0,
                    }],
                }))
            }
        }
    }
}
