//! Sockets, timers and tasks for one thread. Nothing outside this module makes a socket call.
//!
//! monoio runs the tasks and puts the thread to sleep. It has no multishot receive, so each thread
//! also owns a poller that monoio awaits: a second ring, or an epoll set. Received bytes wait in
//! the socket and never in a future, so any wait here can be abandoned without losing one.

pub(crate) mod budget;
mod buffer;
mod epoll;
mod listener;
mod mailbox;
#[allow(unsafe_code)]
mod memory;
mod pipe;
mod reactor;
pub(crate) mod reserve;
#[allow(unsafe_code)]
mod ring;
mod runtime;
mod socket;
mod source;
mod task;
mod timer;

pub use buffer::Buffer;
pub use listener::{Accepted, Listener, bind};
pub use mailbox::{Inbox, Mailbox, mailbox};
pub(crate) use memory::return_memory;
pub(crate) use pipe::close_idle_pipes;
pub use runtime::{Driver, block_on, raise_descriptor_limit, start_thread};
pub use socket::Socket;
pub(crate) use task::wake_later;
pub use task::{spawn, yield_now};
pub use timer::{Timer, now, sleep_until, until};
