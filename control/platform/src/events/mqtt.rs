//! Publishing every account's events to the operator's broker, in order, at QoS 1.

use std::error::Error;
use std::time::Duration;

use crate::settings::Mqtt;
use rumqttc::{AsyncClient, Event, MqttOptions, Outgoing, Packet, QoS, Transport};
use tokio::time::{sleep, timeout};

use crate::feed::Topic;
use crate::{Platform, secret};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const BATCH: i64 = 50;
const BATCH_PATIENCE: Duration = Duration::from_secs(30);

type Failure = Box<dyn Error + Send + Sync>;

pub(super) async fn publish(platform: Platform, settings: Mqtt) {
    let mut pause = LOOK_EVERY;
    loop {
        sleep(pause).await;
        if !platform.footing().leads {
            continue;
        }
        match catch_up(&platform, &settings).await {
            Ok(()) => pause = LOOK_EVERY,
            Err(error) => {
                if pause == LOOK_EVERY {
                    platform.log(format!(
                        "warning: events wait for the MQTT broker at {}: {error}",
                        settings.broker
                    ));
                }
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }
}

async fn catch_up(platform: &Platform, settings: &Mqtt) -> Result<(), Failure> {
    let behind: Vec<(String, i64, i64)> = rows!(
        "SELECT name, published_event, last_event FROM accounts WHERE published_event < last_event"
    )
    .fetch_all(platform.reader())
    .await?;
    for (account, after, last) in behind {
        let events = platform.history(&Topic::Events(account.clone()), after, BATCH).await?;
        let published = events.last().map_or(last, |event| event.id);
        let messages = events.into_iter().map(|event| {
            (format!("{}/{account}/{}", settings.topic_prefix, event.event), event.data)
        });
        timeout(BATCH_PATIENCE, send(settings, messages.collect())).await??;
        let mut tx = platform.begin().await?;
        execute!(
            tx,
            "UPDATE accounts SET published_event = $2 WHERE name = $1 AND published_event < $2",
            &account,
            published
        );
        tx.commit().await?;
    }
    Ok(())
}

/// Events are few, so each batch has a connection of its own, and none is kept alive in between.
async fn send(settings: &Mqtt, messages: Vec<(String, String)>) -> Result<(), Failure> {
    let unreadable =
        |path: &std::path::Path, error| format!("cannot read {}: {error}", path.display());
    let mut options =
        MqttOptions::new(secret::id("bo")?, &settings.broker.host, settings.broker.port);
    if let Some((user, file)) = &settings.login {
        options.set_credentials(
            user,
            std::fs::read_to_string(file)
                .map_err(|error| unreadable(file, error))?
                .trim_start_matches('\u{feff}')
                .trim(),
        );
    }
    if let Some(ca) = &settings.ca {
        options.set_transport(Transport::tls(
            std::fs::read(ca).map_err(|error| unreadable(ca, error))?,
            None,
            None,
        ));
    }
    let mut unacknowledged = messages.len();
    let (client, mut connection) = AsyncClient::new(options, unacknowledged + 1);
    for (topic, payload) in messages {
        client.try_publish(topic, QoS::AtLeastOnce, false, payload)?;
    }
    while unacknowledged > 0 {
        unacknowledged -=
            usize::from(matches!(connection.poll().await?, Event::Incoming(Packet::PubAck(_))));
    }
    client.try_disconnect()?;
    while connection.poll().await.is_ok_and(|event| event != Event::Outgoing(Outgoing::Disconnect))
    {
    }
    Ok(())
}
