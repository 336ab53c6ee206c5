//! What is happening in an account right now, as the frames of its open runs show it.

use std::collections::BTreeMap;
use std::time::Duration;

use brownout_model::{Frame, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

use super::tables::frames::{self, TimelineFrame};
use super::tables::open_runs::{self, RunningRun};
use crate::error::Result;
use crate::store::Connection;

#[derive(Serialize, ToSchema)]
pub(crate) struct LiveFault {
    run: String,
    /// Its position in that run.
    index: usize,
    agent: String,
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
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum ObjectiveState {
    /// The scenario has no objective.
    None,
    /// No request has been measured yet.
    Untested,
    Holds,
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
        let TimelineFrame { run_id, agent, stored_at, frame } = timeline_frame;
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
        let objective = objective_state(&running);
        let RunningRun { run_id, scenario, agent, .. } = running;
        live.push(LiveRun { run: run_id, scenario, agent, objective });
    }
    Ok(live)
}

fn objective_state(run: &RunningRun) -> ObjectiveState {
    if run.is_breached {
        return ObjectiveState::Breached;
    }
    let started_frame = serde_json::from_str(run.started_frame_json.as_deref().unwrap_or_default());
    match started_frame {
        Ok(Frame::Started { objective: Some(_), .. }) if run.has_traffic => ObjectiveState::Holds,
        Ok(Frame::Started { objective: Some(_), .. }) => ObjectiveState::Untested,
        _ => ObjectiveState::None,
    }
}
