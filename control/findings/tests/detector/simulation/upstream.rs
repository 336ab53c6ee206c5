//! An upstream that may honour keys, and that keeps its own record of the work done.

use std::collections::HashMap;

use fastrand::Rng;

use super::caller::{hex, pick, uuid};

#[derive(Debug)]
pub struct Upstream {
    pub honours_keys: bool,
    pub naming: Naming,
}

/// How an answer names what was made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Naming {
    Uuid,
    Serial,
    Receipt,
    Location,
    /// The number made so far, which a replay gives afresh.
    Total,
    Nothing,
}

#[derive(Default)]
pub struct Ledger {
    /// The operation behind each piece of work.
    pub work: Vec<u64>,
    by_key: HashMap<String, String>,
}

pub struct Answer {
    pub did_work: bool,
    pub location: Option<String>,
    pub fields: Vec<(&'static str, String)>,
}

impl Upstream {
    pub fn draw(random: &mut Rng) -> Self {
        use Naming::*;
        Self {
            honours_keys: random.f64() < 0.7,
            naming: pick(random, &[Uuid, Uuid, Serial, Serial, Receipt, Location, Total, Nothing]),
        }
    }

    pub fn answer(
        &self,
        ledger: &mut Ledger,
        operation: u64,
        key: Option<&String>,
        random: &mut Rng,
    ) -> Answer {
        let key = key.filter(|_| self.honours_keys);
        let known = key.and_then(|key| ledger.by_key.get(key)).cloned();
        let did_work = known.is_none();
        let name = known.unwrap_or_else(|| {
            ledger.work.push(operation);
            match self.naming {
                Naming::Uuid => uuid(random),
                Naming::Receipt => format!("rc_{}", hex(random, 24)),
                _ => (5_000 + ledger.work.len()).to_string(),
            }
        });
        ledger.by_key.extend(key.map(|key| (key.clone(), name.clone())));
        let mut answer =
            Answer { did_work, location: None, fields: vec![("status", "accepted".into())] };
        match self.naming {
            Naming::Uuid | Naming::Serial => answer.fields.push(("id", name)),
            Naming::Receipt => answer.fields.push(("receipt", name)),
            Naming::Location => answer.location = Some(format!("/orders/{name}")),
            Naming::Total => answer.fields.push(("stored", ledger.work.len().to_string())),
            Naming::Nothing => {}
        }
        answer
    }
}
