//! A simulated upstream, which may honour idempotency keys and keeps its own record of the work
//! done.

use std::collections::HashMap;

use fastrand::Rng;

use super::caller::{hex, pick, uuid};

#[derive(Debug)]
pub struct Upstream {
    pub honours_keys: bool,
    pub naming: Naming,
}

/// How a response names what was created.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Naming {
    Uuid,
    Serial,
    Receipt,
    Location,
    /// The number of things created so far, which a replay reports anew.
    Total,
    Nothing,
}

#[derive(Default)]
pub struct WorkLog {
    /// The operation behind each piece of work.
    pub work: Vec<u64>,
    by_key: HashMap<String, String>,
}

pub struct Response {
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

    pub fn respond(
        &self,
        work_log: &mut WorkLog,
        operation: u64,
        key: Option<&String>,
        random: &mut Rng,
    ) -> Response {
        let key = key.filter(|_| self.honours_keys);
        let known = key.and_then(|key| work_log.by_key.get(key)).cloned();
        let did_work = known.is_none();
        let name = known.unwrap_or_else(|| {
            work_log.work.push(operation);
            match self.naming {
                Naming::Uuid => uuid(random),
                Naming::Receipt => format!("rc_{}", hex(random, 24)),
                _ => (5_000 + work_log.work.len()).to_string(),
            }
        });
        work_log.by_key.extend(key.map(|key| (key.clone(), name.clone())));
        let mut response =
            Response { did_work, location: None, fields: vec![("status", "accepted".into())] };
        match self.naming {
            Naming::Uuid | Naming::Serial => response.fields.push(("id", name)),
            Naming::Receipt => response.fields.push(("receipt", name)),
            Naming::Location => response.location = Some(format!("/orders/{name}")),
            Naming::Total => response.fields.push(("stored", work_log.work.len().to_string())),
            Naming::Nothing => {}
        }
        response
    }
}
