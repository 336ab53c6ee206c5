//! Checks and probes, on a thread of their own so that a slow one delays no fault's end.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;

use brownout_proxy::io::{Driver, Inbox, Mailbox, spawn, start_thread};
use brownout_proxy::upstream::FetchedResponse;
use crossbeam_channel::{Receiver, Sender};

const MAX_BODY_BYTES: usize = 4 << 20;

/// A request that is sent when the run asks for it, rather than on a timetable.
pub trait OnDemandRequest: Send + 'static {
    type Outcome: Send + 'static;

    /// The future must end within a timeout of its own.
    fn run(&self) -> impl Future<Output = Self::Outcome>;
}

/// A handle to the thread that sends them. Dropping it abandons the requests that are under way.
pub struct OnDemandRequests<T: OnDemandRequest> {
    mailbox: Mailbox<usize>,
    outcomes: Receiver<(usize, T::Outcome)>,
}

impl<T: OnDemandRequest> OnDemandRequests<T> {
    /// A request is identified by its index in `requests`, which may have gaps.
    pub fn start(requests: Vec<Option<T>>, driver: Driver) -> io::Result<Self> {
        let (sender, outcomes) = crossbeam_channel::unbounded();
        let (mailbox, _) = start_thread("checks".into(), driver, None, move |inbox| {
            serve(requests, inbox, sender)
        })?;
        Ok(Self { mailbox, outcomes })
    }

    /// Sends the request at `index`. Exactly one outcome follows.
    pub fn send(&self, index: usize) {
        self.mailbox.send(index);
    }

    pub fn outcomes(&self) -> &Receiver<(usize, T::Outcome)> {
        &self.outcomes
    }
}

async fn serve<T: OnDemandRequest>(
    requests: Vec<Option<T>>,
    inbox: Inbox<usize>,
    outcomes: Sender<(usize, T::Outcome)>,
) {
    let (requests, mut next) = (Rc::new(requests), inbox.listen());
    while let Some(index) = poll_fn(&mut next).await {
        let (requests, outcomes) = (requests.clone(), outcomes.clone());
        spawn(async move {
            if let Some(Some(request)) = requests.get(index) {
                // The run may be over by now.
                let _ = outcomes.send((index, request.run().await));
            }
        });
    }
}

/// Reads a whole body, and refuses one that is too large to keep in memory.
pub(crate) async fn read_body(response: &mut FetchedResponse<'_>) -> Result<Vec<u8>, String> {
    let body = response.body(MAX_BODY_BYTES).await.map_err(|error| error.to_string())?;
    body.ok_or_else(|| format!("the answer is over {} MiB", MAX_BODY_BYTES >> 20))
}
