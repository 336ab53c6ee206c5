//! What a `postgres` or `mysql` proxy needs to start TLS in the middle of a connection.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::Protocol;
use brownout_policy::tls::ClientTls;

use super::error::TlsError;
use super::mysql_password::PasswordKey;
use super::{TlsAcceptor, TlsConnector};

/// How long a client that falls back to plain text may take to come back.
const FALLBACK_TIMEOUT: Duration = Duration::from_secs(1);
/// psql disconnects once to ask its user for the password, so one abandoned offer proves nothing.
const MAX_ABANDONED_OFFERS: u8 = 3;

/// The TLS settings of one such proxy. All shards share them, and use them only during a login.
pub(crate) struct NegotiatedTls {
    pub connector: TlsConnector,
    /// Shown to clients when the policy has no `tls`.
    pub self_signed: TlsAcceptor,
    pub login_history: TlsLoginHistory,
    /// It is set if a MySQL client may come without TLS while the server's connection has it.
    pub password_key: Option<PasswordKey>,
}

/// Remembers clients that could not log in through our TLS. If such a client comes back without
/// TLS, we go on terminating TLS. If none does, the clients need the server's own TLS, so from then
/// on TLS passes through.
#[derive(Default)]
pub(crate) struct TlsLoginHistory(Mutex<HistoryState>);

#[derive(Default)]
struct HistoryState {
    has_had_refusal: bool,
    /// When the first refusal happened that no login without TLS has followed.
    awaiting_fallback_since: Option<Moment>,
    /// How many offers in a row clients have abandoned.
    abandoned_offers: u8,
    passes_through: bool,
}

/// What to do with a new client's TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TlsHandling {
    Terminate,
    PassThrough,
    /// A refused client may yet come back. Ask again shortly.
    Undecided,
}

impl NegotiatedTls {
    /// Without `upstream_tls` the server's certificate is not checked, as under `sslmode=prefer`
    /// and `require`.
    pub fn new(
        upstream_tls: Option<&ClientTls>,
        upstream: &Endpoint,
        protocol: Protocol,
    ) -> Result<Self, TlsError> {
        let connector = match upstream_tls {
            Some(tls) => TlsConnector::new(tls, upstream, protocol)?,
            None => TlsConnector::unverified(upstream, protocol)?,
        };
        let self_signed = TlsAcceptor::self_signed(protocol)?;
        let needs_key = protocol == Protocol::Mysql && upstream_tls.is_some();
        let password_key = needs_key.then(PasswordKey::generate).flatten();
        Ok(Self { connector, self_signed, login_history: TlsLoginHistory::default(), password_key })
    }
}

impl TlsLoginHistory {
    pub fn note_refusal(&self, now: Moment) {
        let mut state = self.state();
        state.has_had_refusal = true;
        state.awaiting_fallback_since.get_or_insert(now);
    }

    /// Records that the server has accepted the start of a login that came without TLS.
    pub fn note_fallback(&self) {
        self.state().awaiting_fallback_since = None;
    }

    /// Records that TLS cannot be followed here, and that no client will come back without it.
    pub fn note_unfollowable(&self) {
        self.state().passes_through = true;
    }

    /// Records that a client left when it was offered SCRAM without channel binding, or when it had
    /// seen our certificate.
    pub fn note_abandoned_offer(&self) {
        let mut state = self.state();
        state.abandoned_offers = state.abandoned_offers.saturating_add(1);
        state.passes_through |= state.abandoned_offers >= MAX_ABANDONED_OFFERS;
    }

    pub fn note_accepted_offer(&self) {
        self.state().abandoned_offers = 0;
    }

    pub fn has_had_refusal(&self) -> bool {
        self.state().has_had_refusal
    }

    pub fn handling(&self, now: Moment) -> TlsHandling {
        let mut state = self.state();
        match state.awaiting_fallback_since {
            _ if state.passes_through => TlsHandling::PassThrough,
            None => TlsHandling::Terminate,
            Some(since) if now < since + FALLBACK_TIMEOUT => TlsHandling::Undecided,
            Some(_) => {
                state.passes_through = true;
                TlsHandling::PassThrough
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, HistoryState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_passes_through_only_after_a_refused_client_stays_away() {
        let (login_history, start) = (TlsLoginHistory::default(), Moment::ZERO);
        login_history.note_refusal(start);
        assert_eq!(login_history.handling(start + FALLBACK_TIMEOUT / 2), TlsHandling::Undecided);
        login_history.note_fallback();
        assert_eq!(login_history.handling(start + FALLBACK_TIMEOUT), TlsHandling::Terminate);

        login_history.note_refusal(start + FALLBACK_TIMEOUT);
        assert_eq!(login_history.handling(start + 2 * FALLBACK_TIMEOUT), TlsHandling::PassThrough);
        login_history.note_fallback();
        assert_eq!(login_history.handling(start + 3 * FALLBACK_TIMEOUT), TlsHandling::PassThrough);
    }

    #[test]
    fn a_password_prompt_is_no_refusal() {
        let login_history = TlsLoginHistory::default();
        for _ in 0..10 {
            login_history.note_abandoned_offer();
            login_history.note_accepted_offer();
        }
        assert_eq!(login_history.handling(Moment::ZERO), TlsHandling::Terminate);
        (0..MAX_ABANDONED_OFFERS).for_each(|_| login_history.note_abandoned_offer());
        assert_eq!(login_history.handling(Moment::ZERO), TlsHandling::PassThrough);
    }
}
