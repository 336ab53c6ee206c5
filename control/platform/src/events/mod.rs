//! The outbox. An event is written with what caused it, and delivered afterwards, at least once.

mod mqtt;
mod webhooks;

use brownout_model::{Finding, Run};
use serde_json::{Value, json};

use crate::error::Result;
use crate::feed::{Told, Topic};
use crate::store::Tx;
use crate::{Platform, secret};

pub(crate) struct Happening {
    kind: &'static str,
    data: Value,
}

impl Happening {
    pub fn run_finished(run: &Run) -> Self {
        Self {
            kind: "reliability.run.finished",
            data: json!({ "run_id": run.id, "kind": run.kind, "status": run.status, "environment": run.environment }),
        }
    }

    pub fn finding_created(finding: &Finding, run: &str) -> Self {
        Self {
            kind: "reliability.finding.created",
            data: json!({ "finding_id": finding.id, "run_id": run, "signature": finding.signature }),
        }
    }
}

impl Tx<'_> {
    pub async fn announce(
        &mut self,
        account: &str,
        Happening { kind, data }: Happening,
    ) -> Result<()> {
        let number: i64 = values!(
            "UPDATE accounts SET last_event = last_event + 1 WHERE name = $1 RETURNING last_event",
            account
        )
        .fetch_one(self.db())
        .await?;
        let id = secret::id("evt")?;
        let body =
            json!({ "id": id, "type": kind, "timestamp": self.now, "data": data }).to_string();
        execute!(
            self,
            "INSERT INTO events (account, number, id, at, type, body) VALUES ($1, $2, $3, $4, $5, $6)",
            account,
            number,
            &id,
            self.now.ms(),
            kind,
            &body
        );
        execute!(
            self,
            "INSERT INTO deliveries (webhook, account, event, next_at) SELECT id, account, $2, $3
             FROM webhooks WHERE account = $1 AND NOT is_disabled",
            account,
            number,
            self.now.ms()
        );
        self.tell(
            Topic::Events(account.into()),
            Told { id: number, event: kind.into(), data: body },
        );
        Ok(())
    }
}

impl Platform {
    pub(crate) fn start_deliveries(&self) {
        tokio::spawn(webhooks::deliver(self.clone()));
        if let Some(settings) = self.0.settings.mqtt.clone() {
            tokio::spawn(mqtt::publish(self.clone(), settings));
        }
    }
}
