//! The io_uring poller: multishot polls and receives, and small sends in batches.
//!
//! The ring owns all memory that the kernel touches, so dropping a socket or a task is always safe.
//! Each of the [`ProvidedBuffers`] is copied out and given back to the kernel within one call to
//! [`Ring::poll`].

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::types::{BufRingEntry, Fd};
use io_uring::{EnterFlags, IoUring, Probe, cqueue, opcode, squeue};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::SendFlags;
use slab::Slab;

use super::event::{Event, Operation, Token};
use crate::memory::buffer::Buffer;

const SUBMISSION_ENTRIES: u32 = 512;
const COMPLETION_ENTRIES: u32 = 8192;
/// When all are in use a receive ends with `ENOBUFS`, and its bytes wait in the kernel.
const BUFFERS: u16 = 256;
/// The extra cache line keeps the buffers' first bytes from sharing one cache set.
const BUFFER_BYTES: usize = (16 << 10) + 64;
const BUFFER_GROUP: u16 = 0;
/// In a completion's low bits, this value is not an [`Operation`]. It marks a send, whose key is in
/// the other bits, or a cancellation.
const NOT_AN_OPERATION: u64 = 3;

pub(super) struct Ring {
    ring: IoUring,
    /// `None` before Linux 6.0, where sockets are read when a poll says they are ready.
    buffers: Option<ProvidedBuffers>,
    /// A queued operation names its descriptor by number, so closing waits for the submission.
    closing: Vec<OwnedFd>,
    /// Operations that found the submission queue full.
    backlog: Vec<squeue::Entry>,
    /// Each send's bytes, from when it is queued until its completion.
    sending: Slab<(Token, Buffer)>,
}

/// Builds a ring with the best flags that the kernel knows. With `DEFER_TASKRUN`, from Linux 6.1, the
/// kernel receives in batches when we ask for events, and never interrupts the thread.
fn build_ring() -> io::Result<IoUring> {
    let mut plain = IoUring::builder();
    plain.setup_cqsize(COMPLETION_ENTRIES);
    let mut cooperative = plain.clone();
    cooperative.setup_coop_taskrun();
    let mut deferred = cooperative.clone();
    deferred.setup_single_issuer().setup_defer_taskrun();
    deferred
        .build(SUBMISSION_ENTRIES)
        .or_else(|_| cooperative.build(SUBMISSION_ENTRIES))
        .or_else(|_| plain.build(SUBMISSION_ENTRIES))
}

impl Ring {
    pub fn new(multishot_receive: bool) -> io::Result<Self> {
        let ring = build_ring()?;
        // Multishot support cannot be probed. Multishot polls came in the same kernel as resource
        // tags, and receives in the same as `SendZc`.
        if !ring.params().is_feature_resource_tagging() {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "Linux 5.13 or later is needed",
            ));
        }
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        let can_receive = multishot_receive && probe.is_supported(opcode::SendZc::CODE);
        let buffers = if can_receive { ProvidedBuffers::register(&ring).ok() } else { None };
        Ok(Self { ring, buffers, closing: Vec::new(), backlog: Vec::new(), sending: Slab::new() })
    }

    pub fn can_receive(&self) -> bool {
        self.buffers.is_some()
    }

    pub fn start(&mut self, fd: RawFd, token: Token, operation: Operation) {
        let watch =
            |flags: EventFlags| opcode::PollAdd::new(Fd(fd), flags.bits()).multi(true).build();
        let entry = match operation {
            Operation::Receive => opcode::RecvMulti::new(Fd(fd), BUFFER_GROUP).build(),
            Operation::WatchRead => watch(EventFlags::IN | EventFlags::PRI | EventFlags::RDHUP),
            Operation::WatchWrite => watch(EventFlags::OUT),
        };
        self.push(entry.user_data(token.user_data(operation)));
    }

    pub fn cancel(&mut self, token: Token, operation: Operation) {
        let entry = opcode::AsyncCancel::new(token.user_data(operation)).build();
        self.push(entry.user_data(u64::MAX));
    }

    /// Sends what the socket can take without waiting. A socket has one such send at a time.
    pub fn send(&mut self, fd: RawFd, token: Token, bytes: Buffer) {
        let flags = (SendFlags::DONTWAIT | SendFlags::NOSIGNAL).bits() as i32;
        let entry =
            opcode::Send::new(Fd(fd), bytes.as_ptr(), bytes.len() as u32).flags(flags).build();
        let key = self.sending.insert((token, bytes));
        self.push(entry.user_data((key as u64) << 2 | NOT_AN_OPERATION));
    }

    pub fn close(&mut self, fd: OwnedFd) {
        self.closing.push(fd);
    }

    /// Submits what is queued and hands each completion to `deliver`. With `may_sleep`, it waits for
    /// the first.
    pub fn poll(&mut self, may_sleep: bool, mut deliver: impl FnMut(Event<'_>)) {
        let mut may_sleep = may_sleep && self.closing.is_empty() && self.backlog.is_empty();
        loop {
            self.enter(std::mem::take(&mut may_sleep));
            for completion in self.ring.completion() {
                deliver_completion(
                    &completion,
                    self.buffers.as_mut(),
                    &mut self.sending,
                    &mut deliver,
                );
            }
            if let Some(buffers) = &self.buffers {
                buffers.publish();
            }
            if self.backlog.is_empty() && self.ring.submission().is_empty() {
                self.closing.clear();
                return;
            }
            for entry in std::mem::take(&mut self.backlog) {
                self.push(entry);
            }
        }
    }

    fn enter(&mut self, waits: bool) {
        let mut flags = EnterFlags::GETEVENTS;
        // Otherwise the time that an idle proxy sleeps shows as waiting for a disk.
        flags.set(EnterFlags::NO_IOWAIT, self.ring.params().is_feature_no_iowait());
        let queued = self.ring.submission().len() as u32;
        // SAFETY: no argument is a pointer, and `push` vouches for the queued entries. On failure
        // they stay queued, and taking the completions makes room for them.
        let _ =
            unsafe { self.ring.submitter().enter::<()>(queued, waits.into(), flags.bits(), None) };
    }

    fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: only a send carries a pointer, into a heap block that `sending` keeps untouched
        // until the completion. `close` keeps every descriptor open until it is submitted.
        let queued =
            self.backlog.is_empty() && unsafe { self.ring.submission().push(&entry) }.is_ok();
        if !queued {
            self.backlog.push(entry);
        }
    }
}

