//! Looking at probes, on a thread of their own so that a slow one delays no fault's end.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;

use brownout_policy::scenario::Probe;
use brownout_proxy::io::{Driver, Inbox, Mailbox, now, spawn, start_thread, until};
use brownout_proxy::upstream::{Client, Prepared, Route};
use crossbeam_channel::{Receiver, Sender};

const MAX_BODY_BYTES: usize = 4 << 20;

/// A probe, with a request for each of its URLs.
pub struct ProbePlan {
    pub probe: Probe,
    pub requests: Vec<(Route, Prepared)>,
}

/// Whether a probe's comparison is true, or why that cannot be told. It holds nothing of the answer.
pub type Reading = Result<bool, String>;

/// Dropping it abandons the looks that are under way.
pub struct Prober {
    wanted: Mailbox<usize>,
    readings: Receiver<(usize, Reading)>,
}

impl Prober {
    /// A probe is named by its position, and positions without one are left empty.
    pub fn start(plans: Vec<Option<ProbePlan>>, driver: Driver) -> io::Result<Self> {
        let (sender, readings) = crossbeam_channel::unbounded();
        let (wanted, _) =
            start_thread("probes".into(), driver, None, move |inbox| serve(plans, inbox, sender))?;
        Ok(Self { wanted, readings })
    }

    /// One reading follows, within the probe's timeout.
    pub fn look(&self, probe: usize) {
        self.wanted.send(probe);
    }

    pub fn readings(&self) -> &Receiver<(usize, Reading)> {
        &self.readings
    }
}

async fn serve(
    plans: Vec<Option<ProbePlan>>,
    inbox: Inbox<usize>,
    readings: Sender<(usize, Reading)>,
) {
    let (plans, mut next) = (Rc::new(plans), inbox.listen());
    while let Some(index) = poll_fn(&mut next).await {
        let (plans, readings) = (plans.clone(), readings.clone());
        spawn(async move {
            if let Some(Some(plan)) = plans.get(index) {
                // The run may be over by now.
                let _ = readings.send((index, look(plan).await));
            }
        });
    }
}

async fn look(ProbePlan { probe, requests }: &ProbePlan) -> Reading {
    let (deadline, mut bodies) = (now() + probe.timeout, Vec::new());
    for (url, (route, request)) in probe.urls().into_iter().zip(requests) {
        // A connection of its own each time, since a stale one would read as a broken service.
        let client = Client::new(route.clone());
        let fetch = async {
            let answer = client.send(request).await.map_err(|error| error.to_string())?;
            match answer.result() {
                (200..300, _) => answer
                    .body(MAX_BODY_BYTES)
                    .await
                    .map_err(|error| error.to_string())?
                    .ok_or(format!("the answer is over {} MiB", MAX_BODY_BYTES >> 20)),
                (status, _) => Err(format!("the server answered {status}")),
            }
        };
        let body =
            until(deadline, fetch).await.unwrap_or(Err("the server did not answer in time".into()));
        bodies.push(body.map_err(|why| format!("at {}, {why}", url.without_query()))?);
    }
    probe.judge(&bodies)
}
