//! Changing what is served: another policy, or a guest that comes or goes.

use std::time::Duration;

use brownout_policy::policy_file::{Policy, ProxyPolicy};
use brownout_proxy::io::now;

use super::Control;
use crate::access_log::AccessLog;
use crate::run::Interruption;
use crate::site::Plan;
use crate::{Site, StartError, access_log, lock};

impl Control {
    /// Serves `policy` from now on. Whatever can be wrong with it comes out before anything changes.
    pub fn adopt(&mut self, policy: Policy) -> Result<(), StartError> {
        let (ends_runs, budget) = (!self.site.policy.grants_the_same_as(&policy), policy.budget);
        let file = policy.agent.access_log.as_deref().map(access_log::open).transpose()?;
        let plan = self.site.plan(policy, &mut self.plane)?;
        let is_logged = file.is_some();
        match (&self.access_log, file) {
            // Opened again each time, which is how a rotated log gets its new file.
            (Some(log), Some(file)) => log.go_on_in(file),
            (None, Some(file)) => {
                self.access_log = Some(AccessLog::start(file, self.monitor.clone())?)
            }
            (_, None) => {}
        }
        if ends_runs {
            self.interrupt(
                None,
                &Interruption::Broken(
                    "the agent's policy was changed, which ends every fault".into(),
                ),
            );
            self.step_runs(false);
        }
        self.plane.set_access_log(
            self.access_log.as_ref().filter(|_| is_logged).map(|log| log.pages.clone()),
        )?;
        self.bucket.set_policy(budget, now());
        self.move_to(plan)
    }

    fn move_to(&mut self, plan: Plan) -> Result<(), StartError> {
        self.site = plan.carry_out(&self.plane)?.into();
        self.names
            .extend(self.site.proxies.iter().map(|proxy| (proxy.id, proxy.policy.name.clone())));
        *lock(&self.published) = self.site.clone();
        self.publish_gauges();
        Ok(())
    }

    pub(super) fn reload(&mut self, mut policy: Policy) -> Result<(), String> {
        // A copy of the site's own policy has the guests already.
        policy.proxies.retain(|proxy| !self.guests.contains(proxy));
        let is_in_the_way = |guest: &&ProxyPolicy| {
            policy.proxies.iter().any(|own| {
                own.variable() == guest.variable()
                    || (own.listen == guest.listen && own.listen.port() != 0)
            })
        };
        match self.site.policy.needs_restart_for(&policy) {
            Some(key) => Err(format!("a change to {key} takes a restart")),
            None if self.site.shards == 0 && !policy.proxies.is_empty() => {
                Err("the first [[proxy]] takes a restart".into())
            }
            None if let Some(guest) = self.guests.iter().find(is_in_the_way) => Err(format!(
                "a client has made the proxy `{}`, whose name or port this policy wants",
                guest.name
            )),
            None => {
                policy.proxies.extend_from_slice(&self.guests);
                self.adopt(policy).map_err(|error| error.to_string())
            }
        }
    }

    pub(super) fn add_guest(&mut self, guest: ProxyPolicy) -> Result<(), StartError> {
        let mut policy = self.site.policy.clone();
        policy.proxies.push(guest.clone());
        let plan = self.site.plan(policy, &mut self.plane)?;
        self.guests.push(guest);
        self.move_to(plan)
    }

    pub(super) fn remove_guest(&mut self, name: &str) -> Result<(), StartError> {
        let Some(guest) = self.guests.extract_if(.., |guest| guest.name == name).next() else {
            return Ok(());
        };
        let mut site = Site::clone(&self.site);
        site.policy.proxies.retain(|proxy| *proxy != guest);
        let ids: Vec<_> = site
            .proxies
            .extract_if(.., |proxy| proxy.policy == guest)
            .map(|proxy| proxy.id)
            .collect();
        self.plane.remove_proxies(&ids, Duration::ZERO)?;
        for id in &ids {
            self.names.remove(id);
            self.troubles.remove(id);
        }
        self.monitor.edit(|metrics| {
            metrics.proxies.remove(name);
            [&mut metrics.hits, &mut metrics.live_faults]
                .into_iter()
                .for_each(|counts| counts.retain(|(proxy, _), _| proxy != name));
        });
        self.site = site.into();
        *lock(&self.published) = self.site.clone();
        Ok(())
    }
}
