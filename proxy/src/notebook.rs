//! What a shard notes about requests for the findings, while a run has a use for it.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::num::NonZeroU64;
use std::sync::Arc;

use brownout_policy::Moment;
use brownout_policy::findings::{
    Attempt, Attempts, Endpoint, Fate, Lookout, Nature, Patience, Reach, Touch, template,
};
use nohash_hasher::IntMap;
use siphasher::sip::SipHasher13;

use crate::ProxyId;

/// A larger body is left to splice, and its request is not recognised again.
const MAX_HASHED_BYTES: u64 = 1 << 20;
/// For each proxy and shard. Further ones are reported together.
const MAX_ENDPOINTS: usize = 2_000;
/// For each proxy and shard, between collections.
const MAX_ATTEMPTS: usize = 100_000;

/// How one run recognises operations. Its key never leaves the process.
#[derive(Debug)]
pub struct Recognition {
    key: (u64, u64),
    lookout: Lookout,
    faulted: Vec<ProxyId>,
}

/// One proxy's, on one shard.
#[derive(Default)]
pub(crate) struct Notebook {
    is_open: bool,
    /// Only on a proxy that the run faults.
    recognition: Option<Arc<Recognition>>,
    /// Whether each is safe to repeat.
    endpoints: IntMap<u64, bool>,
    path: String,
    noted: Attempts,
}

/// A keyed hash in the making. How its input is split makes no difference.
#[derive(Clone)]
pub(crate) struct Digest {
    hasher: SipHasher13,
    room: u64,
}

impl Recognition {
    /// The key is random, whatever the run's seed: that is printed, and this must not be guessed.
    pub fn new(lookout: Lookout, faulted: Vec<ProxyId>) -> Self {
        let random = RandomState::new();
        Self { key: (random.hash_one(0), random.hash_one(1)), lookout, faulted }
    }
}

impl Notebook {
    pub fn open(proxy: ProxyId, recognition: Option<&Arc<Recognition>>) -> Self {
        Self {
            is_open: recognition.is_some(),
            recognition: recognition
                .filter(|recognition| recognition.faulted.contains(&proxy))
                .cloned(),
            ..Self::default()
        }
    }

    /// `None` unless operations are being recognised.
    #[inline]
    pub fn digest(&self) -> Option<Digest> {
        let (first, second) = self.recognition.as_ref()?.key;
        Some(Digest { hasher: SipHasher13::new_with_keys(first, second), room: MAX_HASHED_BYTES })
    }

    pub fn idempotency_headers(&self) -> &[String] {
        self.recognition
            .as_ref()
            .map_or(&[], |recognition| &recognition.lookout.idempotency_headers)
    }

    /// Begins a note. `path` is a request's, with whether that is a gRPC call.
    #[inline]
    pub fn sight(
        &mut self,
        method: &str,
        path: Option<(&str, bool)>,
        nature: Nature,
    ) -> Option<Attempt> {
        let (mut digest, lookout) = (self.digest()?, &self.recognition.as_ref()?.lookout);
        self.path.clear();
        if let Some((path, is_grpc)) = path {
            template(path, is_grpc, &lookout.paths, &mut self.path);
        }
        digest.add_field(method.as_bytes());
        digest.add_field(self.path.as_bytes());
        let mut id = digest.finish().get();
        let is_full = self.endpoints.len() >= MAX_ENDPOINTS && !self.endpoints.contains_key(&id);
        if is_full {
            id = 0;
        }
        let is_safe = *self.endpoints.entry(id).or_insert_with(|| {
            let is_plain = !is_full && brownout_policy::command::is_name(method.as_bytes());
            let endpoint = Endpoint {
                method: if is_plain { method } else { "OTHER" }.into(),
                path: (path.is_some() && !is_full).then(|| self.path.clone()),
            };
            // What the user vouched for cannot be told among the overflow, so none of it is a write.
            let is_safe = is_full || lookout.is_safe_to_repeat(&endpoint);
            self.noted.endpoints.push((id, endpoint));
            is_safe
        });
        Some(Attempt {
            operation: None,
            key: None,
            endpoint: id,
            began: Moment::ZERO,
            ended: Moment::ZERO,
            retry_after_ms: 0,
            nature: if is_safe { Nature::Read } else { nature },
            reach: Reach::Nothing,
            fate: Fate::Settled,
            touch: Touch::Untouched,
        })
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    #[inline]
    pub fn note(&mut self, attempt: Option<Attempt>, patience: Patience) {
        self.noted.patience.merge(patience);
        if let Some(attempt) = attempt.filter(|_| self.noted.attempts.len() < MAX_ATTEMPTS) {
            self.noted.attempts.push(attempt);
        }
    }

    /// The `last` collection of a run closes it, and forgets the key.
    pub fn collect(&mut self, last: bool) -> Attempts {
        let next = Attempts {
            attempts: Vec::with_capacity(self.noted.attempts.len()),
            ..Attempts::default()
        };
        let noted = std::mem::replace(&mut self.noted, next);
        if last {
            *self = Self::default();
        }
        noted
    }
}

impl Digest {
    /// Adds bytes that cannot run into whatever follows them.
    #[inline]
    pub fn add_field(&mut self, bytes: &[u8]) {
        self.hasher.write_usize(bytes.len());
        self.hasher.write(bytes);
    }

    #[inline]
    pub fn has_room(&self, bytes: u64) -> bool {
        bytes <= self.room
    }

    /// Adds the next of a body, or gives the digest up if that has grown too large.
    #[inline]
    pub fn add_body(digest: &mut Option<Box<Self>>, bytes: &[u8]) {
        digest.take_if(|digest| !digest.has_room(bytes.len() as u64));
        if let Some(digest) = digest {
            digest.room -= bytes.len() as u64;
            digest.hasher.write(bytes);
        }
    }

    /// The hash of two fields alone.
    #[inline]
    pub fn of(&self, first: &[u8], second: &[u8]) -> NonZeroU64 {
        let mut digest = self.clone();
        digest.add_field(first);
        digest.add_field(second);
        digest.finish()
    }

    #[inline]
    pub fn finish(&self) -> NonZeroU64 {
        NonZeroU64::new(self.hasher.finish()).unwrap_or(NonZeroU64::MIN)
    }
}
