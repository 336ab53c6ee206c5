//! Checks and probes, on a thread of their own so that a slow one delays no fault's end.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;

use brownout_proxy::io::{Driver, Inbox, Mailbox, spawn, start_thread};
use crossbeam_channel::{Receiver, Sender};

pub(crate) const MAX_BODY_BYTES: usize = 4 << 20;

pub trait OnDemandRequest: Send + 'static {
    type Outcome: Send + 'static;

    /// Ends within a timeout of its own.
    fn run(&self) -> impl Future<Output = Self::Outcome>;
}

/// Dropping it abandons those that are under way.
pub struct OnDemandRequests<T: OnDemandRequest> {
    wanted: Mailbox<usize>,
    outcomes: Receiver<(usize, T::Outcome)>,
}

impl<T: OnDemandRequest> OnDemandRequests<T> {
    /// An errand is named by its position, and positions without one are left empty.
    pub fn start(errands: Vec<Option<T>>, driver: Driver) -> io::Result<Self> {
        let (sender, outcomes) = crossbeam_channel::unbounded();
        let (wanted, _) = start_thread("errands".into(), driver, None, move |inbox| {
            serve(errands, inbox, sender)
        })?;
        Ok(Self { wanted, outcomes })
    }

    /// One outcome follows.
    pub fn send(&self, errand: usize) {
        self.wanted.send(errand);
    }

    pub fn outcomes(&self) -> &Receiver<(usize, T::Outcome)> {
        &self.outcomes
    }
}

async fn serve<T: OnDemandRequest>(
    errands: Vec<Option<T>>,
    inbox: Inbox<usize>,
    outcomes: Sender<(usize, T::Outcome)>,
) {
    let (errands, mut next) = (Rc::new(errands), inbox.listen());
    while let Some(index) = poll_fn(&mut next).await {
        let (errands, outcomes) = (errands.clone(), outcomes.clone());
        spawn(async move {
            if let Some(Some(errand)) = errands.get(index) {
                // The run may be over by now.
                let _ = outcomes.send((index, errand.run().await));
            }
        });
    }
}
