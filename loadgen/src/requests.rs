//! Chooses, builds and sends single HTTP requests.

use std::sync::Arc;

use brownout_policy::measure::Failure;
use brownout_policy::recording::Recording;
use brownout_policy::scenario::{Message, PlaceholderValues, RequestTemplate};
use brownout_policy::{GrpcCode, Moment};
use brownout_proxy::io::until;
use brownout_proxy::upstream::{Client, FetchError, PreparedRequest, Route};

use crate::recorder::Recorder;
use crate::weights::Weighted;

/// The most memory that the copies of requests in flight may take.
const MAX_OPEN_BYTES: usize = 128 << 20;

pub struct Requests(RequestSource);

enum RequestSource {
    Mix(Weighted<ReadyRequest>),
    /// The second field holds the headers that the scenario adds.
    Recorded(Arc<Recording>, RequestTemplate),
}

enum ReadyRequest {
    Fixed(PreparedRequest),
    Varying(RequestTemplate),
}

impl Requests {
    /// Fails if any of them could not be sent.
    pub fn mix(
        route: &Route,
        drafts: Vec<(f64, RequestTemplate)>,
        seed: u64,
        max_in_flight: usize,
    ) -> Result<Self, String> {
        let mut choices = Vec::new();
        for (weight, draft) in drafts {
            check_copies_fit(&draft, max_in_flight)?;
            let first = prepare(route, draft.fill(PlaceholderValues::default())?)?;
            choices.push((
                weight,
                if draft.varies() {
                    ReadyRequest::Varying(draft)
                } else {
                    ReadyRequest::Fixed(first)
                },
            ));
        }
        Ok(Self(RequestSource::Mix(Weighted::new(choices, seed))))
    }

    pub fn recorded(recording: Arc<Recording>, common: RequestTemplate) -> Self {
        Self(RequestSource::Recorded(recording, common))
    }

    /// Sends the request whose sequence number is in `values`.
    pub(crate) async fn send(
        &self,
        client: &Client,
        recorder: &Recorder,
        values: PlaceholderValues<'_>,
        due: Moment,
    ) {
        let (step, shared, message) = match &self.0 {
            RequestSource::Mix(choices) => match choices.choose(values.seq - 1) {
                (step, ReadyRequest::Fixed(prepared)) => (step, Some(prepared), None),
                (step, ReadyRequest::Varying(draft)) => (step, None, Some(draft.fill(values))),
            },
            RequestSource::Recorded(recording, common) => {
                (0, None, Some(recorded_message(recording, common, values)))
            }
        };
        let owned =
            message.map(|message| prepare(client.route(), message?).map(Box::new)).transpose();
        let (open, deadline) = (recorder.begin(step, due), due + recorder.timeout);
        let fetch = async {
            let owned = owned.map_err(|why| FetchError::Local(format!("was not asked: {why}")))?;
            let request = shared
                .or(owned.as_deref())
                .ok_or_else(|| FetchError::Local("was not asked".into()))?;
            let mut response = client.send(request).await?;
            response.read_timed_part().await.map(|()| response)
        };
        let response = match until(deadline, fetch).await {
            Some(Ok(response)) => response,
            unanswered => return recorder.end_unanswered(open, unanswered.and_then(Result::err)),
        };
        let (status, grpc_code) = response.result();
        recorder.count_response(&open, status, grpc_code);
        // A 4xx is no failure, so a mistyped path would otherwise look like a flawless run.
        if status >= 400 && grpc_code.is_none() {
            recorder.note_trouble(&open, || format!("the server answered {status}"));
        }
        let judge = |(status, grpc_code): (u16, Option<GrpcCode>)| {
            (!recorder.criteria.successes.accept(status, grpc_code)).then_some(Failure::Status)
        };
        let failure = judge((status, grpc_code));
        recorder.end(open, failure);
        // A streamed response was judged at its first byte, and can still fail.
        let late_failure = match until(deadline, response.finish()).await {
            Some(Ok(result)) => judge(result),
            Some(Err(_)) => Some(Failure::Cut),
            // A stream that outlasts the timeout is abandoned, which is no failure.
            None => None,
        };
        if let (None, Some(late_failure)) = (failure, late_failure) {
            recorder.fail_late(step, due, late_failure);
        }
    }
}

/// Each open request with a placeholder is a copy.
pub(crate) fn check_copies_fit(
    draft: &RequestTemplate,
    max_in_flight: usize,
) -> Result<(), String> {
    let copies_that_fit = MAX_OPEN_BYTES / draft.size_in_bytes().max(1);
    if draft.varies() && max_in_flight > copies_that_fit {
        return Err(format!(
            "each open request with a placeholder is a copy, and those take at most {} MiB; lower max_in_flight to {copies_that_fit}",
            MAX_OPEN_BYTES >> 20
        ));
    }
    Ok(())
}

/// The scenario's headers replace recorded ones of the same name.
fn recorded_message(
    recording: &Recording,
    common: &RequestTemplate,
    values: PlaceholderValues<'_>,
) -> Result<Message, &'static str> {
    let (_, recorded) =
        recording.requests.get(values.seq as usize - 1).ok_or("the recording is over")?;
    let mut message = recorded.clone();
    let added = common.fill(values)?.headers;
    message.headers.retain(|(name, _)| added.iter().all(|(other, _)| other != name));
    message.headers.extend(added);
    Ok(message)
}

/// The UUID never comes from the run's seed, or a repeated run would reuse its idempotency keys.
pub(crate) fn placeholder_values(number: u64) -> PlaceholderValues<'static> {
    PlaceholderValues {
        seq: number + 1,
        random: fastrand::u128(..),
        ..PlaceholderValues::default()
    }
}

pub(crate) fn prepare(
    route: &Route,
    Message { method, path, headers, body }: Message,
) -> Result<PreparedRequest, String> {
    PreparedRequest::new(route, &method, &path, &headers, body)
        .map_err(|error| format!("a request would have {error}"))
}
