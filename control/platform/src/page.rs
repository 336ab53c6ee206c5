//! Cursor pagination for lists.

use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::error::Result;
use crate::validate::ensure_in_range;

const DEFAULT_LIMIT: u64 = 50;
pub(crate) const MAX_LIMIT: u64 = 1_000;

#[derive(Serialize, ToSchema)]
pub(crate) struct Page<T> {
    items: Vec<T>,
    /// The `cursor` of the next page, if there is one.
    next: Option<i64>,
}

/// A page of records that are served as they are stored, without being parsed.
pub(crate) type RawPage = Page<Box<RawValue>>;

/// The page that a client asked for.
#[derive(Clone, Copy)]
pub(crate) struct PageRequest {
    limit: usize,
    cursor: Option<i64>,
}

impl<T> Page<T> {
    /// A list that is short enough to need no second page.
    pub fn complete(items: Vec<T>) -> Self {
        Self { items, next: None }
    }
}

impl PageRequest {
    pub fn new(limit: Option<u64>, cursor: Option<i64>) -> Result<Self> {
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        ensure_in_range("limit", limit, 1..=MAX_LIMIT)?;
        Ok(Self { limit: limit as usize, cursor })
    }

    /// The exclusive upper bound for a list that is sorted newest first.
    pub fn before(self) -> i64 {
        self.cursor.unwrap_or(i64::MAX)
    }

    /// The exclusive lower bound for a list that is sorted oldest first.
    pub fn after(self) -> i64 {
        self.cursor.unwrap_or(0)
    }

    /// One more than the page holds. The extra row shows whether another page follows.
    pub fn rows_to_fetch(self) -> i64 {
        self.limit as i64 + 1
    }

    /// Makes the page from the fetched rows, each of which comes with its cursor.
    pub fn page<T>(self, mut rows: Vec<(i64, T)>) -> Page<T> {
        let mut next = None;
        if rows.len() > self.limit {
            rows.truncate(self.limit);
            next = rows.last().map(|(cursor, _)| *cursor);
        }
        Page { items: rows.into_iter().map(|(_, item)| item).collect(), next }
    }

    pub fn raw_page(self, rows: Vec<(i64, String)>) -> Result<RawPage> {
        let mut raw_rows = Vec::new();
        for (cursor, body) in rows {
            raw_rows.push((cursor, RawValue::from_string(body)?));
        }
        Ok(self.page(raw_rows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_has_a_next_cursor_only_if_a_row_is_left_over() {
        let request = PageRequest::new(Some(2), None).unwrap();
        let exact = request.page(vec![(9, 'a'), (8, 'b')]);
        assert_eq!((exact.items, exact.next), (vec!['a', 'b'], None));
        let longer = request.page(vec![(9, 'a'), (8, 'b'), (7, 'c')]);
        assert_eq!((longer.items, longer.next), (vec!['a', 'b'], Some(8)));
    }
}
