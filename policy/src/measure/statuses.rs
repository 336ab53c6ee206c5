//! How many answers had each HTTP status or gRPC code.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::SuccessRules;
use crate::GrpcCode;

/// HTTP statuses have three digits, so the numbers below 100 are free to stand for gRPC codes.
const FIRST_HTTP_STATUS: u16 = 100;
const LAST_HTTP_STATUS: u16 = 999;
/// A database's other replies count as gRPC's OK.
const DATABASE_ERROR: u16 = 99;

/// Pairs of a status and its count, in rising order. There are at most a thousand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(u16, u64)>")]
pub struct Statuses(Vec<(u16, u64)>);

impl Statuses {
    /// Anything that is no HTTP status is left out.
    #[inline]
    pub fn count_http(&mut self, status: u16) {
        if (FIRST_HTTP_STATUS..=LAST_HTTP_STATUS).contains(&status) {
            self.add(status, 1);
        }
    }

    #[inline]
    pub fn count_grpc(&mut self, code: GrpcCode) {
        self.add(code.number().into(), 1);
    }

    #[inline]
    pub fn count_database_reply(&mut self, is_success: bool) {
        self.add(if is_success { GrpcCode::OK.number().into() } else { DATABASE_ERROR }, 1);
    }

    pub fn merge(&mut self, other: &Self) {
        for (status, count) in &other.0 {
            self.add(*status, *count);
        }
    }

    /// Takes the counts and keeps the allocation, so that further counting allocates nothing.
    pub(super) fn drain(&mut self) -> Self {
        let counted = self.clone();
        self.0.clear();
        counted
    }

    /// Returns a copy in which no count is above `most`.
    pub fn capped(&self, most: u64) -> Self {
        Self(self.0.iter().map(|(status, count)| (*status, most.min(*count))).collect())
    }

    /// Returns the counts, keyed by the status as text or by the gRPC code's name.
    pub fn by_name(&self) -> BTreeMap<String, u64> {
        self.0.iter().map(|(status, count)| (name(*status), *count)).collect()
    }

    /// Counts the responses that show the service at work: successes other than refusals.
    pub(super) fn served(&self, successes: &SuccessRules) -> u64 {
        self.sum(|status| match grpc_code(status) {
            Some(code) => successes.accept(200, Some(code)),
            None if status == DATABASE_ERROR => false,
            None => successes.accept(status, None) && !successes.is_refusal(status),
        })
    }

    pub(super) fn refusals(&self, successes: &SuccessRules) -> u64 {
        self.sum(|status| successes.is_refusal(status))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn sum(&self, is_wanted: impl Fn(u16) -> bool) -> u64 {
        self.0.iter().filter(|(status, _)| is_wanted(*status)).map(|(_, count)| count).sum()
    }

    #[inline]
    fn add(&mut self, status: u16, count: u64) {
        match self.0.binary_search_by_key(&status, |(status, _)| *status) {
            Ok(index) => self.0[index].1 = self.0[index].1.saturating_add(count),
            Err(index) => self.0.insert(index, (status, count)),
        }
    }
}

/// Pairs that came over a link may be in any order, and may name anything.
impl From<Vec<(u16, u64)>> for Statuses {
    fn from(pairs: Vec<(u16, u64)>) -> Self {
        let mut statuses = Self::default();
        for (status, count) in pairs {
            if status <= LAST_HTTP_STATUS {
                statuses.add(status, count);
            }
        }
        statuses
    }
}

/// Such as "status 401 (95 times), status 404 (once)".
impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (status, count)) in self.0.iter().enumerate() {
            let comma = if index == 0 { "" } else { ", " };
            let times = if *count == 1 { "once".into() } else { format!("{count} times") };
            write!(f, "{comma}status {} ({times})", name(*status))?;
        }
        Ok(())
    }
}

fn grpc_code(status: u16) -> Option<GrpcCode> {
    GrpcCode::from_number(u8::try_from(status).ok()?)
}

fn name(status: u16) -> String {
    if status == DATABASE_ERROR {
        return "error".into();
    }
    grpc_code(status).map_or(status.to_string(), |code| code.name().into())
}
