//! Sockets, timers and tasks for one thread. Nothing outside this module makes a socket call.
//!
//! A thread takes turns at running its ready tasks, and at waiting for events on its ring or its
//! epoll set. Received bytes wait in the socket and never in a future, so any wait here can be
//! abandoned without losing one.
//!
//! In this crate's unit tests, `simulated` stands in for the kernel and the clock.

#![cfg_attr(test, allow(dead_code, reason = "the simulation replaces most of the real I/O"))]

#[allow(unsafe_code)]
mod allocator;
mod epoll;
mod event;
mod executor;
mod gated_listener;
mod listener;
mod mailbox;
mod pipe;
mod reactor;
#[allow(unsafe_code)]
mod ring;
mod runtime;
#[allow(unsafe_code)]
mod scheduling;
#[cfg(test)]
pub(crate) mod simulated;
mod socket;
mod source;
mod source_state;
mod syn_filter;
mod syn_watcher;
mod task;
mod timer;
mod wait;

pub(crate) use allocator::return_memory;
pub use gated_listener::SharedWatcher;
pub use mailbox::{Inbox, Mailbox, mailbox};
pub(crate) use pipe::close_idle_pipes;
pub use runtime::{Driver, block_on, raise_descriptor_limit, start_thread};
pub use scheduling::use_short_time_slices;
#[cfg(test)]
pub use simulated::{
    executor::{Timer, now, spawn, wake_later, yield_now},
    network::{AcceptedSocket, BoundListener, GatedListener, Listener, bind, bind_once},
    socket::Socket,
};

pub use syn_watcher::{EARLY_RELEASE, WATCH_INTERVAL};
pub use wait::{sleep_until, until};
#[cfg(not(test))]
pub use {
    gated_listener::GatedListener,
    listener::{AcceptedSocket, BoundListener, Listener, bind, bind_once},
    socket::Socket,
    task::{spawn, wake_later, yield_now},
    timer::{Timer, now},
};
