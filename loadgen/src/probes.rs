//! One look at a probe.

use brownout_policy::scenario::{Observation, Probe};
use brownout_proxy::io::{now, until};
use brownout_proxy::upstream::{Client, Prepared, Route};

use crate::on_demand::{MAX_BODY_BYTES, OnDemandRequest};

/// A probe, with a request for each of its URLs.
pub struct ProbePlan {
    pub probe: Probe,
    pub requests: Vec<(Route, Prepared)>,
}

/// What a probe's comparison showed, or why that cannot be told.
pub type Reading = Result<Observation, String>;

impl OnDemandRequest for ProbePlan {
    type Outcome = Reading;

    async fn run(&self) -> Reading {
        let Self { probe, requests } = self;
        let (deadline, mut bodies) = (now() + probe.timeout, Vec::new());
        for (url, (route, request)) in probe.urls().into_iter().zip(requests) {
            // A connection of its own each time, since a stale one would read as a broken service.
            let client = Client::new(route.clone());
            let fetch = async {
                let mut answer = client.send(request).await.map_err(|error| error.to_string())?;
                match answer.result() {
                    (200..300, _) => answer
                        .body(MAX_BODY_BYTES)
                        .await
                        .map_err(|error| error.to_string())?
                        .ok_or(format!("the answer is over {} MiB", MAX_BODY_BYTES >> 20)),
                    (status, _) => Err(format!("the server answered {status}")),
                }
            };
            let body = until(deadline, fetch)
                .await
                .unwrap_or(Err("the server did not answer in time".into()));
            bodies.push(body.map_err(|why| format!("at {}, {why}", url.without_query()))?);
        }
        probe.judge(&bodies)
    }
}
