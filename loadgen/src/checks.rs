//! Sends one check's request and judges the response.

use brownout_policy::policy_file::Protocol;
use brownout_policy::scenario::{Check, RequestTemplate};
use brownout_policy::{GrpcCode, show_duration};
use brownout_proxy::io::{now, until};
use brownout_proxy::upstream::{Client, PreparedRequest, Route};

use crate::on_demand::{OnDemandRequest, read_body};
use crate::requests::{placeholder_values, prepare};

/// A check that is ready to be sent.
pub struct CheckPlan {
    check: Check,
    route: Route,
    protocol: Protocol,
    /// A TCP check only connects, and has no request.
    request: Option<PreparedRequest>,
}

/// The result of a check. It holds nothing of the response but its status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckOutcome {
    pub status: Option<u16>,
    pub took_ms: f64,
    /// Why it failed, if it did.
    pub failure: Option<String>,
}

impl CheckPlan {
    pub fn new(
        check: Check,
        route: Route,
        protocol: Protocol,
        draft: &RequestTemplate,
    ) -> Result<Self, String> {
        let mut message = draft.fill(placeholder_values(0))?;
        if protocol == Protocol::Grpc {
            // A HealthCheckRequest. The name is short enough for its length to take one byte.
            message.body =
                Some([&[0x0a, check.service.len() as u8], check.service.as_bytes()].concat());
            message.path = "/grpc.health.v1.Health/Check".into();
        }
        let request = (protocol != Protocol::Tcp).then(|| prepare(&route, message)).transpose()?;
        Ok(Self { check, route, protocol, request })
    }

    /// The status goes to `status`, so that it is known even if the body then times out.
    async fn send_and_judge(&self, status: &mut Option<u16>) -> Result<(), String> {
        let client = Client::new(self.route.clone());
        let Some(request) = &self.request else {
            return client.check_connection().await.map_err(|error| error.to_string());
        };
        let mut response = client.send(request).await.map_err(|error| error.to_string())?;
        if self.protocol == Protocol::Grpc {
            let body = read_body(&mut response).await?;
            return judge_health(response.result().1, &body);
        }
        self.check.judge_status(*status.insert(response.result().0))?;
        if self.check.reads_body() {
            self.check.judge_body(&read_body(&mut response).await?)
        } else {
            response.finish().await.map(drop).map_err(|error| error.to_string())
        }
    }
}

impl OnDemandRequest for CheckPlan {
    type Outcome = CheckOutcome;

    async fn run(&self) -> CheckOutcome {
        let began = now();
        let mut status = None;
        let outcome = until(began + self.check.timeout, self.send_and_judge(&mut status)).await;
        let took_ms = now().since(began).as_micros() as f64 / 1e3;
        let failure = match outcome {
            Some(Ok(())) => self.check.judge_time(took_ms).err(),
            Some(Err(why)) => Some(why),
            None => Some(format!(
                "the server did not answer within {}",
                show_duration(self.check.timeout)
            )),
        };
        CheckOutcome { status, took_ms, failure }
    }
}

/// After the frame's five bytes, a HealthCheckResponse has its status as field 1.
fn judge_health(code: Option<GrpcCode>, body: &[u8]) -> Result<(), String> {
    match (code.filter(|code| *code != GrpcCode::OK), body) {
        (Some(code), _) => Err(format!("the health call ended with {}", code.name())),
        (None, [0, _, _, _, _, 0x08, 1, ..]) => Ok(()),
        (None, [0, _, _, _, _, 0x08, 2, ..]) => Err("the server says NOT_SERVING".into()),
        _ => Err("the server does not say SERVING".into()),
    }
}