fn deliver_completion(
    completion: &cqueue::Entry,
    buffers: Option<&mut ProvidedBuffers>,
    sending: &mut Slab<(Token, Buffer)>,
    deliver: &mut impl FnMut(Event<'_>),
) {
    let result = usize::try_from(completion.result())
        .map_err(|_| Errno::from_raw_os_error(-completion.result()));
    let Some((token, operation)) = Token::from_user_data(completion.user_data()) else {
        if let Some((token, bytes)) = sending.try_remove((completion.user_data() >> 2) as usize) {
            deliver(Event::Sent { token, bytes, result });
        }
        return;
    };
    let is_last = !cqueue::more(completion.flags());
    if operation != Operation::Receive {
        let flags = EventFlags::from_bits_truncate(result.unwrap_or(0) as u32);
        deliver(Event::Ready { token, flags });
    } else if let (Some(id), Some(buffers)) = (cqueue::buffer_select(completion.flags()), buffers) {
        buffers.read_and_provide(id, result.unwrap_or(0), |bytes| {
            deliver(Event::Received { token, bytes })
        });
    }
    if is_last {
        deliver(Event::Stopped { token, operation, result });
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // The buffers are leaked unless the kernel has certainly stopped using them.
        if self.buffers.is_some()
            && self.ring.submitter().unregister_buf_ring(BUFFER_GROUP).is_err()
        {
            std::mem::forget(self.buffers.take());
        }
    }
}

/// The buffers that the kernel picks from for multishot receives. One mapping holds a page-aligned
/// ring of their descriptions, and then the buffers. A buffer stays resident once used, because the
/// kernel may write to any of them at any time.
struct ProvidedBuffers {
    base: NonNull<u8>,
    tail: u16,
}

impl ProvidedBuffers {
    const ENTRIES_BYTES: usize = BUFFERS as usize * size_of::<BufRingEntry>();
    const BYTES: usize = Self::ENTRIES_BYTES + BUFFERS as usize * BUFFER_BYTES;

    fn register(ring: &IoUring) -> io::Result<Self> {
        use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
        // SAFETY: with a null address the kernel picks a range that nothing else uses.
        let base = unsafe {
            mmap_anonymous(
                ptr::null_mut(),
                Self::BYTES,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )
        }?;
        let mut buffers = Self { base: NonNull::new(base.cast()).ok_or(Errno::NOMEM)?, tail: 0 };
        // SAFETY: the mapping starts with `BUFFERS` zeroed entries, and `Ring` unregisters it
        // before it is unmapped.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(base as u64, BUFFERS, BUFFER_GROUP, 0)
        }?;
        (0..BUFFERS).for_each(|id| buffers.provide(id));
        buffers.publish();
        Ok(buffers)
    }

    fn read_and_provide(&mut self, id: u16, length: usize, read: impl FnOnce(&[u8])) {
        assert!(
            id < BUFFERS && length <= BUFFER_BYTES,
            "the kernel names only buffers that we provided"
        );
        // SAFETY: the range is inside the mapping, as just checked. The kernel gave this buffer
        // back with the completion, so nothing writes to it until it is provided again below.
        read(unsafe { std::slice::from_raw_parts(self.address_of(id), length) });
        self.provide(id);
    }

    fn provide(&mut self, id: u16) {
        // SAFETY: the index is below `BUFFERS`. No more buffers exist than entries, so the kernel
        // has consumed this one, and it reads it again only after `publish`.
        let entry = unsafe {
            self.base.cast::<BufRingEntry>().add(usize::from(self.tail % BUFFERS)).as_mut()
        };
        entry.set_addr(self.address_of(id) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
    }

    fn publish(&self) {
        // SAFETY: the tail is an aligned `u16` inside the first entry, which only we write.
        let tail = unsafe {
            AtomicU16::from_ptr(BufRingEntry::tail(self.base.cast().as_ptr()).cast_mut())
        };
        tail.store(self.tail, Ordering::Release);
    }

    fn address_of(&self, id: u16) -> *const u8 {
        self.base.as_ptr().wrapping_add(Self::ENTRIES_BYTES + usize::from(id) * BUFFER_BYTES)
    }
}

impl Drop for ProvidedBuffers {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping made in `register`, and no reference into it is left.
        let _ = unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), Self::BYTES) };
    }
}
