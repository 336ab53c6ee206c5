//! Routes for what the console shows and the API has no single route for.

use std::cmp::Reverse;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use brownout_policy::fault::Kind;
use brownout_policy::policy_file::Protocol;
use serde_json::{Value, json};

use super::reports::ReportRenderer;
use super::session::ConsoleUser;
use crate::caller::Permission;
use crate::error::{Error, Result};
use crate::runs::live::{live_faults, live_runs, queued_runs};
use crate::runs::review::{Review, review};
use crate::runs::tables::{open_runs, runs};
use crate::store::Store;
use crate::{accounts, agents};

/// Only the oldest runs that await a confirmation are shown, because they lapse first.
const MAX_CONFIRMATIONS_SHOWN: i64 = 50;

/// Who is signed in, what they may do, and the kinds of fault for the form that adds one.
pub(super) async fn session_info(
    State(store): State<Store>,
    ConsoleUser(caller): ConsoleUser,
) -> Result<Json<Value>> {
    let is_open =
        accounts::is_console_open_to_members(&mut store.reader(), &caller.account).await?;
    Ok(Json(json!({
        "account": caller.account,
        "name": caller.name,
        "role": caller.role(),
        "is_person": caller.is_person(),
        "can_confirm": caller.require(Permission::Confirm).is_ok(),
        "open_to_members": is_open,
        "menu": Value::from_iter(Kind::ALL.iter().map(describe_fault_kind)),
    })))
}

fn describe_fault_kind(kind: &Kind) -> Value {
    let protocols = Protocol::ALL.into_iter().filter(|protocol| kind.works_on(*protocol));
    json!({
        "kind": kind.name(),
        "summary": kind.summary(),
        "keys": kind.keys(),
        "hits_whole_proxy": kind.hits_whole_proxy(),
        "hits_handshakes": kind.hits_handshakes(),
        "protocols": Value::from_iter(protocols.map(Protocol::name)),
    })
}

/// The data for the banner that is on every page.
pub(super) async fn live_status(
    State(store): State<Store>,
    ConsoleUser(caller): ConsoleUser,
) -> Result<Json<Value>> {
    let (account, db) = (&caller.account, &mut store.reader());
    let running = live_runs(db, account).await?;
    let awaiting = open_runs::awaiting_confirmation(db, account, MAX_CONFIRMATIONS_SHOWN).await?;
    let hold_by = accounts::fault_hold(db, account).await?;
    let now = store.now();
    let faults = live_faults(db, account, now).await?;
    Ok(Json(json!({
        "faults": faults,
        "running": running,
        "awaiting": awaiting,
        "queued": queued_runs(db, account).await?,
        "disconnected": agents::disconnected_names(db, account).await?,
        "hold_by": hold_by,
        "now": now,
    })))
}

/// The runs that wait for a person, riskiest first and then oldest first. Their timelines are left out.
pub(super) async fn confirmation_queue(
    State(store): State<Store>,
    ConsoleUser(caller): ConsoleUser,
) -> Result<Json<Vec<Review>>> {
    let (mut queue, db) = (Vec::new(), &mut store.reader());
    for run_id in
        open_runs::awaiting_confirmation(db, &caller.account, MAX_CONFIRMATIONS_SHOWN).await?
    {
        let mut review = review(db, &caller.account, &run_id).await?;
        review.timeline.clear();
        queue.push(review);
    }
    queue.sort_by_key(|review| Reverse(review.risk.points));
    Ok(Json(queue))
}

/// Every format is served as plain text, so that an HTML report never runs in the console's origin.
pub(super) async fn run_report(
    State(store): State<Store>,
    ConsoleUser(caller): ConsoleUser,
    Extension(reports): Extension<ReportRenderer>,
    Path((id, format)): Path<(String, String)>,
) -> Result<String> {
    let run = runs::get(&mut store.reader(), &caller.account, &id).await?.run;
    (reports.write)(&run, &format).ok_or_else(|| Error::not_found("format", &format))
}
