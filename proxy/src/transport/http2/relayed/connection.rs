//! One connection of the frame relay, as the tasks that write to it share it.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::rc::Rc;
use std::task::Waker;

use super::inbox::Inbox;
use crate::codec::http2::connection::Connection;
use crate::transport::http2::client::StreamSender;

pub(crate) struct RelayConnection {
    state: RefCell<Connection<StreamOwner>>,
    /// The task that reads and writes the socket. It is `None` while that task runs or is about to.
    pub(super) driver: Cell<Option<Waker>>,
    /// Counts the times that all of the output has gone to the kernel.
    pub flushes: Cell<u64>,
}

/// Who gets a stream's events.
#[derive(Clone)]
pub(crate) enum StreamOwner {
    /// The relay, which knows the stream by this key.
    Relay(usize),
    Task(Rc<RefCell<Inbox>>),
}

/// The right to open streams on a connection to the upstream, which closes once this is dropped.
pub(crate) struct RelaySender(pub Rc<RelayConnection>);

impl RelayConnection {
    pub(super) fn new(state: Connection<StreamOwner>) -> Rc<Self> {
        Rc::new(Self { state: RefCell::new(state), driver: Cell::new(None), flushes: Cell::new(0) })
    }

    #[inline]
    pub fn state(&self) -> Ref<'_, Connection<StreamOwner>> {
        self.state.borrow()
    }

    /// The state, for a change that the connection's task then acts on. That task runs once for all
    /// the changes of a turn, so their frames leave in one write.
    #[inline]
    pub fn write(&self) -> RefMut<'_, Connection<StreamOwner>> {
        self.wake_driver();
        self.state.borrow_mut()
    }

    #[inline]
    fn wake_driver(&self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }
}

impl StreamSender for RelaySender {
    /// A stream can outlast its lease, while the end of its request waits for the window.
    #[inline]
    fn has_room(&self) -> bool {
        let state = self.0.state();
        state.open_streams() < state.max_streams() && !state.is_backed_up()
    }
}

impl Drop for RelaySender {
    fn drop(&mut self) {
        self.0.wake_driver();
    }
}
