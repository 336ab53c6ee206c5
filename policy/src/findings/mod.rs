//! What a run looks for in traffic, and what a shard records about each attempt so that it can be
//! found.

mod attempt;
mod endpoint;
mod items;
mod route_words;
mod settings;

pub use attempt::{
    Attempt, AttemptHistory, Attempts, CapturedMessage, ClientOutcome, ClientWaits, Connection,
    FaultInvolvement, Protocol, UpstreamProgress,
};
pub use endpoint::{Endpoint, Segment, grpc_template, key_prefix, segments, template};
pub use items::{Item, ItemTag, item_flags};
pub use settings::{FindingKind, FindingsSettings};
pub(crate) use settings::{RawFailOn, RawFindings};
