//! A shard's main task: it obeys the control thread, and ends faults whether or not that is alive.

mod accept;
mod door;
mod faults;
mod proxy;

use std::future::poll_fn;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::SuccessCriteria;
use crossbeam_channel::Sender;
pub(crate) use door::Door;
pub(crate) use faults::Faults;
pub(crate) use proxy::{Phase, Proxy, SharedProxy};

use crate::access_log::Page;
use crate::io::{self, Accepted, Inbox, Listener, Timer, now};
use crate::{CaptureSettings, Collection, LiveFault, ProxyId};

const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub(crate) enum Command {
    /// With no listener, it takes over that of the proxy with the same id.
    AddProxy {
        shared: Arc<SharedProxy>,
        listener: Option<TcpListener>,
        done: Sender<()>,
    },
    /// From another shard, which has more callers.
    Adopt {
        door: Arc<Door>,
        caller: Accepted,
    },
    StopListening {
        id: ProxyId,
        done: Sender<()>,
    },
    KeepJournal {
        writer: Option<Sender<Page>>,
        done: Sender<()>,
    },
    RemoveProxies {
        ids: Vec<ProxyId>,
        deadline: Moment,
        done: Sender<()>,
    },
    BeginRun {
        success_criteria: SuccessCriteria,
        seed: u64,
        recognition: Option<Arc<CaptureSettings>>,
        done: Sender<()>,
    },
    SetFaults {
        faults: Arc<[Arc<LiveFault>]>,
        lease: Moment,
        done: Sender<()>,
    },
    Collect {
        last: bool,
        lease: Moment,
        reply: Sender<Collection>,
    },
}

#[derive(Default)]
struct Shard {
    index: usize,
    proxies: Vec<Rc<Proxy>>,
    faults: Rc<Faults>,
    /// For a proxy that is added during a run.
    run: Option<(SuccessCriteria, Option<Arc<CaptureSettings>>)>,
    journal_writer: Option<Sender<Page>>,
}

/// Runs until the mailbox is dropped.
pub(crate) async fn serve(index: usize, inbox: Inbox<Command>) {
    let (mut shard, mut next_command) = (Shard { index, ..Shard::default() }, inbox.listen());
    let (mut timer, mut next_sweep) = (Timer::default(), now() + SWEEP_EVERY);
    poll_fn(|cx| {
        loop {
            let now = now();
            shard.faults.expire(now, &shard.proxies);
            if now >= next_sweep {
                next_sweep = now + SWEEP_EVERY;
                shard.proxies.iter().for_each(|proxy| proxy.upstream.sweep(now));
                io::close_idle_pipes();
                io::return_memory();
            }
            match next_command(cx) {
                Poll::Ready(Some(command)) => shard.obey(command, now),
                Poll::Ready(None) => return Poll::Ready(()),
                Poll::Pending => std::task::ready!(
                    timer.poll_until(cx, next_sweep.min(shard.faults.next_expiry()))
                ),
            }
        }
    })
    .await;
    shard.faults.replace(&[], Moment::ZERO, &shard.proxies);
    close(shard.proxies, Moment::ZERO).await;
}

impl Shard {
    fn versions_of(&self, id: ProxyId) -> impl Iterator<Item = &Rc<Proxy>> {
        self.proxies.iter().filter(move |proxy| proxy.shared.id == id)
    }

    /// A reply that cannot be sent means the control thread gave up waiting, and has reported that.
    fn obey(&mut self, command: Command, now: Moment) {
        match command {
            Command::AddProxy { shared, listener, done } => {
                let proxy = Rc::new(Proxy::new(shared, self.index, self.faults.clone()));
                proxy
                    .meters
                    .borrow_mut()
                    .journal
                    .send_to(self.journal_writer.as_ref(), &proxy.policy().name);
                self.run.iter().for_each(|(success_criteria, recognition)| {
                    proxy.begin_run(success_criteria, recognition.as_ref())
                });
                match listener {
                    Some(listener) => {
                        io::spawn(accept::accept(proxy.clone(), Listener::new(listener)))
                    }
                    None => self
                        .versions_of(proxy.shared.id)
                        .for_each(|earlier| earlier.give_way_to(&proxy)),
                }
                self.proxies.push(proxy);
                self.faults.publish(&self.proxies);
                let _ = done.send(());
            }
            Command::Adopt { door, caller } => {
                match self.proxies.iter().rfind(|proxy| Arc::ptr_eq(&proxy.shared.door, &door)) {
                    Some(proxy) => accept::admit(proxy, caller),
                    // As for a caller in the backlog of a port that has just closed.
                    None => {
                        door.unassign(self.index);
                        io::Socket::from(caller).reset();
                    }
                }
            }
            Command::StopListening { id, done } => {
                self.versions_of(id).for_each(|proxy| proxy.stop_listening());
                let _ = done.send(());
            }
            Command::KeepJournal { writer, done } => {
                self.proxies.iter().for_each(|proxy| {
                    proxy.meters.borrow_mut().journal.send_to(writer.as_ref(), &proxy.policy().name)
                });
                self.journal_writer = writer;
                let _ = done.send(());
            }
            Command::RemoveProxies { ids, deadline, done } => {
                let removed: Vec<_> =
                    self.proxies.extract_if(.., |proxy| ids.contains(&proxy.shared.id)).collect();
                removed.iter().for_each(|proxy| proxy.end_faults());
                io::spawn(async move {
                    close(removed, deadline).await;
                    let _ = done.send(());
                });
            }
            Command::BeginRun { success_criteria, seed, recognition, done } => {
                *self.faults.random.borrow_mut() = fastrand::Rng::with_seed(seed);
                self.proxies
                    .iter()
                    .for_each(|proxy| proxy.begin_run(&success_criteria, recognition.as_ref()));
                self.run = Some((success_criteria, recognition));
                let _ = done.send(());
            }
            Command::SetFaults { faults, lease, done } => {
                self.faults.replace(&faults, lease, &self.proxies);
                let _ = done.send(());
            }
            Command::Collect { last, lease, reply } => {
                let (faults, lease_lapsed) = self.faults.collect(lease);
                let mut collection = Collection { faults, lease_lapsed, ..Collection::default() };
                self.proxies
                    .iter()
                    .for_each(|proxy| collection.add(proxy.shared.id, proxy.collect(now, last)));
                self.proxies.retain(|proxy| !proxy.is_spent());
                self.run.take_if(|_| last);
                let _ = reply.send(collection);
            }
        }
    }
}

/// Drains the proxies until `deadline`, then resets what is left.
async fn close(proxies: Vec<Rc<Proxy>>, deadline: Moment) {
    for (phase, deadline) in [(Phase::Draining, deadline), (Phase::Closed, Moment::NEVER)] {
        // Tasks that were spawned a moment ago have yet to start watching.
        io::yield_now().await;
        proxies.iter().for_each(|proxy| proxy.enter(phase));
        for proxy in &proxies {
            io::until(deadline, poll_fn(|cx| proxy.poll_deserted(cx))).await;
        }
    }
    drop(proxies);
    io::yield_now().await;
}
