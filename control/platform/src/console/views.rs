//! What the console shows that the API has no single route for.

use axum::extract::Path;
use axum::{Extension, Json};
use brownout_model::Frame;
use brownout_policy::fault::Kind;
use brownout_policy::policy_file::Protocol;
use serde_json::{Value, json};

use super::Reports;
use super::session::Visitor;
use crate::access::Need;
use crate::api::State;
use crate::error::{Error, Result};

/// Of the runs that wait for a person, the oldest are shown, since they lapse first.
const MAX_AWAITING: i64 = 50;

pub(super) async fn session(platform: State, Visitor(caller): Visitor) -> Result<Json<Value>> {
    let entry = |kind: &Kind| {
        let protocols = Protocol::ALL.into_iter().filter(|protocol| kind.works_on(*protocol));
        json!({
            "kind": kind.name(),
            "summary": kind.summary(),
            "keys": kind.keys(),
            "protocols": Value::from_iter(protocols.map(Protocol::name)),
        })
    };
    Ok(Json(json!({
        "account": caller.account,
        "name": caller.name,
        "role": caller.role(),
        "can_confirm": caller.require(Need::Confirm).is_ok(),
        "open_to_members": platform.is_open_to_members(&caller.account).await?,
        "menu": Value::from_iter(Kind::ALL.iter().map(entry)),
    })))
}

/// What every page has to say about this moment.
pub(super) async fn now(platform: State, Visitor(caller): Visitor) -> Result<Json<Value>> {
    let (account, db) = (&caller.account, platform.reader());
    let rows: Vec<(String, String, String, Option<String>, bool, bool)> = rows!(
        "SELECT o.run, o.scenario, r.agent,
           (SELECT body FROM frames WHERE run = o.run AND event = 'started' LIMIT 1),
           EXISTS (SELECT 1 FROM frames WHERE run = o.run AND event = 'breach'),
           EXISTS (SELECT 1 FROM frames WHERE run = o.run AND event = 'load'
             AND body NOT LIKE '%\"requests\":0,%')
         FROM open_runs o JOIN runs r ON r.id = o.run WHERE o.account = $1 AND o.is_running AND o.part_of IS NULL
         ORDER BY o.number",
        account).fetch_all(db).await?;
    let running =
        rows.into_iter().map(|(run, scenario, agent, started, is_breached, has_traffic)| {
            let objective = match started.and_then(|frame| serde_json::from_str(&frame).ok()) {
                _ if is_breached => "breached",
                Some(Frame::Started { objective: Some(_), .. }) if has_traffic => "holds",
                Some(Frame::Started { objective: Some(_), .. }) => "untested",
                _ => "none",
            };
            json!({ "run": run, "scenario": scenario, "agent": agent, "objective": objective })
        });
    let awaiting: Vec<String> = values!(
        "SELECT run FROM open_runs WHERE account = $1 AND awaits_person ORDER BY number LIMIT $2",
        account,
        MAX_AWAITING
    )
    .fetch_all(db)
    .await?;
    let hold_by: Option<String> =
        values!("SELECT hold_by FROM accounts WHERE name = $1", account).fetch_one(db).await?;
    Ok(Json(json!({
        "faults": platform.live_faults(account).await?,
        "running": Value::from_iter(running),
        "awaiting": awaiting,
        "hold_by": hold_by,
        "now": platform.now(),
    })))
}

/// Always as plain text, so that no report is ever a page of the console's origin.
pub(super) async fn report(
    platform: State,
    Visitor(caller): Visitor,
    Extension(reports): Extension<Reports>,
    Path((id, format)): Path<(String, String)>,
) -> Result<String> {
    let run = serde_json::from_str(&platform.run_json(&caller.account, &id).await?)?;
    (reports.write)(&run, &format).ok_or_else(|| Error::missing("format", &format))
}
