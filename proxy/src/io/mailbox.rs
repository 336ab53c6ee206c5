//! A channel from any thread to one task, which an eventfd wakes.

use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use rustix::event::{EventfdFlags, eventfd};

use super::source::Source;

/// The sending end. It is unbounded, so senders must wait for replies or have a limit of their own.
pub struct Mailbox<T> {
    /// This is declared first so that it is dropped first. The last wake-up then finds the channel
    /// closed.
    queue: Sender<T>,
    notifier: Notifier,
}

/// The receiving end. It belongs to no thread until [`Inbox::listen`] is called.
pub struct Inbox<T> {
    queue: Receiver<T>,
    notifier: OwnedFd,
}

/// Wakes the receiving task. It also does so when it is dropped.
struct Notifier(OwnedFd);

pub fn mailbox<T>() -> io::Result<(Mailbox<T>, Inbox<T>)> {
    let notifier = eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?;
    let (sender, receiver) = crossbeam_channel::unbounded();
    let inbox = Inbox { queue: receiver, notifier: notifier.try_clone()? };
    Ok((Mailbox { queue: sender, notifier: Notifier(notifier) }, inbox))
}

impl<T> Mailbox<T> {
    /// If the inbox is gone the message is dropped, and with it any channel for a reply.
    pub fn send(&self, message: T) {
        let _ = self.queue.send(message);
        self.notifier.notify();
    }
}

impl<T> Inbox<T> {
    /// Moves the inbox onto this thread. The function yields `None` once the mailbox is gone.
    pub fn listen(self) -> impl FnMut(&mut Context<'_>) -> Poll<Option<T>> {
        let notifier = Source::new(self.notifier);
        move |cx| loop {
            match self.queue.try_recv() {
                Ok(message) => return Poll::Ready(Some(message)),
                Err(TryRecvError::Empty) if ready!(notifier.poll_signal(cx)).is_ok() => {}
                _ => return Poll::Ready(None),
            }
        }
    }
}

impl Notifier {
    fn notify(&self) {
        // This fails only if the counter is full, which takes 2^64 messages.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.notify();
    }
}
