//! A scenario: one run's checks, load, faults and objective.

mod admit;
mod advice;
mod attachments;
mod capacity;
mod check;
mod comparison;
mod condition;
mod consistency;
mod definition;
mod destination;
mod figure;
mod footprint;
mod load;
mod pace;
mod probe;
mod raw;
mod replay;
mod request;
mod secrets;
mod template;
pub mod value;

pub use admit::{Refusal, admit, admit_faults};
pub use advice::warnings;
pub use attachments::{FileReader, RecordingParser};
pub use capacity::Capacity;
pub use check::{Check, When};
pub use condition::{Condition, Subject};
pub use definition::Scenario;
pub use destination::{Destination, Target};
pub use figure::MeasuredCondition;
pub use footprint::{Footprint, ProxyClaim};
pub use load::Load;
pub use pace::RateSchedule;
pub use probe::{Observation, Probe};
pub use raw::MAX_FAULTS;
pub(crate) use raw::RawScenario;
pub use replay::Replay;
pub use request::{Request, RequestTemplate};
pub use secrets::Headers;
pub use template::PlaceholderValues;

pub use crate::message::Message;
