//! The clients and the upstream of a protocol that has requests. Each checks the bytes that it gets.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;

use super::formats::{self, Reply};
use super::history::{History, Outcome, Seen};
use super::http2;
use super::plan::{Batch, Plan, Traffic};
use crate::io::simulated::executor::elapsed;
use crate::io::simulated::network::Listener;
use crate::io::{now, sleep_until, spawn};
use crate::simulation::peer::{End, Peer};
use crate::simulation::world::PROXY;

#[derive(Clone)]
struct Actors {
    plan: Rc<Plan>,
    history: Rc<History>,
}

/// What a client knows of its connection.
#[derive(Clone, Copy)]
struct ConnectionInfo {
    first_id: usize,
    opened: Duration,
}

enum Connection {
    InOrder(Peer),
    Http2(SendRequest<Bytes>),
}

pub fn spawn_peers(plan: &Rc<Plan>, history: &Rc<History>, mut listener: Listener) {
    let actors = Actors { plan: plan.clone(), history: history.clone() };
    for client in 0..plan.clients.len() {
        spawn(actors.clone().run_client(client));
    }
    spawn(async move {
        loop {
            let (peer, actors) = (Peer::accept(&mut listener).await, actors.clone());
            if let Traffic::Http { is_upstream_http2: true, .. } = actors.plan.traffic {
                spawn(http2::serve(actors.plan, actors.history, peer));
            } else {
                spawn(async move { _ = actors.serve(peer).await });
            }
        }
    });
}

impl Actors {
    /// Keeps its connection from batch to batch, and opens another after a cut.
    async fn run_client(self, client: usize) {
        let mut open = None;
        for batch in &self.plan.clients[client] {
            // A moment's margin lets the shard see first that its faults have ended.
            sleep_until(now() - elapsed() + batch.not_before + Duration::from_micros(1)).await;
            let sent = elapsed();
            let (connection, info) = match open.take() {
                Some((connection, info)) => (Some(connection), info),
                None => (
                    self.connect().await,
                    ConnectionInfo { first_id: batch.ids.start, opened: sent },
                ),
            };
            let Some(mut connection) = connection else {
                for id in batch.ids.clone() {
                    self.note(id, &Reply::default(), false, info, sent);
                }
                continue;
            };
            let is_usable = match &mut connection {
                Connection::InOrder(peer) => self.send_in_order(peer, batch, info, sent).await,
                Connection::Http2(sender) => self.send_streams(sender, batch, info, sent).await,
            };
            open = is_usable.then_some((connection, info));
        }
    }

    async fn connect(&self) -> Option<Connection> {
        let mut peer = Peer::connect(PROXY);
        if let Traffic::Http { is_client_http2: true, .. } = self.plan.traffic {
            return http2::connect(peer).await.map(Connection::Http2);
        }
        let [greeting, login, welcome] = formats::opening(self.plan.traffic);
        assert_eq!(peer.read_exact(greeting.len()).await.ok()?, greeting);
        peer.write(&login).await.ok()?;
        assert_eq!(peer.read_exact(welcome.len()).await.ok()?, welcome);
        Some(Connection::InOrder(peer))
    }

    /// Returns whether every response was complete.
    async fn send_in_order(
        &self,
        peer: &mut Peer,
        batch: &Batch,
        info: ConnectionInfo,
        sent: Duration,
    ) -> bool {
        let (plan, mut requests) = (self.plan.clone(), Vec::new());
        for id in batch.ids.clone() {
            let is_streamed = plan.exchanges[id].is_streamed;
            requests.extend_from_slice(&formats::encode_request(
                plan.traffic,
                id,
                &plan.request_body(id),
                is_streamed,
            ));
        }
        let (mut writer, (written, all_written)) = (peer.writer(), crossbeam_channel::bounded(1));
        spawn(async move {
            _ = write_with_stall(&plan, &mut writer, &requests).await;
            _ = written.send(());
        });
        let (mut is_open, mut waiting) = (true, BTreeSet::from_iter(batch.ids.clone()));
        while let Some(&oldest) = waiting.first() {
            let mut reply = Reply::default();
            self.plan.maybe_stall().await;
            is_open = is_open
                && formats::read_response(&self.plan, peer, [info.first_id, oldest], &mut reply)
                    .await
                    .is_ok();
            let id = reply.id.unwrap_or(oldest);
            assert!(
                waiting.remove(&id),
                "exchange {id} got a response that it was not waiting for"
            );
            self.note(id, &reply, is_open, info, sent);
        }
        // An injected error can arrive before its request is written to the end.
        while is_open && all_written.try_recv().is_err() {
            sleep_until(now() + Duration::from_millis(5)).await;
        }
        is_open
    }

