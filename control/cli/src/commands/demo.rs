//! `brownout demo`: real runs against the sample shop.

use brownout_model::{Run, Status};
use brownout_policy::owner::Policy;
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

struct Act {
    question: &'static str,
    scenario: Value,
    expected: Status,
    moral: &'static str,
}

const INTRODUCTION: &str = "A small shop asks a pricing engine for every checkout, and has a warehouse ship every order.\n\
It retries when either fails. Brownout sits in between, and measures what the shop's customers get.\n";

fn acts(shop: &Service, warehouse: &Warehouse, desks: [&Service; 2]) -> [Act; 4] {
    let objective =
        json!({ "success_rate": 0.99, "p99_ms": 300, "window": "1s", "measure": "load" });
    let checkouts = |name: &str, fault: Value| {
        json!({
            "name": name,
            "recovery": "4s",
            "load": { "url": format!("{}/checkout", shop.url()), "rate": 200 },
            "fault": fault,
            "objective": objective,
        })
    };
    let orders = |desk: &Service| {
        json!({
            "name": "shop-ships-each-order-once",
            "hypothesis": "A lost answer from the warehouse costs a retry, and nothing else.",
            "recovery": "4s",
            "recovery_target": "2s",
            "load": { "url": format!("{}/orders", desk.url()), "method": "POST", "rate": 200 },
            "fault": { "proxy": "warehouse", "kind": "drop_answer", "count": 1, "ttl": "2s" },
            "objective": objective,
            "invariant": {
                "name": "shipments equal orders",
                "url": format!("{}/stats", warehouse.url()),
                "pointer": "/shipments",
                "equals": { "url": format!("{}/stats", desk.url()), "pointer": "/orders" },
                "settle": "500ms",
            },
        })
    };

    [
        Act {
            question: "What if a fifth of the engine's answers are errors?",
            scenario: checkouts(
                "shop-survives-engine-errors",
                json!({ "proxy": "engine", "kind": "error", "share": 0.2, "ttl": "2s" }),
            ),
            expected: Status::Passed,
            moral: "The shop's retries hid the errors from its customers.",
        },
        Act {
            question: "What if a fifth of them are 400 ms late?",
            scenario: checkouts(
                "shop-survives-slow-engine",
                json!({ "proxy": "engine", "kind": "latency", "delay": "400ms", "share": 0.2, "ttl": "2s" }),
            ),
            expected: Status::Failed,
            moral: "The shop has no timeout, so its customers waited too. Brownout ended the fault at the breach.",
        },
        Act {
            question: "What if the warehouse ships one order, and its answer is lost?",
            scenario: orders(desks[0]),
            expected: Status::Failed,
            moral: "No customer noticed a thing, and one of them got two shipments.",
        },
        Act {
            question: "And once the shop sends an idempotency key with each order?",
            scenario: orders(desks[1]),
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
    let proxies = &session.agent.site().proxies.clone();
    let shop = shop(&proxies[0].url()).map_err(Error::broken)?;
    let desk = |is_repaired| {
        Desk { flaw: Flaw::DoubleWrite, is_repaired, sends_identical_requests: false }
            .start(&proxies[1].url())
            .map_err(Error::broken)
    };
    let (buggy, repaired) = (desk(false)?, desk(true)?);
    let (mut runs, mut exit) = (Vec::<Run>::new(), Exit::Passed);
    for (number, act) in (1..).zip(acts(&shop, &warehouse, [&buggy, &repaired])) {
        output.text(format_args!("\n{number}. {}\n\n", act.question))?;
        warehouse.clear_books();
        let run = session.run(json!({ "scenario": act.scenario }), &[])?;
        output.text(brownout_report::text(&run, console::colors_enabled()))?;
        let status = run.status;
        runs.push(run);
        if status != act.expected {
            output.note(format_args!("error: run {number} did not end as the demo expects"));
            exit = if matches!(status, Status::Passed | Status::Failed) {
                Exit::Failed
            } else {
                status.into()
            };
            break;
        }
        output.text(format_args!("\n{}\n", act.moral))?;
    }
    output.result("", &json!({ "runs": runs }))?;
    Ok(exit)
}
