//! What each request of a load is.

use std::sync::Arc;

use brownout_policy::recording::Recording;
use brownout_policy::scenario::{Draft, Message, Unique};
use brownout_proxy::upstream::{Prepared, Route};

const MAX_OPEN_BYTES: usize = 128 << 20;

pub struct Requests {
    pub(crate) route: Route,
    source: Source,
}

enum Source {
    /// Each with the sum of the weights up to its own.
    Mix { choices: Vec<(f64, Choice)>, seed: u64 },
    /// With the headers that the scenario adds.
    Recorded(Arc<Recording>, Draft),
}

enum Choice {
    Fixed(Prepared),
    Varying(Draft),
}

pub(crate) enum Picked<'a> {
    Shared(&'a Prepared),
    Own(Box<Prepared>),
}

impl Requests {
    /// Fails if any of them could not be sent.
    pub fn mix(
        route: Route,
        drafts: Vec<(f64, Draft)>,
        seed: u64,
        max_in_flight: usize,
    ) -> Result<Self, String> {
        let (mut choices, mut sum) = (Vec::new(), 0.0);
        for (weight, draft) in drafts {
            let first = draft.fill(unique(0));
            let room = MAX_OPEN_BYTES / first.size_in_bytes();
            if draft.varies() && max_in_flight > room {
                return Err(format!(
                    "each open request with a placeholder is a copy, and those take at most {} MiB; lower max_in_flight to {room}",
                    MAX_OPEN_BYTES >> 20
                ));
            }
            let first = prepare(&route, first)?;
            sum += weight;
            choices.push((
                sum,
                if draft.varies() { Choice::Varying(draft) } else { Choice::Fixed(first) },
            ));
        }
        Ok(Self { route, source: Source::Mix { choices, seed } })
    }

    pub fn recorded(route: Route, recording: Arc<Recording>, common: Draft) -> Self {
        Self { route, source: Source::Recorded(recording, common) }
    }

    pub(crate) fn pick(&self, number: u64) -> Result<Picked<'_>, String> {
        let message = match &self.source {
            Source::Mix { choices, seed } => {
                let total = choices.last().map_or(0.0, |(sum, _)| *sum);
                // By the request's number, so that the choice does not depend on the thread.
                let draw =
                    fastrand::Rng::with_seed(!seed ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15))
                        .f64()
                        * total;
                match &choices.iter().find(|(sum, _)| draw <= *sum).ok_or("the mix is empty")?.1 {
                    Choice::Fixed(prepared) => return Ok(Picked::Shared(prepared)),
                    Choice::Varying(draft) => draft.fill(unique(number)),
                }
            }
            Source::Recorded(recording, common) => {
                let mut message = recording
                    .requests
                    .get(number as usize)
                    .ok_or("the recording is over")?
                    .1
                    .clone();
                let added = common.fill(unique(number)).headers;
                message.headers.retain(|(name, _)| added.iter().all(|(other, _)| other != name));
                message.headers.extend(added);
                message
            }
        };
        prepare(&self.route, message).map(|prepared| Picked::Own(prepared.into()))
    }
}

impl Picked<'_> {
    pub fn request(&self) -> &Prepared {
        match self {
            Self::Shared(prepared) => prepared,
            Self::Own(prepared) => prepared,
        }
    }
}

/// Never from the run's seed, or a replay's idempotency keys would all be repeats.
pub(crate) fn unique(number: u64) -> Unique {
    Unique { seq: number + 1, random: fastrand::u128(..) }
}

pub(crate) fn prepare(
    route: &Route,
    Message { method, path, headers, body }: Message,
) -> Result<Prepared, String> {
    Prepared::new(route, &method, &path, &headers, body)
        .map_err(|error| format!("a request would have {error}"))
}
