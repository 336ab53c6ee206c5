//! Lists, a page at a time.

use axum::Json;
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::accounts::within;
use crate::error::Result;

const DEFAULT_LIMIT: u64 = 50;
const MAX_LIMIT: u64 = 1_000;

#[derive(Serialize, ToSchema)]
pub(super) struct Page<T> {
    items: Vec<T>,
    /// The `cursor` of the next page, if there is one.
    next: Option<i64>,
}

/// Of records that are served as they are stored.
pub(super) type StoredPage = Json<Page<Box<RawValue>>>;

/// One more than the page holds, which tells whether another follows.
pub(super) fn rows_for(limit: Option<u64>) -> Result<i64> {
    let limit = limit.unwrap_or(DEFAULT_LIMIT);
    within("limit", limit, 1..=MAX_LIMIT).map(|()| limit as i64 + 1)
}

/// `rows` have their cursors, and are at most as many as `rows_for` gave.
pub(super) fn page<T>(mut rows: Vec<(i64, T)>, asked: i64) -> Json<Page<T>> {
    let has_more = rows.len() as i64 == asked && rows.pop().is_some();
    let next = rows.last().filter(|_| has_more).map(|(cursor, _)| *cursor);
    Json(Page { items: rows.into_iter().map(|(_, item)| item).collect(), next })
}

pub(super) fn stored_page(rows: Vec<(i64, String)>, asked: i64) -> Result<StoredPage> {
    let rows = rows.into_iter().map(|(cursor, body)| Ok((cursor, RawValue::from_string(body)?)));
    Ok(page(rows.collect::<Result<_>>()?, asked))
}

/// For what an account has few of.
pub(super) fn whole<T>(items: impl IntoIterator<Item = T>) -> Json<Page<T>> {
    Json(Page { items: items.into_iter().collect(), next: None })
}
