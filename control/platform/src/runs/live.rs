//! The faults that are live, as the frames of the open runs tell it.

use std::collections::BTreeMap;
use std::time::Duration;

use brownout_model::{Frame, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

use crate::Platform;
use crate::error::Result;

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

impl Platform {
    pub(crate) async fn live_faults(&self, account: &str) -> Result<Vec<LiveFault>> {
        let frames: Vec<(String, String, i64, String)> = rows!(
            "SELECT o.run, r.agent, f.at, f.body FROM open_runs o JOIN runs r ON r.id = o.run
             JOIN frames f ON f.run = o.run
             WHERE o.account = $1 AND o.agent_id <> '' AND f.event = 'timeline'
             ORDER BY f.id",
            account
        )
        .fetch_all(self.reader())
        .await?;
        let (mut live, now) = (BTreeMap::new(), self.now());
        for (run, agent, at, body) in frames {
            if let Frame::Timeline { index, fault, .. } = serde_json::from_str(&body)? {
                let (key, ends_at) = (
                    (agent.clone(), run.clone(), index),
                    Timestamp::from_ms(at) + Duration::from_millis(fault.ttl_ms),
                );
                let remaining_ms = ends_at.since(now).as_millis() as u64;
                match fault.ended_by {
                    Some(_) => live.remove(&key),
                    None => live.insert(
                        key,
                        LiveFault {
                            run,
                            index,
                            agent,
                            proxy: fault.proxy,
                            kind: fault.kind,
                            description: fault.description,
                            ttl_ms: fault.ttl_ms,
                            ends_at,
                            remaining_ms,
                        },
                    ),
                };
            }
        }
        Ok(live.into_values().collect())
    }
}
