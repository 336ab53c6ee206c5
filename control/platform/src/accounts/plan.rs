//! An account's plan: the limits that the platform's operator sets for it.

use std::time::Duration;

use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::Result;
use crate::validate::ensure_in_range;

const HOUR_SECONDS: u64 = 3_600;
const YEAR_SECONDS: u64 = 366 * 24 * HOUR_SECONDS;
pub(crate) const MAX_REFILL_MS: u64 = 24 * HOUR_SECONDS * 1_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub concurrent_runs: u64,
    /// The largest bucket that the account may set, and the fastest refill.
    pub max_budget: u64,
    pub min_refill_ms: u64,
    /// For each calendar month, in UTC.
    pub units: u64,
    pub floors: Floors,
}

/// The least seconds between a schedule's fires, by what its scenario holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Floors {
    pub checks: u64,
    pub faults: u64,
    pub load: u64,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            concurrent_runs: 4,
            max_budget: 600,
            min_refill_ms: 1_000,
            units: 50_000,
            floors: Floors { checks: 60, faults: 900, load: HOUR_SECONDS },
        }
    }
}

impl Plan {
    /// Nearly unlimited, because on a user's own machine the agent's policy sets the limits.
    pub(crate) fn for_local_account() -> Self {
        Self {
            concurrent_runs: 1_024,
            max_budget: 1_000_000,
            min_refill_ms: 1,
            units: 1_000_000_000,
            floors: Floors { checks: 60, faults: 60, load: HOUR_SECONDS },
        }
    }

    /// The shortest time that the plan allows between two scheduled runs of this scenario.
    pub(crate) fn min_schedule_interval(&self, scenario: &Scenario) -> Duration {
        let has_faults = !scenario.faults.is_empty();
        Duration::from_secs(match (has_faults, scenario.load.is_some()) {
            (true, true) => self.floors.faults.max(self.floors.load),
            (true, false) => self.floors.faults,
            (false, true) => self.floors.load,
            (false, false) => self.floors.checks,
        })
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let fields = [
            ("concurrent runs", self.concurrent_runs, 1..=1_024),
            ("the budget's ceiling", self.max_budget, 0..=1_000_000),
            ("the fastest refill, in milliseconds,", self.min_refill_ms, 1..=MAX_REFILL_MS),
            ("units", self.units, 0..=1_000_000_000),
            ("the floor for checks, in seconds,", self.floors.checks, 60..=YEAR_SECONDS),
            ("the floor for faults, in seconds,", self.floors.faults, 60..=YEAR_SECONDS),
            ("the floor for load, in seconds,", self.floors.load, HOUR_SECONDS..=YEAR_SECONDS),
        ];
        for (label, value, range) in fields {
            ensure_in_range(label, value, range)?;
        }
        Ok(())
    }
}
