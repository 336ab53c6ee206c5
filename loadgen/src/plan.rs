//! What the load sends, and within which limits.

use std::time::Duration;

use brownout_policy::measure::SuccessCriteria;

use crate::requests::Requests;

pub struct LoadPlan {
    pub requests: Requests,
    /// The highest rate in requests per second, which decides the number of threads.
    pub peak_rate: f64,
    pub timeout: Duration,
    pub max_in_flight: usize,
    pub success_criteria: SuccessCriteria,
}
