//! Carries out `refuse` and `connect_delay` at a child's own `connect`.
//!
//! The child's socket is connected to a port of ours that refuses it, or that drops its SYNs. So the
//! kernel gives it the real errors, and its own timeout runs as it would.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use brownout_policy::fault::Gate;
use brownout_proxy::LiveFault;
use brownout_proxy::io::{AcceptedSocket, EARLY_RELEASE, WATCH_INTERVAL, now};
use rustix::event::PollFlags;
use rustix::io::Errno;
use socket2::SockRef;

use crate::gateway::{DIAL_TIMEOUT, in_form, is_ready, loopback_for, refuse};
use crate::held_listener::HeldListener;
use crate::hooks::CaptureState;
use crate::log::ConnectionRecord;
use crate::seccomp::Reply;

/// Each takes a thread or two. Further ones are not held.
const MAX_DELAYED_CONNECTIONS: usize = 512;
/// TCP at most doubles its wait between SYNs. A child that is silent for this much longer has given up.
const SILENCE_MARGIN: Duration = Duration::from_secs(2);

pub(crate) struct FaultedConnect {
    /// Our own descriptor for the child's socket.
    pub socket: OwnedFd,
    pub is_ipv6: bool,
    pub record: ConnectionRecord,
    pub fault: Arc<LiveFault>,
}

impl FaultedConnect {
    /// After an error, `reply` has not been called and the child's socket is untouched.
    pub fn carry_out(
        self,
        state: &Arc<CaptureState>,
        reply: impl FnOnce(Reply) + Send + 'static,
    ) -> io::Result<()> {
        let Self { socket, is_ipv6, record, fault } = self;
        if fault.gate(now()) == Gate::Refusing {
            let result = refuse(socket.as_fd(), is_ipv6, record.destination)?;
            fault.count_connect_hits(1);
            reply(Reply::Return(result));
            return Ok(());
        }
        let mut listener = HeldListener::bind(loopback_for(record.destination))?;
        let address = in_form(listener.address()?, is_ipv6);
        let is_held = state.delayed_connections.load(Ordering::Relaxed) < MAX_DELAYED_CONNECTIONS;
        if is_held {
            listener.hold()?;
        }
        let (state, held_by) = (state.clone(), is_held.then(|| fault.clone()));
        let is_blocking = !SockRef::from(&socket).nonblocking()?;
        let connect = move || {
            let result = rustix::net::connect(&socket, &address);
            // If the child gives up, its socket must close, so ours goes first.
            drop(socket);
            reply(Reply::Return(result));
            result
        };
        if is_blocking {
            thread::Builder::new().name("connect".into()).spawn(connect)?;
        } else if !matches!(connect(), Ok(()) | Err(Errno::INPROGRESS)) {
            // Some programs call `connect` again to learn whether the first call has finished.
            return Ok(());
        }
        fault.count_connect_hits(is_held.into());
        // Without a thread, the listener closes and the child is refused.
        let _ = thread::Builder::new().name("delay".into()).spawn(move || {
            state.delayed_connections.fetch_add(1, Ordering::Relaxed);
            if let Some((client, upstream)) =
                accept_late(listener, held_by.as_deref(), record.destination)
            {
                state.hand_over(record, client, upstream);
            }
            state.delayed_connections.fetch_sub(1, Ordering::Relaxed);
        });
        Ok(())
    }
}

/// The destination is dialled last, so that it sees nothing of a child that has given up.
fn accept_late(
    listener: HeldListener,
    fault: Option<&LiveFault>,
    destination: SocketAddr,
) -> Option<(AcceptedSocket, AcceptedSocket)> {
    let began = Instant::now();
    while matches!(fault.map(|fault| fault.gate(now())), Some(Gate::Delaying(delay)) if began.elapsed() + EARLY_RELEASE < delay)
    {
        thread::sleep(WATCH_INTERVAL);
    }
    let listener = listener.release().ok()?;
    let (client, _) = is_ready(&listener, PollFlags::IN, began.elapsed() + SILENCE_MARGIN)
        .then(|| listener.accept().ok())??;
    let Ok(upstream) = TcpStream::connect_timeout(&destination, DIAL_TIMEOUT) else {
        let _ = SockRef::from(&client).set_linger(Some(Duration::ZERO));
        return None;
    };
    AcceptedSocket::adopt(client).ok().zip(AcceptedSocket::adopt(upstream).ok())
}
