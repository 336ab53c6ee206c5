//! What a `postgres` proxy needs to start TLS in the middle of a connection.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::Protocol;
use brownout_policy::tls::ClientTls;

use super::error::TlsError;
use super::{TlsAcceptor, TlsConnector};

/// How long a client that falls back to plain text may take to come back.
const FALLBACK_WITHIN: Duration = Duration::from_secs(1);
/// psql leaves once to ask its user for the password, so a single departure means nothing.
const MAX_ABANDONED_OFFERS: u8 = 3;

/// All shards share it, and only a login touches it.
pub(crate) struct PostgresTls {
    pub connector: TlsConnector,
    /// Shown to clients when the policy has no `tls`.
    pub self_signed: TlsAcceptor,
    pub refusals: Refusals,
}

/// Remembers clients that could not log in through our TLS. One that comes back without TLS is
/// followed that way. If none does, they need the server's own TLS, which from then on passes through.
#[derive(Default)]
pub(crate) struct Refusals(Mutex<State>);

#[derive(Default)]
struct State {
    has_happened: bool,
    /// The first refusal that no login without TLS has followed.
    unanswered_since: Option<Moment>,
    /// In a row.
    abandoned_offers: u8,
    passes_through: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TlsHandling {
    Terminate,
    PassThrough,
    /// A refused client may yet come back. Ask again shortly.
    Undecided,
}

impl PostgresTls {
    /// Without `upstream_tls` the server's certificate is not checked, as under `sslmode=prefer` and `require`.
    pub fn new(upstream_tls: Option<&ClientTls>, upstream: &Endpoint) -> Result<Self, TlsError> {
        let connector = match upstream_tls {
            Some(tls) => TlsConnector::new(tls, upstream, Protocol::Postgres)?,
            None => TlsConnector::unverified(upstream, Protocol::Postgres)?,
        };
        let self_signed = TlsAcceptor::self_signed(Protocol::Postgres)?;
        Ok(Self { connector, self_signed, refusals: Refusals::default() })
    }
}

impl Refusals {
    pub fn note_refusal(&self, now: Moment) {
        let mut state = self.state();
        state.has_happened = true;
        state.unanswered_since.get_or_insert(now);
    }

    /// The server has taken up a login that came without TLS.
    pub fn note_fallback(&self) {
        self.state().unanswered_since = None;
    }

    /// A client left when it was offered SCRAM without channel binding.
    pub fn note_abandoned_offer(&self) {
        let mut state = self.state();
        state.abandoned_offers = state.abandoned_offers.saturating_add(1);
        state.passes_through |= state.abandoned_offers >= MAX_ABANDONED_OFFERS;
    }

    pub fn note_accepted_offer(&self) {
        self.state().abandoned_offers = 0;
    }

    pub fn has_happened(&self) -> bool {
        self.state().has_happened
    }

    pub fn handling(&self, now: Moment) -> TlsHandling {
        let mut state = self.state();
        match state.unanswered_since {
            _ if state.passes_through => TlsHandling::PassThrough,
            None => TlsHandling::Terminate,
            Some(since) if now < since + FALLBACK_WITHIN => TlsHandling::Undecided,
            Some(_) => {
                state.passes_through = true;
                TlsHandling::PassThrough
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_passes_through_only_after_a_refused_client_stays_away() {
        let (refusals, start) = (Refusals::default(), Moment::ZERO);
        refusals.note_refusal(start);
        assert_eq!(refusals.handling(start + FALLBACK_WITHIN / 2), TlsHandling::Undecided);
        refusals.note_fallback();
        assert_eq!(refusals.handling(start + FALLBACK_WITHIN), TlsHandling::Terminate);

        refusals.note_refusal(start + FALLBACK_WITHIN);
        assert_eq!(refusals.handling(start + 2 * FALLBACK_WITHIN), TlsHandling::PassThrough);
        refusals.note_fallback();
        assert_eq!(refusals.handling(start + 3 * FALLBACK_WITHIN), TlsHandling::PassThrough);
    }

    #[test]
    fn a_password_prompt_is_no_refusal() {
        let refusals = Refusals::default();
        for _ in 0..10 {
            refusals.note_abandoned_offer();
            refusals.note_accepted_offer();
        }
        assert_eq!(refusals.handling(Moment::ZERO), TlsHandling::Terminate);
        (0..MAX_ABANDONED_OFFERS).for_each(|_| refusals.note_abandoned_offer());
        assert_eq!(refusals.handling(Moment::ZERO), TlsHandling::PassThrough);
    }
}
