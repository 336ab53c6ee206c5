//! Fetches a probe's URLs and evaluates its comparison.

use brownout_policy::scenario::{Observation, Probe};
use brownout_proxy::io::{now, until};
use brownout_proxy::upstream::{Client, PreparedRequest, Route};

use crate::on_demand::{OnDemandRequest, read_body};

/// A probe, with a request for each of its URLs.
pub struct ProbePlan {
    pub probe: Probe,
    pub requests: Vec<(Route, PreparedRequest)>,
}

/// What a probe's comparison showed, or why that cannot be told.
pub type ProbeOutcome = Result<Observation, String>;

impl OnDemandRequest for ProbePlan {
    type Outcome = ProbeOutcome;

    async fn run(&self) -> ProbeOutcome {
        let deadline = now() + self.probe.timeout;
        let mut bodies = Vec::new();
        for (url, (route, request)) in self.probe.urls().into_iter().zip(&self.requests) {
            let body = match until(deadline, fetch_body(route, request)).await {
                Some(body) => body,
                None => Err("the server did not answer in time".into()),
            };
            bodies.push(body.map_err(|why| format!("at {}, {why}", url.without_query()))?);
        }
        self.probe.judge(&bodies)
    }
}

/// Each fetch opens its own connection, because a stale one would look like a broken service.
async fn fetch_body(route: &Route, request: &PreparedRequest) -> Result<Vec<u8>, String> {
    let client = Client::new(route.clone());
    let mut response = client.send(request).await.map_err(|error| error.to_string())?;
    match response.result() {
        (200..300, _) => read_body(&mut response).await,
        (status, _) => Err(format!("the server answered {status}")),
    }
}
