//! Tests the agent over several jobs, from the platform's end of its link.

use std::sync::Arc;
use std::time::Duration;

use brownout_agent::Agent;
use brownout_model::{
    EndedBy, Frame, FromAgent, Job, Run, StartedBy, StarterKind, Status, ToAgent,
};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;
use serde_json::json;

fn agent() -> Agent {
    let policy = json!({
        "work": { "faults": true },
        "budget": { "capacity": 20, "refill_every": "1h" },
        "proxy": { "name": "p", "upstream": "127.0.0.1:1" },
    });
    Agent::start(Policy::from_json(&policy).unwrap(), Arc::new(|_| None)).unwrap()
}

/// Every message goes through JSON, as it would on a network.
fn start(agent: &Agent, run: &str, ttl: &str) {
    let scenario = Scenario::from_json(
        &json!({ "fault": { "proxy": "p", "kind": "drop", "count": 1, "ttl": ttl } }),
    )
    .unwrap();
    let started_by = StartedBy { kind: StarterKind::Token, name: None, change: None };
    let message = ToAgent::Start(Box::new(Job {
        seed: None,
        one_of: None,
        run: run.into(),
        scenario,
        started_by,
        with_command: false,
        is_open: false,
        confirmed: None,
    }));
    agent.send(serde_json::from_value(json!(message)).unwrap());
}

/// Replies to the agent's messages until a run finishes.
fn await_finished_run(agent: &Agent, refusal: Option<&str>, on_fault: impl Fn(String)) -> Run {
    loop {
        let message = agent.outbox().recv_timeout(Duration::from_secs(30)).unwrap();
        match serde_json::from_value(json!(message)).unwrap() {
            FromAgent::BudgetWanted { run, .. } => {
                agent.send(ToAgent::BudgetGranted { run, refusal: refusal.map(Into::into) })
            }

            FromAgent::Frame { frame: Frame::Finished { run }, .. } => return *run,
            FromAgent::Frame { run, frame: Frame::Timeline { fault, .. } }
                if fault.ended_by.is_none() =>
            {
                on_fault(run)
            }
            _ => {}
        }
    }
}

#[test]
fn the_budget_carries_over_and_a_refusal_says_when_there_will_be_enough() {
    let agent = agent();
    start(&agent, "denied", "10m");
    let run = await_finished_run(&agent, Some("the account is empty"), drop);
    assert_eq!(
        (run.status, run.reason.as_deref()),
        (Status::Refused, Some("the account is empty"))
    );

    start(&agent, "cancelled", "10m");
    let run = await_finished_run(&agent, None, |run| agent.send(ToAgent::Cancel { run }));
    assert_eq!((run.status, run.result.unwrap().faults[0].tokens), (Status::Cancelled, 2));

    start(&agent, "too dear", "10m");
    let reason = await_finished_run(&agent, None, drop).reason.unwrap();
    assert!(
        reason.starts_with(
            "the faults cost 20 tokens and the budget has 18; there will be enough in"
        ),
        "{reason}"
    );
}

#[test]
fn a_second_job_is_refused_and_silence_ends_the_first() {
    let agent = agent();
    start(&agent, "first", "1m");
    let second = await_finished_run(&agent, None, |_| start(&agent, "second", "1m"));
    assert_eq!((second.id.as_str(), second.status), ("second", Status::Refused));
    let first = await_finished_run(&agent, None, drop);
    assert_eq!(
        (first.status, first.result.unwrap().faults[0].ended_by),
        (Status::Error, Some(EndedBy::LinkLost))
    );
}
