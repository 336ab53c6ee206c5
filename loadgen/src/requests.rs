//! Chooses and builds each request of a load.

use std::sync::Arc;

use brownout_policy::recording::Recording;
use brownout_policy::scenario::{Message, PlaceholderValues, RequestTemplate};
use brownout_proxy::upstream::{PreparedRequest, Route};

/// The most memory that the copies of requests in flight may take.
const MAX_OPEN_BYTES: usize = 128 << 20;

pub struct Requests {
    pub(crate) route: Route,
    source: RequestSource,
}

enum RequestSource {
    /// Each choice comes with the sum of the weights up to its own.
    Mix { choices: Vec<(f64, MixEntry)>, seed: u64 },
    /// The second field holds the headers that the scenario adds.
    Recorded(Arc<Recording>, RequestTemplate),
}

enum MixEntry {
    Fixed(PreparedRequest),
    Varying(RequestTemplate),
}

pub(crate) enum PickedRequest<'a> {
    Shared(&'a PreparedRequest),
    Owned(Box<PreparedRequest>),
}

impl Requests {
    /// Fails if any of them could not be sent.
    pub fn mix(
        route: Route,
        drafts: Vec<(f64, RequestTemplate)>,
        seed: u64,
        max_in_flight: usize,
    ) -> Result<Self, String> {
        let (mut choices, mut sum) = (Vec::new(), 0.0);
        for (weight, draft) in drafts {
            let first = draft.fill(placeholder_values(0));
            let copies_that_fit = MAX_OPEN_BYTES / first.size_in_bytes();
            if draft.varies() && max_in_flight > copies_that_fit {
                return Err(format!(
                    "each open request with a placeholder is a copy, and those take at most {} MiB; lower max_in_flight to {copies_that_fit}",
                    MAX_OPEN_BYTES >> 20
                ));
            }
            let first = prepare(&route, first)?;
            sum += weight;
            choices.push((
                sum,
                if draft.varies() { MixEntry::Varying(draft) } else { MixEntry::Fixed(first) },
            ));
        }
        Ok(Self { route, source: RequestSource::Mix { choices, seed } })
    }

    pub fn recorded(route: Route, recording: Arc<Recording>, common: RequestTemplate) -> Self {
        Self { route, source: RequestSource::Recorded(recording, common) }
    }

    /// Returns the request with this sequence number.
    pub(crate) fn pick(&self, number: u64) -> Result<PickedRequest<'_>, String> {
        let message = match &self.source {
            RequestSource::Mix { choices, seed } => match choose_by_weight(choices, *seed, number)?
            {
                MixEntry::Fixed(prepared) => return Ok(PickedRequest::Shared(prepared)),
                MixEntry::Varying(draft) => draft.fill(placeholder_values(number)),
            },
            RequestSource::Recorded(recording, common) => {
                recorded_message(recording, common, number)?
            }
        };
        Ok(PickedRequest::Owned(Box::new(prepare(&self.route, message)?)))
    }
}

/// The draw is seeded by the request's number, so that it does not depend on the thread.
fn choose_by_weight(
    choices: &[(f64, MixEntry)],
    seed: u64,
    number: u64,
) -> Result<&MixEntry, String> {
    let total_weight = choices.last().map_or(0.0, |(sum, _)| *sum);
    let mut random = fastrand::Rng::with_seed(!seed ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let draw = random.f64() * total_weight;
    let (_, choice) = choices.iter().find(|(sum, _)| draw <= *sum).ok_or("the mix is empty")?;
    Ok(choice)
}

/// The scenario's headers replace recorded ones of the same name.
fn recorded_message(
    recording: &Recording,
    common: &RequestTemplate,
    number: u64,
) -> Result<Message, String> {
    let (_, recorded) = recording.requests.get(number as usize).ok_or("the recording is over")?;
    let mut message = recorded.clone();
    let added = common.fill(placeholder_values(number)).headers;
    message.headers.retain(|(name, _)| added.iter().all(|(other, _)| other != name));
    message.headers.extend(added);
    Ok(message)
}

impl PickedRequest<'_> {
    pub fn request(&self) -> &PreparedRequest {
        match self {
            Self::Shared(prepared) => prepared,
            Self::Owned(prepared) => prepared,
        }
    }
}

/// The UUID never comes from the run's seed, or a repeated run would reuse its idempotency keys.
pub(crate) fn placeholder_values(number: u64) -> PlaceholderValues {
    PlaceholderValues { seq: number + 1, random: fastrand::u128(..) }
}

pub(crate) fn prepare(
    route: &Route,
    Message { method, path, headers, body }: Message,
) -> Result<PreparedRequest, String> {
    PreparedRequest::new(route, &method, &path, &headers, body)
        .map_err(|error| format!("a request would have {error}"))
}