    /// Returns whether every response was complete.
    async fn send_streams(
        &self,
        sender: &mut SendRequest<Bytes>,
        batch: &Batch,
        info: ConnectionInfo,
        sent: Duration,
    ) -> bool {
        let (finished, results) = crossbeam_channel::unbounded();
        for id in batch.ids.clone() {
            let read_response = http2::request(&self.plan, &mut sender.clone(), id);
            let (actors, finished) = (self.clone(), finished.clone());
            spawn(async move {
                let mut reply = Reply::default();
                actors.plan.maybe_stall().await;
                let is_complete = read_response(&mut reply).await;
                actors.note(id, &reply, is_complete, info, sent);
                _ = finished.send(is_complete);
            });
        }
        while results.len() < batch.ids.len() {
            sleep_until(now() + Duration::from_millis(5)).await;
        }
        results.try_iter().all(|is_complete| is_complete)
    }

    fn note(
        &self,
        id: usize,
        reply: &Reply,
        is_complete: bool,
        info: ConnectionInfo,
        sent: Duration,
    ) {
        let expected = self.plan.response_body(id);
        let is_corrupt = reply.body.starts_with(&[0xff; 11]);
        let seen = match (is_complete, reply.is_error, is_corrupt) {
            (true, true, _) => Seen::InjectedError,
            (true, _, true) => Seen::CorruptBody,
            (true, ..) => {
                assert!(reply.body == expected, "response {id} was changed");
                Seen::Whole
            }
            (false, ..) => {
                let is_right_so_far =
                    reply.is_error || is_corrupt || expected.starts_with(&reply.body);
                assert!(is_right_so_far, "response {id} was changed before it was cut");
                Seen::Cut
            }
        };
        let outcome = Outcome {
            seen,
            connection: info.first_id,
            connected: info.opened,
            sent,
            ended: elapsed(),
        };
        self.history.outcomes.borrow_mut().insert(id, outcome);
    }

    async fn serve(&self, mut peer: Peer) -> Result<(), End> {
        let plan = &self.plan;
        let [greeting, login, welcome] = formats::opening(plan.traffic);
        peer.write(&greeting).await?;
        assert_eq!(peer.read_exact(login.len()).await?, login);
        peer.write(&welcome).await?;
        let mut number = 0;
        loop {
            plan.maybe_stall().await;
            let Some((id, body)) = formats::read_request(plan.traffic, &mut peer).await? else {
                peer.write(&formats::response_to_substitute(plan.traffic)).await?;
                continue;
            };
            assert!(body == plan.request_body(id), "request {id} was changed");
            self.history.count_execution(id);
            number += 1;
            let response = formats::encode_response(
                plan.traffic,
                id,
                number,
                &plan.response_body(id),
                plan.exchanges[id].is_streamed,
            );
            write_with_stall(plan, &mut peer, &response).await?;
        }
    }
}

pub async fn write_with_stall(plan: &Plan, peer: &mut Peer, bytes: &[u8]) -> Result<(), End> {
    let middle = crate::io::simulated::executor::with_random(|random| random.usize(..bytes.len()));
    peer.write(&bytes[..middle]).await?;
    plan.maybe_stall().await;
    peer.write(&bytes[middle..]).await
}
