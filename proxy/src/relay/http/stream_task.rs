//! Gives an HTTP/2 stream a task of its own, so that no stream waits for another.

use std::rc::Rc;

use brownout_policy::measure::Failure;

use super::client::HttpClient;
use super::dispatch::Dispatch;
use super::goaway::CancelCount;
use super::outcome::NextStep;
use super::steps::relay_exchange;
use crate::codec::http::message::Request;
use crate::io::{now, spawn};
use crate::relay::proxy::Proxy;
use crate::transport::http2::permit::StreamPermit;

pub(super) struct StreamTask {
    pub proxy: Rc<Proxy>,
    pub client: HttpClient,
    pub request: Request,
    /// The replica and the faults, if they have been chosen already.
    pub dispatch: Option<Dispatch>,
    pub permit: StreamPermit,
    pub cancels: CancelCount,
}

impl StreamTask {
    #[inline]
    pub fn spawn(mut self) {
        spawn(async move {
            let (_registration, _permit) =
                (self.proxy.lifecycle.register_task().await, self.permit);
            let next_step =
                relay_exchange(&self.proxy, &mut self.client, self.request, self.dispatch).await;
            if let NextStep::Reset = next_step {
                self.cancels.add_one();
            }
        });
    }
}

/// Counts a stream that gets REFUSED_STREAM because it has no permit.
pub(super) fn count_refused_stream(proxy: &Proxy) {
    proxy.meters.report_problem(&"the memory budget is full, so streams are being refused");
    proxy.meters.count_refusal(Failure::Brownout, now());
}
