//! Settles, from a request's head, where it goes, which faults hit it and whose meters count it.

use std::sync::Arc;

use brownout_policy::Moment;
use brownout_policy::fault::RequestView;

use crate::codec::http::forwarded::ForwardedFields;
use crate::engine::exchange_faults::ExchangeFaults;
use crate::engine::record::ExchangeRecord;
use crate::relay::proxy::Proxy;
use crate::upstream::caller::Caller;
use crate::upstream::lease::ReplicaLease;
use crate::upstream::replica::ReplicaState;

pub(super) struct Dispatch {
    pub replica: ReplicaLease,
    /// `None` if no fault was drawn.
    pub faults: Option<Box<ExchangeFaults>>,
}

impl Dispatch {
    /// `caller` must be given if [`Proxy::needs_caller`].
    #[inline]
    pub fn new(
        proxy: &Proxy,
        request: &impl RequestView,
        caller: Option<&Caller>,
        preferred: Option<&Arc<ReplicaState>>,
        now: Moment,
    ) -> Self {
        let replica = proxy.router.for_request(proxy.policy(), request, preferred, caller);
        let faults = match proxy.faults.is_empty() {
            true => None,
            false => proxy.faults.draw_for_request(
                request,
                &replica.peers(caller.and_then(Caller::ip)),
                now,
            ),
        };
        Self { replica, faults }
    }
}

#[inline]
pub(super) fn begin_record(
    proxy: &Proxy,
    request: &impl RequestView,
    caller: Option<&Caller>,
    replica: &ReplicaLease,
    began: Moment,
) -> ExchangeRecord {
    let of_run = caller.and_then(|caller| proxy.run_meters.of_caller(request, caller.ip()));
    let mut record = ExchangeRecord::begin(of_run.as_ref().unwrap_or(&proxy.meters), began, true);
    record.set_replica(proxy.router.name_of(replica));
    record
}

/// `None` unless the policy asks for them.
#[inline]
pub(super) fn forwarded_fields(
    proxy: &Proxy,
    request: &impl RequestView,
    caller: Option<&Caller>,
) -> Option<ForwardedFields> {
    let caller = caller.filter(|_| proxy.policy().forwarded)?;
    Some(ForwardedFields::new(request, caller.ip(), caller.is_tls))
}
