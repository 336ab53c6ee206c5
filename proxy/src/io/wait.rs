//! Waiting for a deadline.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use brownout_policy::Moment;

use super::Timer;

pub async fn sleep_until(deadline: Moment) {
    let mut timer = Timer::default();
    poll_fn(|cx| timer.poll_until(cx, deadline)).await;
}

/// The future's output, or `None` if the deadline comes first.
pub async fn until<T>(deadline: Moment, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut timer) = (pin!(future), Timer::default());
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => timer.poll_until(cx, deadline).map(|()| None),
    })
    .await
}
