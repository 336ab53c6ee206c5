//! The kernel's part of TCP: listeners, receive buffers, FIN and RST.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use brownout_policy::fault::Gate;

use super::executor::split_point;
use crate::io::gated_listener::SharedWatcher;

/// A sender is pushed back once this much is unread.
const RECEIVE_BUFFER_BYTES: usize = 64 << 10;

thread_local! {
    static BACKLOGS: RefCell<BTreeMap<SocketAddr, Backlog>> = RefCell::default();
}

#[derive(Default)]
struct Backlog {
    connections: VecDeque<Endpoint>,
    waker: Option<Waker>,
}

pub struct BoundListener(SocketAddr);

pub struct Listener(SocketAddr);

pub struct AcceptedSocket(pub Endpoint);

/// One end of a connection. Dropping it closes that end.
pub struct Endpoint {
    /// The lock only makes it `Send`, as a real descriptor is.
    ends: Arc<Mutex<[EndState; 2]>>,
    own: usize,
}

#[derive(Default)]
struct EndState {
    received: VecDeque<u8>,
    has_received_fin: bool,
    has_received_reset: bool,
    is_closed: bool,
    resets_on_close: bool,
    /// By [`Interest`]. As with a real poller, any event wakes them.
    wakers: [Option<Waker>; 2],
}

/// Lets one task read an endpoint while another writes it.
#[derive(Clone, Copy)]
pub enum Interest {
    Read,
    Write,
}

pub fn bind(address: SocketAddr, count: usize) -> io::Result<Vec<BoundListener>> {
    Ok((0..count).map(|_| BoundListener(address)).collect())
}

pub fn bind_once(address: SocketAddr) -> io::Result<BoundListener> {
    Ok(BoundListener(address))
}

impl BoundListener {
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.0)
    }
}

impl Listener {
    pub fn new(bound: BoundListener) -> Self {
        Self::on(bound.0)
    }

    pub fn on(address: SocketAddr) -> Self {
        BACKLOGS.with_borrow_mut(|backlogs| backlogs.insert(address, Backlog::default()));
        Self(address)
    }

    pub fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<(AcceptedSocket, SocketAddr)>> {
        BACKLOGS.with_borrow_mut(|backlogs| {
            let backlog = backlogs.entry(self.0).or_default();
            backlog.waker = Some(cx.waker().clone());
            match backlog.connections.pop_front() {
                Some(endpoint) => Poll::Ready(Ok((AcceptedSocket(endpoint), self.0))),
                None => Poll::Pending,
            }
        })
    }
}

/// The simulated network has no SYNs, so its gate is always open.
pub struct GatedListener(Listener);

impl GatedListener {
    pub fn new(bound: BoundListener, _: SharedWatcher) -> Self {
        Self(Listener::new(bound))
    }

    pub fn set_gate(&mut self, _: Gate) -> io::Result<u64> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn misses_clients(&self) -> bool {
        false
    }

    pub fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<(AcceptedSocket, SocketAddr)>> {
        self.0.poll_accept(cx)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = BACKLOGS.try_with(|backlogs| backlogs.borrow_mut().remove(&self.0));
    }
}

impl Endpoint {
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        BACKLOGS.with_borrow_mut(|backlogs| {
            let backlog = backlogs.get_mut(&address).ok_or(rustix::io::Errno::CONNREFUSED)?;
            let ends = Arc::<Mutex<[EndState; 2]>>::default();
            backlog.connections.push_back(Self { ends: ends.clone(), own: 1 });
            backlog.waker.iter().for_each(Waker::wake_by_ref);
            Ok(Self { ends, own: 0 })
        })
    }

    /// At most `limit` bytes, and none at the end. As on Linux, bytes that came before a reset can still be read.
    pub fn try_read(&self, limit: usize) -> Poll<io::Result<Vec<u8>>> {
        self.with_ends(|own, peer| {
            if !own.received.is_empty() {
                let count = split_point(own.received.len().min(limit));
                let bytes = own.received.make_contiguous()[..count].to_vec();
                own.received.drain(..count);
                if own.received.len() + count >= RECEIVE_BUFFER_BYTES {
                    peer.wake();
                }
                Poll::Ready(Ok(bytes))
            } else if own.has_received_fin {
                Poll::Ready(Ok(Vec::new()))
            } else if own.has_received_reset {
                Poll::Ready(Err(ErrorKind::ConnectionReset.into()))
            } else {
                Poll::Pending
            }
        })
    }

    /// A peer that has closed takes the first write, and answers it with a reset.
    pub fn try_write(&self, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.with_ends(|own, peer| {
            if own.has_received_fin && own.has_received_reset || peer.has_received_fin {
                return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
            }
            if own.has_received_reset {
                return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
            }
            if peer.is_closed {
                own.has_received_reset = true;
                own.wake();
                return Poll::Ready(Ok(bytes.len()));
            }
            let room = RECEIVE_BUFFER_BYTES - peer.received.len();
            if room == 0 {
                return Poll::Pending;
            }
            let count = bytes.len().min(room);
            peer.received.extend(&bytes[..count]);
            peer.wake();
            Poll::Ready(Ok(count))
        })
    }

    pub fn wake_on_event(&self, cx: &Context<'_>, interest: Interest) {
        self.with_ends(|own, _| own.wakers[interest as usize] = Some(cx.waker().clone()));
    }

    pub fn shutdown(&self) {
        self.with_ends(|_, peer| {
            if !std::mem::replace(&mut peer.has_received_fin, true) {
                peer.wake();
            }
        });
    }

    pub fn reset_on_close(&self) {
        self.with_ends(|own, _| own.resets_on_close = true);
    }

    pub fn is_reset(&self) -> bool {
        self.with_ends(|own, _| own.has_received_reset)
    }

    pub fn has_hung_up(&self) -> bool {
        self.with_ends(|own, _| own.has_received_fin || own.has_received_reset)
    }

    pub fn has_unread_bytes(&self) -> bool {
        self.with_ends(|own, _| !own.received.is_empty())
    }

    fn with_ends<T>(&self, act: impl FnOnce(&mut EndState, &mut EndState) -> T) -> T {
        let [first, second] = &mut *self.ends.lock().unwrap();
        if self.own == 0 { act(first, second) } else { act(second, first) }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.with_ends(|own, peer| {
            own.is_closed = true;
            // Closing with unread bytes sends a reset too.
            if own.resets_on_close || !own.received.is_empty() {
                peer.has_received_reset = true;
            } else {
                peer.has_received_fin = true;
            }
            peer.wake();
        });
    }
}

impl EndState {
    fn wake(&self) {
        self.wakers.iter().flatten().for_each(Waker::wake_by_ref);
    }
}
