//! Spawns tasks. A panic ends only its own task, and no task outlives its thread's runtime.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use slab::Slab;

use super::{executor, reactor};

thread_local! {
    static TASKS: RefCell<Slab<Waker>> = const { RefCell::new(Slab::new()) };
    static IS_ENDING: Cell<bool> = const { Cell::new(false) };
}

pin_project_lite::pin_project! {
    /// This is a struct because an `async` block around the future would store it twice.
    struct Task<F> {
        #[pin]
        future: F,
        key: Option<u32>,
    }
}

/// Starts a task on this thread. A panic in it ends that task alone.
#[inline]
pub fn spawn(future: impl Future<Output = ()> + 'static) {
    executor::spawn(Task { future, key: None });
}

impl<F: Future<Output = ()>> Future for Task<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let task = self.project();
        let key = *(task.key).get_or_insert_with(|| {
            TASKS.with_borrow_mut(|tasks| tasks.insert(cx.waker().clone())) as u32
        });
        if !IS_ENDING.get() {
            let polled = catch_unwind(AssertUnwindSafe(|| task.future.poll(cx)));
            ready!(polled.unwrap_or(Poll::Ready(())));
        }
        TASKS.with_borrow_mut(|tasks| tasks.remove(key as usize));
        Poll::Ready(())
    }
}

/// Drops every task, so that none keeps its sockets open.
pub(super) async fn end_all() {
    IS_ENDING.set(true);
    TASKS.with_borrow(|tasks| tasks.iter().for_each(|(_, waker)| waker.wake_by_ref()));
    yield_now().await;
    IS_ENDING.set(false);
}

/// Lets every task with something to do run first.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        wake_later(cx);
        Poll::Pending
    })
    .await;
}

/// Wakes this task again once the others have had a turn.
pub fn wake_later(cx: &Context<'_>) {
    reactor::with(|reactor| reactor.defer(cx.waker()));
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::*;
    // In unit tests `crate::io` exports the simulated sockets, and this test needs the real ones.
    use crate::io::listener::{Listener, bind};
    use crate::io::socket::Socket;
    use crate::io::{Driver, block_on};

    #[test]
    fn a_panic_ends_one_connection_and_stopping_the_runtime_ends_the_rest() {
        let listener = bind(([127, 0, 0, 1], 0).into(), 1).unwrap().remove(0);
        let address = listener.local_addr().unwrap();
        let server = std::thread::spawn(move || {
            block_on(Driver::Epoll, async {
                let mut listener = Listener::new(listener);
                for _ in 0..2 {
                    let accepted = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap().0;
                    spawn(echo_or_panic(accepted.into()));
                }
                poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
            })
        });
        let [mut panicking, mut bystander] = [0, 1].map(|_| TcpStream::connect(address).unwrap());
        let echo_count = |stream: &mut TcpStream, byte| {
            stream.write_all(&[byte]).unwrap();
            stream.read(&mut [0]).unwrap()
        };
        assert_eq!((echo_count(&mut panicking, b'!'), echo_count(&mut bystander, b'a')), (0, 1));
        TcpStream::connect(address).unwrap();
        server.join().unwrap().unwrap();
        assert_eq!(bystander.read(&mut [0]).unwrap(), 0);
    }

    async fn echo_or_panic(mut socket: Socket) {
        while poll_fn(|cx| socket.poll_fill(cx)).await.unwrap() > 0 {
            assert_ne!(socket.input(), b"!");
            socket.consume(1);
            socket.write(b"a");
            poll_fn(|cx| socket.poll_flush(cx)).await.unwrap();
        }
    }
}
