//! Adding, changing and removing a proxy's toxics.

use brownout_policy::scenario::{MAX_FAULTS, Scenario, admit_faults};
use serde_json::{Value, json};

use super::{Problem, Proxies, Result, Toxic};

/// On all proxies together. Half of what a run can have, so that one is never full as it starts.
const MAX_TOXICS: usize = MAX_FAULTS / 2;

impl Proxies {
    pub async fn add_toxic(&mut self, name: &str, body: Value) -> Result<Toxic> {
        let (proxy, bounds) = (self.get(name)?, self.terms()?.bounds);
        let toxic = Toxic::new(body, &bounds)?;
        if proxy.toxic(&toxic.name).is_ok() {
            return Err(Problem::new(409, "toxic already exists"));
        } else if self.by_name.values().map(|proxy| proxy.toxics.len()).sum::<usize>() >= MAX_TOXICS
        {
            return Err(Problem::new(
                400,
                format!("there are at most {MAX_TOXICS} toxics at a time"),
            ));
        }
        self.check(name, &toxic)?;
        let toxic = self.start(name, toxic).await?;
        self.get_mut(name)?.toxics.push(toxic.clone());
        self.renew_if_full().await.map(|()| toxic)
    }

    /// If the new one is refused, the old one goes on.
    pub async fn update_toxic(
        &mut self,
        name: &str,
        toxic_name: &str,
        body: Value,
    ) -> Result<Toxic> {
        let old = self.get(name)?.toxic(toxic_name)?.clone();
        let new = old.updated(body, &self.terms()?.bounds)?;
        if json!(new) == json!(old) {
            return Ok(old);
        }
        self.check(name, &new)?;
        if let Some(handle) = &old.live {
            self.faults.end(handle).await?;
        }
        let started = self.start(name, new).await;
        let standing = match &started {
            Ok(new) => new.clone(),
            Err(_) => self.start(name, old).await?,
        };
        self.get_mut(name)?
            .toxics
            .iter_mut()
            .filter(|toxic| toxic.name == toxic_name)
            .for_each(|toxic| *toxic = standing.clone());
        self.renew_if_full().await.and(started)
    }

    pub async fn remove_toxic(&mut self, name: &str, toxic_name: &str) -> Result<()> {
        if let Some(handle) = &self.get(name)?.toxic(toxic_name)?.live {
            self.faults.end(handle).await?;
        }
        self.get_mut(name).map(|proxy| proxy.toxics.retain(|toxic| toxic.name != toxic_name))
    }

    /// Whether it fits the bounds beside the proxy's others, before anything is disturbed for it.
    fn check(&self, name: &str, toxic: &Toxic) -> Result<()> {
        let (proxy, terms, mut policy) =
            (self.get(name)?, self.terms()?, self.agent()?.site().policy.clone());
        let refused =
            |why: &dyn std::fmt::Display| Problem::new(400, format!("the toxic is refused: {why}"));
        let guest =
            terms.proxy(name, proxy.wanted, &proxy.upstream, &[]).map_err(|why| refused(&why))?;
        let others = proxy.toxics.iter().filter(|other| other.name != toxic.name);
        let faults: Vec<_> = [toxic]
            .into_iter()
            .chain(others)
            .filter_map(|toxic| toxic.fault(&guest.name, &terms.bounds))
            .collect();
        if faults.is_empty() {
            return Ok(());
        }
        policy.proxies = vec![guest];
        let together = Scenario::from_json(&json!({ "fault": faults }))
            .map_err(|problem| refused(&problem))?;
        admit_faults(&together, &policy).map_err(|why| refused(&why))
    }

    async fn start(&self, name: &str, mut toxic: Toxic) -> Result<Toxic> {
        let bounds = self.terms()?.bounds;
        toxic.live =
            match self.get(name)?.guest.as_ref().and_then(|guest| toxic.fault(guest, &bounds)) {
                Some(fault) => Some(self.faults.add(&fault).await?),
                None => None,
            };
        Ok(toxic)
    }

    /// One that is refused is dropped, so that none is listed and does nothing.
    pub(super) async fn start_toxics(&mut self, name: &str) -> Result<()> {
        let mut outcome = Ok(());
        for toxic in std::mem::take(&mut self.get_mut(name)?.toxics) {
            match self.start(name, toxic).await {
                Ok(toxic) => self.get_mut(name)?.toxics.push(toxic),
                Err(problem) => outcome = Err(problem),
            }
        }
        outcome
    }

    pub(super) async fn end_toxics(&mut self, name: &str) -> Result<()> {
        for handle in self.get(name)?.toxics.iter().filter_map(|toxic| toxic.live.as_ref()) {
            self.faults.end(handle).await?;
        }
        self.get_mut(name).map(|proxy| proxy.toxics.iter_mut().for_each(|toxic| toxic.live = None))
    }

    /// A run takes only so many faults, so one that never falls quiet has to give way to a new one.
    async fn renew_if_full(&mut self) -> Result<()> {
        let mut live = self
            .by_name
            .values()
            .flat_map(|proxy| &proxy.toxics)
            .filter_map(|toxic| toxic.live.as_ref());
        let Some(run) =
            live.find(|handle| handle.index + 1 >= MAX_FAULTS).map(|handle| handle.run.clone())
        else {
            return Ok(());
        };
        self.faults.cancel(&run).await?;
        for name in Vec::from_iter(self.by_name.keys().cloned()) {
            self.start_toxics(&name).await?;
        }
        Ok(())
    }
}
