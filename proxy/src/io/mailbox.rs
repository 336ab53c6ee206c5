//! Messages from another thread to a task.

use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use rustix::event::{EventfdFlags, eventfd};

use super::source::Source;

/// The sending end. It is unbounded, so senders must wait for replies or have a limit of their own.
pub struct Mailbox<T> {
    /// Declared first, so that it is dropped before the bell rings for the last time.
    queue: Sender<T>,
    bell: Bell,
}

pub struct Inbox<T> {
    queue: Receiver<T>,
    bell: OwnedFd,
}

struct Bell(OwnedFd);

pub fn mailbox<T>() -> io::Result<(Mailbox<T>, Inbox<T>)> {
    let bell = eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?;
    let (sender, receiver) = crossbeam_channel::unbounded();
    let inbox = Inbox { queue: receiver, bell: bell.try_clone()? };
    Ok((Mailbox { queue: sender, bell: Bell(bell) }, inbox))
}

impl<T> Mailbox<T> {
    /// If the inbox is gone the message is dropped, and with it any channel for a reply.
    pub fn send(&self, message: T) {
        let _ = self.queue.send(message);
        self.bell.ring();
    }
}

impl<T> Inbox<T> {
    /// Moves the inbox onto this thread. The function yields `None` once the mailbox is gone.
    pub fn listen(self) -> impl FnMut(&mut Context<'_>) -> Poll<Option<T>> {
        let bell = Source::new(self.bell);
        move |cx| loop {
            match self.queue.try_recv() {
                Ok(message) => return Poll::Ready(Some(message)),
                Err(TryRecvError::Empty) if ready!(bell.poll_signal(cx)).is_ok() => {}
                _ => return Poll::Ready(None),
            }
        }
    }
}

impl Bell {
    fn ring(&self) {
        // Fails only if the counter is full, which takes 2^64 messages.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        self.ring();
    }
}
