//! The agent's end of its link to the platform. The link is a channel to an embedded platform, or a
//! WebSocket to a remote one.

mod relay;
mod run_log;
mod target;
mod websocket;

pub(crate) use relay::LinkRelay;
pub(crate) use target::LinkTarget;
pub use websocket::check_settings;
