//! What is happening in an account right now, as the frames of its open runs show it.

use std::collections::BTreeMap;
use std::time::Duration;

use brownout_model::{Figures, Frame, ObjectiveSummary, Run, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

use super::tables::frames::{self, TimelineFrame};
use super::tables::open_runs::{self, RunningRun};
use super::tables::runs;
use crate::error::Result;
use crate::store::{Connection, from_json};

const MAX_QUEUED_SHOWN: i64 = 20;
const MAX_SECONDS_JUDGED: u64 = 10;

#[derive(Serialize, ToSchema)]
pub(crate) struct LiveFault {
    run: String,
    /// Its position in that run.
    index: usize,
    agent: String,
    /// The name of whoever started its run.
    started_by: Option<String>,
    proxy: String,
    kind: String,
    description: String,
    ttl_ms: u64,
    ends_at: Timestamp,
    remaining_ms: u64,
}

#[derive(Serialize)]
pub(crate) struct LiveRun {
    run: String,
    scenario: String,
    agent: String,
    objective: ObjectiveState,
    /// Each of its faults can be ended alone.
    is_manual: bool,
}

#[derive(Serialize)]
pub(crate) struct QueuedRun {
    run: String,
    scenario: String,
    agent: String,
    faults: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum ObjectiveState {
    /// The scenario has no objective.
    None,
    /// No request has been served yet.
    Untested,
    Holds,
    /// The latest traffic misses it, but that is not a breach yet, as during the baseline.
    Unmet,
    Breached,
}

/// Sorted by agent, run and index.
pub(crate) async fn live_faults(
    db: &mut Connection,
    account: &str,
    now: Timestamp,
) -> Result<Vec<LiveFault>> {
    let mut live = BTreeMap::new();
    for timeline_frame in frames::timelines_of_open_runs(db, account).await? {
        let TimelineFrame { run_id, agent, run_json, stored_at, frame } = timeline_frame;
        let Frame::Timeline { index, fault, .. } = frame else { continue };
        let key = (agent.clone(), run_id.clone(), index);
        if fault.ended_by.is_some() {
            live.remove(&key);
            continue;
        }
        let ends_at = stored_at + Duration::from_millis(fault.ttl_ms);
        let live_fault = LiveFault {
            run: run_id,
            index,
            agent,
            proxy: fault.proxy,
            started_by: from_json::<Run>(run_json)?.started_by.name,
            kind: fault.kind,
            description: fault.description,
            ttl_ms: fault.ttl_ms,
            ends_at,
            remaining_ms: ends_at.since(now).as_millis() as u64,
        };
        live.insert(key, live_fault);
    }
    Ok(live.into_values().collect())
}

pub(crate) async fn live_runs(db: &mut Connection, account: &str) -> Result<Vec<LiveRun>> {
    let mut live = Vec::new();
    for running in open_runs::list_running(db, account).await? {
        let objective = objective_state(db, &running).await?;
        let RunningRun { run_id, scenario, agent, accepts_manual_faults, .. } = running;
        live.push(LiveRun {
            run: run_id,
            scenario,
            agent,
            objective,
            is_manual: accepts_manual_faults,
        });
    }
    Ok(live)
}

pub(crate) async fn queued_runs(db: &mut Connection, account: &str) -> Result<Vec<QueuedRun>> {
    let mut queued = Vec::new();
    for run_id in open_runs::awaiting_turn(db, account, MAX_QUEUED_SHOWN).await? {
        let stored = runs::get(db, account, &run_id).await?;
        let faults =
            stored.load_scenario(db).await.map(|scenario| scenario.faults).unwrap_or_default();
        let faults = faults.iter().map(|fault| format!("{fault} on {}", fault.proxy)).collect();
        queued.push(QueuedRun {
            run: run_id,
            scenario: stored.run.scenario.id,
            agent: stored.run.executor,
            faults,
        });
    }
    Ok(queued)
}

async fn objective_state(db: &mut Connection, run: &RunningRun) -> Result<ObjectiveState> {
    if run.is_breached {
        return Ok(ObjectiveState::Breached);
    }
    let started_frame = serde_json::from_str(run.started_frame_json.as_deref().unwrap_or_default());
    let Ok(Frame::Started { objective, .. }) = started_frame else {
        return Ok(ObjectiveState::Untested);
    };
    let Some(objective) = objective else { return Ok(ObjectiveState::None) };
    let count = objective.window_ms.div_ceil(1_000).min(MAX_SECONDS_JUDGED);
    let seconds = frames::latest_busy_seconds(db, &run.run_id, count as i64).await?;
    Ok(judge(&objective, &Vec::from_iter(seconds.into_iter().map(|second| second.figures))))
}

fn judge(objective: &ObjectiveSummary, seconds: &[Figures]) -> ObjectiveState {
    let sum =
        |count: fn(&Figures) -> u64| seconds.iter().map(|second| count(second) as f64).sum::<f64>();
    let (requests, failures, slow) =
        (sum(|second| second.requests), sum(|second| second.failures), sum(|second| second.slow));
    // Quick failures prove nothing about latency.
    let least_success_rate = objective.success_rate.unwrap_or(0.5);
    if requests - failures < least_success_rate * requests || slow * 100.0 > requests {
        return ObjectiveState::Unmet;
    }
    let client_errors = seconds
        .iter()
        .flat_map(|second| &second.statuses)
        .filter(|(status, _)| status.starts_with('4'));
    let is_any_served = requests - failures > client_errors.map(|(_, count)| *count as f64).sum();
    if is_any_served { ObjectiveState::Holds } else { ObjectiveState::Untested }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_objective_holds_only_while_requests_are_served_within_it() {
        let objective = ObjectiveSummary {
            success_rate: None,
            p99_ms: Some(9.0),
            window_ms: 1_000,
            measure: brownout_policy::measure::Measure::Proxy,
            steps: Vec::new(),
        };
        let state = |status: &str, failures, slow| {
            judge(
                &objective,
                &[Figures {
                    requests: 100,
                    failures,
                    slow,
                    statuses: [(status.into(), 100)].into(),
                    ..Figures::default()
                }],
            )
        };
        assert_eq!(judge(&objective, &[]), ObjectiveState::Untested);
        assert_eq!(state("401", 0, 0), ObjectiveState::Untested);
        assert_eq!(state("200", 0, 1), ObjectiveState::Holds);
        assert_eq!(state("200", 0, 2), ObjectiveState::Unmet);
        assert_eq!(state("500", 100, 0), ObjectiveState::Unmet);
    }
}
