//! The verdict: the first rule that applies.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    Inconclusive,
}

/// What a finished run showed. Each field that is set holds a sentence for the report.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub breach_before_faults: Option<String>,
    pub breach: Option<String>,
    pub failed_command: Option<String>,
    pub idle_fault: Option<String>,
    pub load_behind: Option<String>,
    pub too_few_requests: Option<String>,
}

impl Evidence {
    /// The verdict and, unless it is a pass, the reason.
    pub fn verdict(self) -> (Verdict, Option<String>) {
        [
            (Verdict::Inconclusive, self.breach_before_faults),
            (Verdict::Fail, self.breach),
            (Verdict::Fail, self.failed_command),
            (Verdict::Inconclusive, self.idle_fault),
            (Verdict::Inconclusive, self.load_behind),
            (Verdict::Inconclusive, self.too_few_requests),
        ]
        .into_iter()
        .find(|(_, reason)| reason.is_some())
        .unwrap_or((Verdict::Pass, None))
    }
}
