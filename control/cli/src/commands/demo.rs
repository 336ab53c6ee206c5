//! `brownout demo`: makes real runs against the sample shop.

use brownout_model::{Run, Status};
use brownout_policy::policy_file::Policy;
use brownout_runner::{AgentMode, Error, LocalAgent};
use brownout_samples::{Flaw, OrderDesk, Service, Warehouse, start_engine, start_shop};
use serde_json::{Value, json};

use super::demo_exploration;
use crate::exit::Exit;
use crate::flags::DriverArg;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    driver: DriverArg,
    /// Be the command that the last act explores, with the warehouse at this URL
    #[arg(long, hide = true, value_name = "URL")]
    test_shop: Option<String>,
}

/// The default fault budget pays for this many tries of every step.
const MAX_TRIES: u32 = 3;

struct DemoStep {
    question: &'static str,
    workload: DemoWorkload,
    expected: Status,
    lesson: &'static str,
}

enum DemoWorkload {
    Checkouts { name: &'static str, fault: Value },
    Orders { is_repaired: bool },
}

/// The services that every step shares.
struct DemoServices<'a> {
    local: LocalAgent<'a>,
    shop: Service,
    warehouse: Warehouse,
}

const INTRODUCTION: &str = "A small shop asks a pricing engine for every checkout, and has a warehouse ship every order.\n\
It retries when either fails. Brownout sits in between, and measures what the shop's customers get.\n";

fn demo_steps() -> [DemoStep; 4] {
    [
        DemoStep {
            question: "What if three in ten of the engine's answers are errors?",
            workload: DemoWorkload::Checkouts {
                name: "shop-survives-engine-errors",
                fault: json!({ "proxy": "engine", "kind": "error", "share": 0.3, "ttl": "2s" }),
            },
            expected: Status::Passed,
            lesson: "The shop's retries hid the errors from its customers, and the engine paid for them.",
        },
        DemoStep {
            question: "What if a fifth of them are 400 ms late?",
            workload: DemoWorkload::Checkouts {
                name: "shop-survives-slow-engine",
                fault: json!({ "proxy": "engine", "kind": "latency", "delay": "400ms", "share": 0.2, "ttl": "2s" }),
            },
            expected: Status::Failed,
            lesson: "The shop has no timeout, so its customers waited too. Brownout ended the fault at the breach.",
        },
        DemoStep {
            question: "What if the warehouse ships one order, and its answer is lost?",
            workload: DemoWorkload::Orders { is_repaired: false },
            expected: Status::Failed,
            lesson: "No customer noticed a thing, and one of them got two shipments.",
        },
        DemoStep {
            question: "And once the shop sends an idempotency key with each order?",
            workload: DemoWorkload::Orders { is_repaired: true },
            expected: Status::Passed,
            lesson: "The same lost answer and the same retry, and one shipment for each order.",
        },
    ]
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    if let Some(warehouse_url) = &args.test_shop {
        return demo_exploration::run_shop_test(warehouse_url);
    }
    output.print_text(format_args!("{INTRODUCTION}\n"))?;
    let engine = start_engine().map_err(Error::internal)?;
    let warehouse = Warehouse::start().map_err(Error::internal)?;
    let policy = json!({
        "agent": { "name": "demo", "driver": args.driver.driver },
        "work": { "faults": true, "load": true },
        "proxy": [
            { "name": "engine", "upstream": engine.url() },
            { "name": "warehouse", "upstream": warehouse.url() },
        ],
    });
    let policy = Policy::from_json(&policy).map_err(Error::internal)?;
    let local = LocalAgent::start(policy, AgentMode::Ephemeral, output)?;
    let shop =
        start_shop(&local.agent.served_policy().proxies[0].url()).map_err(Error::internal)?;
    let services = DemoServices { local, shop, warehouse };

    let mut runs = Vec::new();
    let mut discarded_runs = Vec::new();
    let mut exit = Exit::Passed;
    for (number, step) in (1..).zip(demo_steps()) {
        output.print_text(format_args!("\n{number}. {}\n\n", step.question))?;
        let mut run = services.run_workload(&step.workload)?;
        for _ in 1..MAX_TRIES {
            if !was_machine_busy(&run) {
                break;
            }
            let reason = run.reason.as_deref().unwrap_or_default();
            output.log(format_args!(
                "this machine held up run {number}, so it is made again: {reason}"
            ));
            discarded_runs.push(run);
            run = services.run_workload(&step.workload)?;
        }
        output.print_text(brownout_report::text(&run, console::colors_enabled()))?;
        if run.status != step.expected {
            exit = report_unexpected_verdict(number, &run, output);
            runs.push(run);
            break;
        }
        runs.push(run);
        output.print_text(format_args!("\n{}\n", step.lesson))?;
    }
    let mut exploration = None;
    if exit == Exit::Passed {
        let (warehouse_url, driver) = (services.warehouse.url(), args.driver.driver.to_lowercase());
        (exploration, exit) =
            demo_exploration::run(runs.len() + 1, &warehouse_url, &driver, output)?;
    }
    let document = json!({ "runs": runs, "set_aside": discarded_runs, "exploration": exploration });
    output.print_result("", &document)?;
    Ok(exit)
}

fn report_unexpected_verdict(number: u32, run: &Run, output: &Output) -> Exit {
    if was_machine_busy(run) {
        output.log(format_args!(
            "error: run {number} was held up each time: this machine is too busy"
        ));
        return Exit::Inconclusive;
    }
    output.log(format_args!("error: run {number} did not end as the demo expects"));
    if run.status == Status::Passed { Exit::Failed } else { run.status.into() }
}

/// Whether a busy machine, and not the shop, may have caused the verdict. The sample services answer
/// at once, so only the machine can make the load late or the baseline slow.
fn was_machine_busy(run: &Run) -> bool {
    let Some(result) = &run.result else { return false };
    if run.status == Status::Cancelled {
        return false;
    }
    let was_late = result.load.as_ref().is_some_and(|load| load.late + load.unsent > 0);
    match &result.breach {
        Some(breach) => {
            let was_baseline_slow =
                result.time_to_breach_ms.is_none() && breach.window.failures == 0;
            was_late || was_baseline_slow
        }
        None => was_late && run.status == Status::Error,
    }
}

impl DemoServices<'_> {
    fn run_workload(&self, workload: &DemoWorkload) -> Result<Run, Error> {
        match workload {
            DemoWorkload::Checkouts { name, fault } => self.run_scenario(json!({
                "name": name,
                "load": { "url": format!("{}/checkout", self.shop.url()) },
                "fault": fault,
            })),
            DemoWorkload::Orders { is_repaired } => self.run_orders(*is_repaired),
        }
    }

    fn run_orders(&self, is_repaired: bool) -> Result<Run, Error> {
        // The invariant compares two totals, so each try starts both from zero.
        self.warehouse.reset();
        let warehouse_proxy_url = self.local.agent.served_policy().proxies[1].url();
        let desk =
            OrderDesk { flaw: Flaw::DoubleWrite, is_repaired, sends_identical_requests: false };
        let desk = desk.start(&warehouse_proxy_url).map_err(Error::internal)?;
        self.run_scenario(json!({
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

    /// Adds the rate and the objective that every step shares.
    fn run_scenario(&self, mut scenario: Value) -> Result<Run, Error> {
        scenario["recovery"] = json!("4s");
        scenario["load"]["rate"] = json!(200);
        scenario["objective"] =
            json!({ "success_rate": 0.99, "p99_ms": 300, "window": "1s", "measure": "load" });
        self.local.run(json!({ "scenario": scenario }), &[])
    }
}
