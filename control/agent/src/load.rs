//! From a scenario's `[load]` to a generator that is ready to begin.

use brownout_loadgen::{Generator, Plan};
use brownout_policy::address::HttpUrl;
use brownout_policy::measure::Yardstick;
use brownout_policy::owner::Protocol;
use brownout_policy::scenario::{Load, LoadTarget};
use brownout_policy::tls::ClientTls;
use brownout_proxy::upstream::{Prepared, Route, system_resolver};

use crate::Site;

const MAX_HEAD_BYTES: usize = 1 << 20;

pub(crate) fn start_load(
    load: &Load,
    yardstick: &Yardstick,
    site: &Site,
) -> Result<(Generator, HttpUrl), String> {
    let (url, protocol, tls) = aim(load, site)?;
    let cannot_start = |error| format!("cannot start the load: {error}");
    let route = Route::new(
        &url.endpoint,
        protocol,
        tls.as_ref(),
        &system_resolver(),
        (load.timeout, MAX_HEAD_BYTES),
    );
    let route = route.map_err(cannot_start)?;
    let (headers, body) =
        (load.headers.resolve(&*site.secrets)?, load.resolve_body(&*site.secrets)?);
    let plan = Plan {
        request: Prepared::new(&route, &load.method, &url.target, &headers, body)
            .map_err(|error| format!("the load's request would have {error}"))?,
        route,
        rate: load.rate,
        timeout: load.timeout,
        max_in_flight: load.max_in_flight,
        yardstick: yardstick.clone(),
    };
    Ok((Generator::start(plan, site.driver).map_err(cannot_start)?, url))
}

/// Where the load goes, and how it speaks there.
fn aim(load: &Load, site: &Site) -> Result<(HttpUrl, Protocol, Option<ClientTls>), String> {
    let (name, path) = match &load.target {
        LoadTarget::Proxy { name, path } => (name, path),
        LoadTarget::Url(url) => {
            let tls = url.is_https.then(|| load.tls.clone().unwrap_or_default());
            return Ok((url.clone(), load.protocol.unwrap_or(Protocol::Http), tls));
        }
    };
    let proxy = &site.proxies[site.policy.proxy_index(name).ok_or("the load has no proxy")?];
    let mut tls = load.tls.clone();
    if proxy.policy.tls.is_some() {
        // The listener is our own, so there is nobody to mistake it for.
        let tls = tls.get_or_insert_default();
        tls.skip_verification |= tls.ca.is_none();
    }
    let implied = Some(proxy.policy.protocol).filter(|protocol| protocol.is_http());
    let url = HttpUrl {
        is_https: tls.is_some(),
        endpoint: proxy.local_address().into(),
        target: path.clone(),
    };
    Ok((url, load.protocol.or(implied).unwrap_or(Protocol::Http), tls))
}
