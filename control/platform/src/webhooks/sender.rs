//! The background task that sends events to webhooks, signed and retried as Standard Webhooks specifies.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use brownout_model::Timestamp;
use brownout_policy::address::HttpUrl;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, Response, StatusCode};
use sha2::Sha256;
use tokio::task::JoinHandle;

use super::deliveries::{self, Delivery};
use super::{SECRET_PREFIX, record_last_attempt};
use crate::error::{Result, root_cause};
use crate::settings::Settings;
use crate::store::{Store, Transaction};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The delay after each failed attempt. They add up to about three days.
const RETRY_DELAYS_SECONDS: [u64; 9] = [5, 60, 300, 1_800, 7_200, 18_000, 36_000, 86_400, 86_400];
const MAX_RETRY_AFTER_SECONDS: u64 = 86_400;
const MAX_CONCURRENT_WEBHOOKS: usize = 64;

struct FailedAttempt {
    message: String,
    /// The delay that the endpoint asked for in `Retry-After`.
    retry_after: Duration,
    /// The endpoint responded with 410 Gone, which disables the webhook.
    is_gone: bool,
}

/// Each webhook gets a task of its own, so that a slow endpoint delays no other.
pub(crate) async fn run(store: Store, settings: Arc<Settings>) {
    let mut tasks: HashMap<String, JoinHandle<()>> = HashMap::new();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        tasks.retain(|_, task| !task.is_finished());
        // Maintenance logs what is wrong with the store, so the error is not logged here as well.
        let due = deliveries::webhooks_due(&mut store.reader(), store.now()).await;
        for webhook_id in due.unwrap_or_default() {
            if tasks.len() < MAX_CONCURRENT_WEBHOOKS && !tasks.contains_key(&webhook_id) {
                let task = deliver_all_due(store.clone(), settings.clone(), webhook_id.clone());
                tasks.insert(webhook_id, tokio::spawn(task));
            }
        }
    }
}

async fn deliver_all_due(store: Store, settings: Arc<Settings>, webhook_id: String) {
    while deliver_next(&store, &settings, &webhook_id).await == Ok(true) {}
}

/// Sends the webhook's oldest due event. Returns whether there was one and the endpoint accepted it.
async fn deliver_next(store: &Store, settings: &Settings, webhook_id: &str) -> Result<bool> {
    let mut tx = store.begin().await?;
    let lease_end = tx.now + 2 * REQUEST_TIMEOUT;
    let Some(delivery) = deliveries::claim_next(&mut tx, webhook_id, lease_end).await? else {
        return Ok(false);
    };
    tx.commit().await?;

    let failure = attempt(settings, &delivery, store.now()).await.err();
    let mut tx = store.begin().await?;
    match &failure {
        Some(failure) => record_failure(&mut tx, &delivery, failure).await?,
        None => {
            deliveries::delete(&mut tx, &delivery).await?;
            record_last_attempt(&mut tx, webhook_id, None, false).await?;
        }
    }
    tx.commit().await?;
    Ok(failure.is_none())
}

async fn record_failure(
    tx: &mut Transaction,
    delivery: &Delivery,
    failure: &FailedAttempt,
) -> Result<()> {
    if failure.is_gone {
        deliveries::delete_all_for_webhook(tx, &delivery.webhook_id).await?;
    } else if let Some(seconds) = RETRY_DELAYS_SECONDS.get(delivery.failed_attempts as usize) {
        let retry_at = tx.now + failure.retry_after.max(Duration::from_secs(*seconds));
        deliveries::schedule_retry(tx, delivery, retry_at).await?;
    } else {
        deliveries::delete(tx, delivery).await?;
    }
    record_last_attempt(tx, &delivery.webhook_id, Some(&failure.message), failure.is_gone).await
}

async fn attempt(
    settings: &Settings,
    delivery: &Delivery,
    now: Timestamp,
) -> std::result::Result<(), FailedAttempt> {
    let failure = |message| FailedAttempt { message, retry_after: Duration::ZERO, is_gone: false };
    // The settings may have changed since the webhook was added.
    let url = match HttpUrl::parse(&delivery.url) {
        Ok(url) if settings.allows_webhook(&url) => url,
        _ => return Err(failure("the operator's webhook_targets do not allow this URL".into())),
    };
    let response = post(&url, delivery, now).await;
    let response = response.map_err(|error| failure(root_cause(&error.without_url())))?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    Err(FailedAttempt {
        message: format!("it answered {status}"),
        retry_after: retry_after(&response).unwrap_or_default(),
        is_gone: status == StatusCode::GONE,
    })
}

async fn post(url: &HttpUrl, delivery: &Delivery, now: Timestamp) -> reqwest::Result<Response> {
    let mut client = Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(REQUEST_TIMEOUT);
    if !url.is_https {
        // Plain HTTP must work on a machine that has no root certificates.
        client = client.tls_certs_only([]);
    }
    let unix_seconds = now.ms() / 1_000;
    client
        .build()?
        .post(url.to_string())
        .header("content-type", "application/json")
        .header("webhook-id", &delivery.event_id)
        .header("webhook-timestamp", unix_seconds)
        .header("webhook-signature", signature(delivery, unix_seconds).unwrap_or_default())
        .body(delivery.body.clone())
        .send()
        .await
}

fn retry_after(response: &Response) -> Option<Duration> {
    let seconds: u64 = response.headers().get("retry-after")?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.min(MAX_RETRY_AFTER_SECONDS)))
}

fn signature(delivery: &Delivery, unix_seconds: i64) -> Option<String> {
    let key = BASE64_STANDARD.decode(delivery.secret.strip_prefix(SECRET_PREFIX)?).ok()?;
    let mut mac = Hmac::<Sha256>::new_from_slice(&key).ok()?;
    mac.update(format!("{}.{unix_seconds}.{}", delivery.event_id, delivery.body).as_bytes());
    Some(format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())))
}
