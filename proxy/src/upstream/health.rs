//! Checks replicas, so that one which fails is left out and one which has come back gets traffic again.

use std::rc::{Rc, Weak};
use std::sync::atomic::Ordering::Relaxed;

use brownout_policy::policy_file::HealthCheck;
use brownout_policy::{GrpcCode, show_duration};

use super::client::{Client, FetchError, PreparedRequest};
use super::replica::Replica;
use super::replica_set::ReplicaSet;
use super::route::Route;
use crate::engine::meters::Meters;
use crate::io::{now, sleep_until, spawn, until};

const GRPC_HEALTH_PATH: &str = "/grpc.health.v1.Health/Check";
/// The framed message whose status is SERVING.
const GRPC_SERVING: &[u8] = &[0, 0, 0, 0, 2, 8, 1];

/// Runs for as long as `is_wanted`. Without a `health` in the policy, only replicas that are out are
/// checked, by connecting.
pub(crate) async fn check_replicas(
    set: Weak<ReplicaSet>,
    meters: Meters,
    is_wanted: impl Fn() -> bool,
) {
    while let Some(set) = set.upgrade().filter(|_| is_wanted()) {
        let check = set.policy.health.clone().unwrap_or_default();
        for replica in set.replicas() {
            let is_due = set.policy.health.is_some() || !replica.state.is_up();
            if is_due && !replica.state.is_being_checked.swap(true, Relaxed) {
                spawn(check_replica(replica, check.clone(), meters.clone()));
            }
        }
        drop(set);
        sleep_until(now() + check.every).await;
    }
}

async fn check_replica(replica: Rc<Replica>, check: HealthCheck, meters: Meters) {
    let asked =
        until(now() + check.timeout, ask(replica.upstream.route(), check.path.as_deref())).await;
    let failure = match asked {
        Some(Ok(failure)) => failure,
        // This machine ran out of something, which says nothing of the replica.
        Some(Err(FetchError::Local(_))) => {
            return replica.state.is_being_checked.store(false, Relaxed);
        }
        Some(Err(FetchError::Unreachable(what) | FetchError::Cut(what))) => Some(what),
        None => Some(format!("did not answer within {}", show_duration(check.timeout))),
    };
    match failure {
        None => replica.state.note_passed_check(),
        Some(what) if replica.state.note_failed_check(check.failures) => {
            meters.report_problem(&format_args!(
                "replica {} fails its health check: it {what}",
                replica.name.replica
            ));
        }
        Some(_) => {}
    }
    replica.state.is_being_checked.store(false, Relaxed);
}

/// Returns what is wrong with the response. A new connection is used, since clients will need one too.
async fn ask(route: &Route, path: Option<&str>) -> Result<Option<String>, FetchError> {
    let client = Client::new(route.clone());
    let Some(path) = path else { return client.check_connection().await.map(|()| None) };
    let Ok(request) = PreparedRequest::new(route, "GET", path, &[], None) else {
        return Ok(Some("cannot be asked for that path".into()));
    };
    let mut response = client.send(&request).await?;
    if path == GRPC_HEALTH_PATH {
        let is_serving =
            response.body(GRPC_SERVING.len()).await?.is_some_and(|body| body == GRPC_SERVING);
        return Ok((!is_serving).then(|| "is not serving".into()));
    }
    Ok(match response.finish().await? {
        (200..400, None | Some(GrpcCode::OK)) => None,
        (_, Some(code)) => Some(format!("answered {}", code.name())),
        (status, None) => Some(format!("answered {status}")),
    })
}
