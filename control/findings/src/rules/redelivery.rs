//! Finds writes that a consumer did again when its broker delivered a message again.

use brownout_model::{Finding, Sureness};
use brownout_policy::findings::{Endpoint, FindingKind};
use brownout_policy::{Moment, counted};

use crate::outcome::UndeterminedReason;
use crate::redelivery::{RedeliveryDoubt, RedeliveryEvidence};

pub const REDELIVERY_FIX: &str = "Store each message's id with its write, in one transaction or as an idempotency key, and skip a message whose id is there.";

pub(crate) struct RedeliveryInput<'a> {
    pub evidence: &'a RedeliveryEvidence,
    pub proxies: Vec<&'a str>,
    pub run_start: Moment,
    pub trusts_keys: bool,
}

impl RedeliveryInput<'_> {
    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let at = |moment: Moment| moment.since(self.run_start).as_millis() as u64;
        self.evidence.doubled.iter().map(move |(place, doubled)| Finding {
            count: doubled.seen.count,
            first_ms: at(doubled.seen.first),
            last_ms: at(doubled.seen.last),
            summary: format!(
                "`{}` delivered {} again, and the consumer repeated {}",
                self.broker(),
                counted(self.evidence.redelivered, "message"),
                counted(doubled.seen.count, "write")
            ),
            basis: if doubled.are_tied {
                "both writes carry a value that only their message has".into()
            } else {
                "each delivery was followed by the write, and there are more writes than messages"
                    .into()
            },
            fix: REDELIVERY_FIX.into(),
            ..self.new_finding(place)
        })
    }

    /// Says why it is unknown whether a redelivery repeated any work, and what would settle the question.
    pub fn undetermined(&self) -> Option<String> {
        let broker = self.broker();
        let is_open = |(_, reason): &(_, &UndeterminedReason)| {
            **reason != UndeterminedReason::UntestedKey || !self.trusts_keys
        };
        if let Some((place @ (_, endpoint), reason)) =
            self.evidence.undetermined.iter().find(is_open)
        {
            let name = endpoint.path.as_ref().unwrap_or(&endpoint.method);
            let advice = match reason {
                UndeterminedReason::AmbiguousRetry => "it may have been the same work or other work. Make one write for each message, with the message's id and no value that changes in between".into(),
                UndeterminedReason::UntestedKey => "the answers do not show whether the upstream honoured its idempotency key. Have the answer name what was made, or set `findings.trust_idempotency_keys = true` if it is known to".into(),
                UndeterminedReason::UnknownEffect => format!("what it does is not visible on the wire. If repeating it is harmless, add \"{name}\" to `findings.safe_to_repeat`"),
                _ => "the answers do not show whether the upstream knew that. Have the answer name what was made, as `id`".into(),
            };
            return Some(format!(
                "after `{broker}` delivered a message again, {} came again, and {advice}",
                self.new_finding(place).place()
            ));
        }
        if self.evidence.has_missed_calls {
            return Some(format!(
                "`{broker}` had to deliver a message again, and there were too many calls to compare. Run it with fewer messages"
            ));
        }
        Some(format!(
            "a message at `{broker}` lost its acknowledgement, and {}",
            describe_doubt(self.evidence.doubt?)
        ))
    }

    fn broker(&self) -> &str {
        self.evidence.broker.map_or("", |index| self.proxies[index])
    }

    fn new_finding(&self, (proxy, endpoint): &(usize, Endpoint)) -> Finding {
        Finding::new(FindingKind::DoubleWrite, self.proxies[*proxy], Some(endpoint), Sureness::Sure)
    }
}

/// The text completes "a message lost its acknowledgement, and".
pub(crate) fn describe_doubt(doubt: RedeliveryDoubt) -> &'static str {
    match doubt {
        RedeliveryDoubt::NotRedelivered => {
            "it was not delivered again before the run ended. Keep the consumer running, or start it again, within the run"
        }
        RedeliveryDoubt::NotHandledAgain => {
            "the consumer had not finished with it again when the run ended. Keep the consumer running for longer"
        }
        RedeliveryDoubt::NotReadAgain => {
            "its consumer went on without reading it again. Stop the consumer before its next commit, and start it again within the run"
        }
        RedeliveryDoubt::SharedClientId => {
            "several consumer groups read it with the same client id, so their deliveries cannot be told apart. Give each group its own `client.id`"
        }
        RedeliveryDoubt::NoWriteSeen => {
            "it was delivered again, but no write of its consumer passed through a proxy. Give what the consumer writes to \
             a proxy too, or take `double_write` out of `fail_on`"
        }
    }
}
