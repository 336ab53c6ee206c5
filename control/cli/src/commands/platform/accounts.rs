//! `brownout platform accounts`: the operator's commands for accounts and their plans.

use std::time::Duration;

use brownout_platform::{Floors, Plan, Platform};
use brownout_runner::{Error, block_on};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::flags::{parse_duration, saturating_millis};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List accounts and their plans
    List,
    /// Add an account. Then give it an owner with `brownout people add NAME --role owner --operator ACCOUNT`
    Add {
        name: String,
        #[command(flatten)]
        plan: PlanArgs,
    },
    /// Change an account's plan
    Plan {
        name: String,
        #[command(flatten)]
        plan: PlanArgs,
    },
    /// Delete an account and everything in it
    Delete {
        name: String,
        /// It cannot be undone
        #[arg(long, required = true)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct PlanArgs {
    /// Runs at one time [at first: 4]
    #[arg(long)]
    concurrent_runs: Option<u64>,
    /// The largest bucket that the account may set [600]
    #[arg(long, value_name = "TOKENS")]
    max_budget: Option<u64>,
    /// The fastest refill that it may set [1s]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    min_refill: Option<Duration>,
    /// Started minutes of runs, for each month [50000]
    #[arg(long)]
    units: Option<u64>,
    /// The least time between a schedule's fires, for probes alone [1m]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    checks_floor: Option<Duration>,
    /// The same, for faults [15m]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    faults_floor: Option<Duration>,
    /// The same, for load; an hour at least [1h]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    load_floor: Option<Duration>,
}

impl PlanArgs {
    fn applied_to(&self, plan: Plan) -> Plan {
        let seconds = |flag: Option<Duration>, old| flag.map_or(old, |duration| duration.as_secs());
        Plan {
            concurrent_runs: self.concurrent_runs.unwrap_or(plan.concurrent_runs),
            max_budget: self.max_budget.unwrap_or(plan.max_budget),
            min_refill_ms: self.min_refill.map_or(plan.min_refill_ms, saturating_millis),
            units: self.units.unwrap_or(plan.units),
            floors: Floors {
                checks: seconds(self.checks_floor, plan.floors.checks),
                faults: seconds(self.faults_floor, plan.floors.faults),
                load: seconds(self.load_floor, plan.floors.load),
            },
        }
    }
}

pub fn run(command: &Command, platform: &Platform, output: &Output) -> Result<Exit, Error> {
    match command {
        Command::List => {
            let items: Value = block_on(platform.accounts())?
                .into_iter()
                .map(|(name, plan)| json!({ "name": name, "plan": plan }))
                .collect();
            let columns = [
                ("account", "/name"),
                ("concurrent runs", "/plan/concurrent_runs"),
                ("max budget", "/plan/max_budget"),
                ("min refill ms", "/plan/min_refill_ms"),
                ("units", "/plan/units"),
                ("checks floor s", "/plan/floors/checks"),
                ("faults floor s", "/plan/floors/faults"),
                ("load floor s", "/plan/floors/load"),
            ];
            output.print_page(&json!({ "items": items, "next": null }), columns, "no accounts")
        }
        Command::Add { name, plan } => {
            let plan = plan.applied_to(Plan::default());
            let name = block_on(platform.add_account(name, &plan))?;
            output
                .print_message(&json!({ "name": name, "plan": plan }), format_args!("added {name}"))
        }
        Command::Plan { name, plan } => {
            let plan = plan.applied_to(block_on(platform.plan(name))?);
            block_on(platform.set_plan(name, &plan))?;
            output.print_message(
                &json!({ "name": name, "plan": plan }),
                format_args!("changed the plan of {name}"),
            )
        }
        Command::Delete { name, .. } => {
            block_on(platform.delete_account(name))?;
            output.print_message(&json!({}), format_args!("deleted {name}"))
        }
    }
}
