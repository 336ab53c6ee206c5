//! Faults: the kinds that exist, one fault of a scenario, and which live faults hit a request.

mod caller;
mod decide;
mod define_kinds;
mod definition;
mod gate;
mod kinds;
mod matcher;
mod parameters;
mod request;
mod scheduled;

pub use caller::CallerMatcher;
pub use decide::{Candidate, Decision, Delay, decide_among, draw};
pub use definition::Direction;
pub(crate) use definition::Impact;
pub use gate::Gate;
pub use kinds::*;
pub use matcher::Matcher;
pub use request::{Peers, RequestView};
pub use scheduled::Fault;
pub(crate) use scheduled::RawFault;
