//! `brownout demo`: real runs against the sample shop.

use brownout_model::{Run, Status};
use brownout_policy::owner::Policy;
use brownout_policy::scenario::Scenario;
use serde_json::{Value, json};

use super::DriverArg;
use crate::exit::{Error, Exit};
use crate::output::Output;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    driver: DriverArg,
}

struct Act {
    name: &'static str,
    question: &'static str,
    fault: Value,
    expected: Status,
    moral: &'static str,
}

const INTRODUCTION: &str = "A small shop asks a pricing engine for every checkout, and retries when that fails.\n\
    Brownout sits between the two, and measures what the shop's own customers get.\n";

fn acts() -> [Act; 2] {
    [
        Act {
            name: "shop-survives-engine-errors",
            question: "What if a fifth of the engine's answers are errors?",
            fault: json!({ "proxy": "engine", "kind": "error", "share": 0.2, "ttl": "2s" }),
            expected: Status::Passed,
            moral: "The shop's retries hid the errors from its customers.",
        },
        Act {
            name: "shop-survives-slow-engine",
            question: "What if a fifth of them are 400 ms late?",
            fault: json!({ "proxy": "engine", "kind": "latency", "delay": "400ms", "share": 0.2, "ttl": "2s" }),
            expected: Status::Failed,
            moral: "The shop has no timeout, so its customers waited too. Brownout ended the fault at the breach.",
        },
    ]
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    output.text(format_args!("{INTRODUCTION}\n"))?;
    let engine = brownout_samples::engine().map_err(Error::broken)?;
    let policy = json!({
        "agent": { "name": "demo", "driver": args.driver.driver },
        "work": { "faults": true, "load": true },
        "proxy": [{ "name": "engine", "upstream": engine.url() }],
    });
    let session = Session::start(Policy::from_json(&policy).map_err(Error::broken)?, output)?;
    let shop =
        brownout_samples::shop(&session.agent.site().proxies[0].url()).map_err(Error::broken)?;

    let (mut runs, mut exit) = (Vec::<Run>::new(), Exit::Passed);
    for (number, act) in (1..).zip(acts()) {
        output.text(format_args!("\n{number}. {}\n\n", act.question))?;
        let scenario = json!({
            "name": act.name,
            "recovery": "4s",
            "load": { "url": format!("{}/checkout", shop.url()), "rate": 200 },
            "fault": [act.fault],
            "objective": { "success_rate": 0.99, "p99_ms": 300, "window": "1s", "measure": "load" },
        });
        let run = session.run(Scenario::from_json(&scenario).map_err(Error::broken)?, &[], None)?;
        output.text(brownout_report::text(&run, console::colors_enabled()))?;
        let status = run.status;
        runs.push(run);
        if status != act.expected {
            output.note(format_args!("error: `{}` did not end as the demo expects", act.name));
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
