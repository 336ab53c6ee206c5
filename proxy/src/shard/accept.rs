//! Accepting callers, and giving each connection a task.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::measure::Failure;
use brownout_policy::policy_file::Protocol;

use super::Proxy;
use crate::database::{self, Postgres, Redis};
use crate::io::{self, Accepted, Listener, Socket, now};
use crate::transport::{Transport, blame};
use crate::{http_proxy, tcp};

/// Callers wait in the kernel's backlog meanwhile.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const ACCEPTS_PER_TURN: u64 = 32;

pub(super) async fn accept(proxy: Rc<Proxy>, mut listener: Listener) {
    let _watcher = proxy.watch().await;
    for attempt in 1.. {
        let next = poll_fn(|cx| {
            if proxy.is_listening() {
                listener.poll_accept(cx).map(Some)
            } else {
                Poll::Ready(None)
            }
        });
        let (next, proxy) = (next.await, proxy.newest());
        match next {
            Some(Ok((caller, from))) if proxy.policy().allows(from.ip()) => {
                if let Some(caller) = proxy.shared.door.assign(proxy.shard, caller) {
                    admit(&proxy, caller);
                }
            }
            Some(Ok((stranger, _))) => Socket::from(stranger).reset(),
            Some(Err(error)) => {
                proxy.note_trouble(&format_args!("cannot accept a caller: {error}"));
                io::sleep_until(now() + PAUSE_AFTER_ERROR).await;
            }
            None => return,
        }
        if attempt % ACCEPTS_PER_TURN == 0 {
            io::yield_now().await;
        }
    }
}

/// Serves a caller that the door has assigned to this shard.
pub(super) fn admit(proxy: &Rc<Proxy>, caller: Accepted) {
    let is_over = proxy.shared.door.enter() >= proxy.policy().limits.max_connections;
    let (place, caller) = (Place(proxy.clone()), Socket::from(caller));
    if is_over {
        proxy.note_trouble(&"max_connections is reached, so callers are being reset");
    }
    if let Some(cause) = proxy.interruption().or(is_over.then_some(Failure::Brownout)) {
        proxy.count_refusal(cause);
        return caller.reset();
    }
    // Boxed, so that the task holds it once however it is passed along.
    let caller = Box::new(Transport::plain(caller));
    // A task is as large as the protocol that it serves, so each has a task of its own kind.
    match proxy.policy().protocol {
        Protocol::Tcp => place.start(caller, async |proxy, caller| tcp::serve(proxy, caller).await),
        Protocol::Redis => {
            place.start(caller, async |proxy, caller| database::serve::<Redis>(proxy, caller).await)
        }
        Protocol::Postgres => place
            .start(caller, async |proxy, caller| database::serve::<Postgres>(proxy, caller).await),
        Protocol::Http | Protocol::Http2 | Protocol::Grpc => place.start(caller, http_proxy::serve),
    }
}

/// Says whether the handshake succeeded.
async fn start_tls(proxy: &Proxy, caller: &mut Transport) -> bool {
    let Some(acceptor) = &proxy.shared.acceptor else { return true };
    let patience = proxy.policy().limits.head_timeout;
    match proxy
        .unless_interrupted(io::until(now() + patience, caller.start_tls(acceptor.session())))
        .await
    {
        Ok(Some(Ok(()))) => return true,
        Ok(Some(Err(error))) => {
            blame(&error).inspect(|why| proxy.note_trouble(&format_args!("a caller {why}")));
            tcp::linger(proxy, caller, Duration::from_secs(1)).await;
        }
        Ok(None) | Err(_) => caller.reset_on_close(),
    }
    false
}

/// One of the proxy's `max_connections`.
struct Place(Rc<Proxy>);

impl Place {
    fn start(
        self,
        mut caller: Box<Transport>,
        serve: impl AsyncFnOnce(&Rc<Proxy>, Box<Transport>) + 'static,
    ) {
        io::spawn(async move {
            let (proxy, _watcher) = (self.proxy(), self.proxy().watch().await);
            // PostgreSQL negotiates TLS within its own protocol.
            let starts_with_tls =
                proxy.shared.acceptor.is_some() && proxy.policy().protocol != Protocol::Postgres;
            if !starts_with_tls || Box::pin(start_tls(proxy, &mut caller)).await {
                serve(proxy, caller).await;
            }
        });
    }

    fn proxy(&self) -> &Rc<Proxy> {
        &self.0
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.shared.door.leave(self.0.shard);
        self.0.count_restart_hit();
    }
}
