//! The `frames` table: each run's progress reports, numbered from 1.

use brownout_model::{Frame, SecondFigures, Timestamp};
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::notify::feeds::{FeedEntry, Topic};
use crate::store::{Connection, Parameter, Query, Transaction, from_json, to_json};

/// About three times as many as a run of one day sends.
const MAX_FRAMES_PER_RUN: i64 = 300_000;
const MAX_FRAME_BYTES: usize = 256 << 10;

/// A frame that says that a fault has started or ended.
pub(crate) struct TimelineFrame {
    pub run_id: String,
    pub agent: String,
    pub run_json: String,
    pub stored_at: Timestamp,
    pub frame: Frame,
}

pub(crate) async fn append(tx: &mut Transaction, run_id: &str, frame: &Frame) -> Result<()> {
    let mut last_id =
        sql!("SELECT COALESCE(MAX(id), 0) FROM frames WHERE run = $1", run_id).value(tx).await?;
    let mut new = NewFrames::default();
    new.push(tx, run_id, &mut last_id, frame)?;
    new.insert(tx).await
}

/// Frames that are stored together, and published when their transaction commits.
#[derive(Default)]
pub(crate) struct NewFrames(Vec<Vec<Parameter>>);

impl NewFrames {
    /// A frame over the limits is dropped, unless it is the run's last.
    pub fn push(
        &mut self,
        tx: &mut Transaction,
        run_id: &str,
        last_id: &mut i64,
        frame: &Frame,
    ) -> Result<()> {
        let json = to_json(frame)?;
        let is_last = matches!(frame, Frame::Finished { .. });
        if !is_last && (*last_id >= MAX_FRAMES_PER_RUN || json.len() > MAX_FRAME_BYTES) {
            return Ok(());
        }
        *last_id += 1;
        // The last frame holds the whole run, so it is rebuilt from `runs` instead of being stored twice.
        let body = if is_last { None } else { Some(&json) };
        self.0.push(row![run_id, *last_id, tx.now, frame.name(), body]);
        let entry = FeedEntry { id: *last_id, event: frame.name().into(), json };
        tx.publish_on_commit(Topic::RunFrames { run_id: run_id.into() }, entry);
        Ok(())
    }

    pub async fn insert(self, tx: &mut Transaction) -> Result<()> {
        Query::execute_for_rows("INSERT INTO frames (run, id, at, event, body) {rows}", self.0, tx)
            .await
    }
}

/// Oldest first.
pub(crate) async fn list_after(
    db: &mut Connection,
    run_id: &str,
    after: i64,
    limit: i64,
) -> Result<Vec<FeedEntry>> {
    let select = sql!(
        r#"SELECT id, event,
             COALESCE(body, '{"event":"finished","run":' || (SELECT body FROM runs WHERE id = $1) || '}')
           FROM frames WHERE run = $1 AND id > $2 ORDER BY id LIMIT $3"#,
        run_id,
        after,
        limit
    );
    let rows = select.rows(db).await?;
    Ok(rows.into_iter().map(|(id, event, json)| FeedEntry { id, event, json }).collect())
}

/// The frames of a run that is still open, oldest first.
pub(crate) async fn for_partial_result(db: &mut Connection, run_id: &str) -> Result<Vec<Frame>> {
    Ok(parse_readable(
        sql!("SELECT body FROM frames WHERE run = $1 ORDER BY id", run_id).values(db).await?,
    ))
}

/// The latest seconds in which there was any traffic.
pub(crate) async fn latest_busy_seconds(
    db: &mut Connection,
    run_id: &str,
    count: i64,
) -> Result<Vec<SecondFigures>> {
    let select = sql!(
        r#"SELECT body FROM frames WHERE run = $1 AND event = 'load' AND body NOT LIKE '%"requests":0,%'
           ORDER BY id DESC LIMIT $2"#,
        run_id,
        count
    );
    Ok(parse_readable(select.values(db).await?))
}

/// The frames that each describe one second of traffic.
pub(crate) async fn load_frames(db: &mut Connection, run_id: &str) -> Result<Vec<SecondFigures>> {
    let select =
        sql!("SELECT body FROM frames WHERE run = $1 AND event = 'load' ORDER BY id", run_id);
    Ok(parse_readable(select.values(db).await?))
}

/// In each run's order. A fleet run's parent is left out, because it repeats its parts' frames.
pub(crate) async fn timelines_of_open_runs(
    db: &mut Connection,
    account: &str,
) -> Result<Vec<TimelineFrame>> {
    let select = sql!(
        "SELECT o.run, r.agent, r.body, f.at, f.body FROM open_runs o JOIN runs r ON r.id = o.run
         JOIN frames f ON f.run = o.run
         WHERE o.account = $1 AND o.agent_id <> '' AND f.event = 'timeline' ORDER BY f.id",
        account
    );
    let mut frames = Vec::new();
    for (run_id, agent, run_json, at, body) in select.rows(db).await? {
        let stored_at = Timestamp::from_ms(at);
        frames.push(TimelineFrame { run_id, agent, run_json, stored_at, frame: from_json(body)? });
    }
    Ok(frames)
}

/// Deletes one batch, and returns its size.
pub(crate) async fn delete_old_load_frames(tx: &mut Transaction, cutoff: Timestamp) -> Result<u64> {
    sql!(
        "DELETE FROM frames WHERE (run, id) IN
           (SELECT run, id FROM frames WHERE event = 'load' AND at <= $1 LIMIT 2000)",
        cutoff
    )
    .execute(tx)
    .await
}

/// Skips what cannot be read, because one bad frame must not keep a run from ending.
fn parse_readable<T: DeserializeOwned>(bodies: Vec<String>) -> Vec<T> {
    bodies.into_iter().filter_map(|body| from_json(body).ok()).collect()
}
