//! What the load sends, and within which limits.

use std::sync::Arc;
use std::time::Duration;

use brownout_policy::measure::SuccessCriteria;
use brownout_policy::scenario::DataTable;
use brownout_proxy::upstream::Route;

use crate::database::Statements;
use crate::journey::Journey;
use crate::requests::Requests;

pub struct LoadPlan {
    pub route: Route,
    pub workload: Workload,
    pub data: Option<Arc<DataTable>>,
    /// The names of a journey's steps or a mix's requests, which are measured one by one.
    pub step_names: Vec<String>,
    /// Whether to note when each step's requests were open.
    pub records_spans: bool,
    /// The highest rate in requests per second, which decides the number of threads.
    pub peak_rate: f64,
    pub timeout: Duration,
    pub max_in_flight: usize,
    pub success_criteria: SuccessCriteria,
}

pub enum Workload {
    Requests(Requests),
    Journey(Journey),
    Statements(Statements),
}
