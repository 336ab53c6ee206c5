//! What the readers need that stays the same throughout a run.

use brownout_policy::Moment;
use brownout_policy::findings::FindingsSettings;

use crate::fingerprint::{FingerprintBuilder, HashKey};

pub(crate) struct ReadContext {
    pub findings_settings: FindingsSettings,
    pub key: HashKey,
    pub run_start: Moment,
    pub run_start_unix_seconds: f64,
}

impl ReadContext {
    /// Starts the fingerprint of a message that was sent at this moment.
    pub(super) fn fingerprint_builder(&self, at: Moment) -> FingerprintBuilder {
        FingerprintBuilder::new(
            self.key,
            self.run_start_unix_seconds + at.since(self.run_start).as_secs_f64(),
        )
    }
}
