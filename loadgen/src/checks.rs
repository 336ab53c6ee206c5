//! Carrying out one check.

use brownout_policy::GrpcCode;
use brownout_policy::policy_file::Protocol;
use brownout_policy::scenario::{Check, Draft};
use brownout_proxy::io::{now, until};
use brownout_proxy::upstream::{Client, Fetched, Prepared, Route};

use crate::on_demand::{MAX_BODY_BYTES, OnDemandRequest};
use crate::requests::{prepare, unique};

pub struct CheckPlan {
    check: Check,
    route: Route,
    protocol: Protocol,
    /// `None` for TCP.
    request: Option<Prepared>,
}

/// It holds nothing of the answer but its status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checked {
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
        draft: &Draft,
    ) -> Result<Self, String> {
        let mut message = draft.fill(unique(0));
        if protocol == Protocol::Grpc {
            // A HealthCheckRequest. The name is short enough for its length to take one byte.
            message.body =
                Some([&[0x0a, check.service.len() as u8], check.service.as_bytes()].concat());
            message.path = "/grpc.health.v1.Health/Check".into();
        }
        let request = (protocol != Protocol::Tcp).then(|| prepare(&route, message)).transpose()?;
        Ok(Self { check, route, protocol, request })
    }

    async fn ask(&self, status: &mut Option<u16>) -> Result<(), String> {
        let client = Client::new(self.route.clone());
        let Some(request) = &self.request else {
            return client.knock().await.map_err(|error| error.to_string());
        };
        let mut answer = client.send(request).await.map_err(|error| error.to_string())?;
        if self.protocol == Protocol::Grpc {
            let body = body(&mut answer).await?;
            return health(answer.result().1, &body);
        }
        self.check.judge_status(*status.insert(answer.result().0))?;
        if self.check.reads_body() {
            self.check.judge_body(&body(&mut answer).await?)
        } else {
            answer.finish().await.map(drop).map_err(|error| error.to_string())
        }
    }
}

impl OnDemandRequest for CheckPlan {
    type Outcome = Checked;

    async fn run(&self) -> Checked {
        let (began, mut status) = (now(), None);
        let asked = until(began + self.check.timeout, self.ask(&mut status)).await;
        let took_ms = now().since(began).as_micros() as f64 / 1e3;
        let silent = || {
            Err(format!(
                "the server did not answer within {}",
                brownout_policy::show_duration(self.check.timeout)
            ))
        };
        Checked {
            status,
            took_ms,
            failure: asked
                .unwrap_or_else(silent)
                .and_then(|()| self.check.judge_time(took_ms))
                .err(),
        }
    }
}

async fn body(answer: &mut Fetched<'_>) -> Result<Vec<u8>, String> {
    let body = answer.body(MAX_BODY_BYTES).await.map_err(|error| error.to_string())?;
    body.ok_or(format!("the answer is over {} MiB", MAX_BODY_BYTES >> 20))
}

/// After the frame's five bytes, a HealthCheckResponse has its status as field 1.
fn health(code: Option<GrpcCode>, body: &[u8]) -> Result<(), String> {
    match (code.filter(|code| *code != GrpcCode::OK), body) {
        (Some(code), _) => Err(format!("the health call ended with {}", code.name())),
        (None, [0, _, _, _, _, 0x08, 1, ..]) => Ok(()),
        (None, [0, _, _, _, _, 0x08, 2, ..]) => Err("the server says NOT_SERVING".into()),
        _ => Err("the server does not say SERVING".into()),
    }
}
