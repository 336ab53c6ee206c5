//! The operator's log.

use std::sync::Arc;

/// Takes one line for the operator's log. It must not block.
pub type Log = Arc<dyn Fn(String) + Send + Sync>;
