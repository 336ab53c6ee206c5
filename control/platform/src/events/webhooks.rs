//! Standard Webhooks: signed, retried, and sent only where the operator allows.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use brownout_model::Timestamp;
use brownout_policy::address::HttpUrl;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, StatusCode};
use sha2::Sha256;
use tokio::task::JoinHandle;

use crate::Platform;
use crate::error::{Result, root_cause};

const TIMEOUT: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The seconds before each further attempt: about three days in all.
const RETRIES: [u64; 9] = [5, 60, 300, 1_800, 7_200, 18_000, 36_000, 86_400, 86_400];
const MAX_UNDER_WAY: usize = 64;

/// A failed attempt.
struct Miss {
    why: String,
    retry_after: Duration,
    is_gone: bool,
}

/// Each endpoint has a task of its own, so a slow one delays no other.
pub(super) async fn deliver(platform: Platform) {
    let mut under_way: HashMap<String, JoinHandle<()>> = HashMap::new();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        under_way.retain(|_, task| !task.is_finished());
        // The chores say what is wrong with the store.
        let due: Vec<String> = values!(
            "SELECT webhook FROM deliveries WHERE next_at <= $1 GROUP BY webhook
        ORDER BY MIN(next_at)",
            platform.now().ms()
        )
        .fetch_all(platform.reader())
        .await
        .unwrap_or_default();
        for webhook in due {
            if under_way.len() < MAX_UNDER_WAY && !under_way.contains_key(&webhook) {
                let (platform, id) = (platform.clone(), webhook.clone());
                under_way.insert(
                    webhook,
                    tokio::spawn(async move { while platform.attempt(&id).await == Ok(true) {} }),
                );
            }
        }
    }
}

impl Platform {
    /// Sends the endpoint's oldest event that is due, and says whether it was taken.
    async fn attempt(&self, webhook: &str) -> Result<bool> {
        let mut tx = self.begin().await?;
        let due: Option<(i64, i64, String, String, String, String)> = rows!(
            "SELECT d.event, d.attempts, e.id, e.body, w.url, w.secret FROM deliveries d
             JOIN webhooks w ON w.id = d.webhook
             JOIN events e ON e.account = d.account AND e.number = d.event WHERE d.webhook = $1
             AND d.next_at <= $2 ORDER BY d.event LIMIT 1",
            webhook,
            tx.now.ms()
        )
        .fetch_optional(tx.db())
        .await?;
        let Some((event, attempts, id, body, url, secret)) = due else { return Ok(false) };
        // No other process takes it meanwhile, and it comes due again if this one dies.
        execute!(
            tx,
            "UPDATE deliveries SET next_at = $3 WHERE webhook = $1 AND event = $2",
            webhook,
            event,
            (tx.now + 2 * TIMEOUT).ms()
        );
        tx.commit().await?;

        let miss = self.post(&url, &secret, &id, body).await.err();
        let mut tx = self.begin().await?;
        let is_gone = miss.as_ref().is_some_and(|miss| miss.is_gone);
        let wait = miss
            .as_ref()
            .zip(RETRIES.get(attempts as usize).filter(|_| !is_gone))
            .map(|(miss, seconds)| miss.retry_after.max(Duration::from_secs(*seconds)));
        match wait {
            Some(wait) => execute!(
                tx,
                "UPDATE deliveries SET attempts = attempts + 1, next_at = $3 WHERE webhook = $1 AND event = $2",
                webhook,
                event,
                (tx.now + wait).ms()
            ),
            None => execute!(
                tx,
                "DELETE FROM deliveries WHERE webhook = $1 AND (event = $2 OR $3)",
                webhook,
                event,
                is_gone
            ),
        };
        execute!(
            tx,
            "UPDATE webhooks SET trouble = $2, is_disabled = $3 WHERE id = $1",
            webhook,
            miss.as_ref().map(|miss| &miss.why),
            is_gone
        );
        tx.commit().await.map(|()| miss.is_none())
    }

    async fn post(
        &self,
        url: &str,
        secret: &str,
        id: &str,
        body: String,
    ) -> std::result::Result<(), Miss> {
        let miss = |why: String| Miss { why, retry_after: Duration::ZERO, is_gone: false };
        let allowed = HttpUrl::parse(url).ok().filter(|url| self.0.settings.allows_webhook(url));
        let url = allowed
            .ok_or_else(|| miss("the operator's webhook_targets do not allow this URL".into()))?;
        let client = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(TIMEOUT);
        let client = if url.is_https { client } else { client.tls_certs_only([]) };
        let now = self.now();
        let sent = async {
            let request = client
                .build()?
                .post(url.to_string())
                .header("content-type", "application/json")
                .header("webhook-id", id);
            let signature = sign(secret, id, now, &body).unwrap_or_default();
            request
                .header("webhook-timestamp", now.ms() / 1_000)
                .header("webhook-signature", signature)
                .body(body)
                .send()
                .await
        };
        let answer = sent.await.map_err(|error| miss(root_cause(&error.without_url())))?;
        let asked = answer
            .headers()
            .get("retry-after")
            .and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        match answer.status() {
            status if status.is_success() => Ok(()),
            status => Err(Miss {
                why: format!("it answered {status}"),
                retry_after: Duration::from_secs(asked.unwrap_or(0).min(86_400)),
                is_gone: status == StatusCode::GONE,
            }),
        }
    }
}

fn sign(secret: &str, id: &str, now: Timestamp, body: &str) -> Option<String> {
    let mut mac = Hmac::<Sha256>::new_from_slice(
        &BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?,
    )
    .ok()?;
    mac.update(format!("{id}.{}.{body}", now.ms() / 1_000).as_bytes());
    Some(format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())))
}
