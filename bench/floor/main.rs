//! The barest TCP relay that io_uring allows, as the floor under the rows with small messages.
//!
//! It has one multishot receive for each socket, and sends straight from the buffer that the kernel
//! filled. It parses and counts nothing, and ends a connection whose peer does not take a whole send.
//!
//! Usage: `brownout-bench-floor LISTEN ORIGIN`

#![allow(unsafe_code, reason = "this program is nothing but I/O on a ring")]

use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result};
use io_uring::types::{BufRingEntry, Fd};
use io_uring::{IoUring, cqueue, opcode, squeue};
use rustix::io::Errno;
use rustix::net::SendFlags;

const BUFFERS: usize = 256;
/// The extra cache line keeps the buffers' first bytes from sharing one cache set.
const BUFFER_BYTES: usize = 4096 + 64;
const LISTENER: u64 = u64::MAX;
/// Marks the completion of a send. The other bits are the index of a socket.
const SEND: u64 = 1 << 32;

/// The kernel wants the list of buffers to start on a page.
#[repr(C, align(4096))]
struct BufferRing([BufRingEntry; BUFFERS]);

struct Floor {
    ring: IoUring,
    /// A client has an even index, and its connection to the origin has the next one.
    sockets: Vec<Option<TcpStream>>,
    buffer_ring: &'static mut BufferRing,
    buffers: *mut u8,
    tail: u16,
}

fn main() -> Result<()> {
    let [listen, origin] =
        [1, 2].map(|index| std::env::args().nth(index).context("two addresses are needed"));
    let (listener, origin) = (TcpListener::bind(listen?)?, origin?);
    let mut floor = Floor::new()?;
    let watch_listener =
        opcode::PollAdd::new(Fd(listener.as_raw_fd()), 1).build().user_data(LISTENER);
    floor.push(&watch_listener)?;
    let (mut completions, mut used_buffers) = (Vec::new(), Vec::new());
    loop {
        floor.ring.submit_and_wait(1)?;
        // A send that may not wait is over once it has been submitted.
        floor.provide(used_buffers.drain(..));
        completions.extend(floor.ring.completion());
        for completion in completions.drain(..) {
            if completion.user_data() == LISTENER {
                floor.add_pair([listener.accept()?.0, TcpStream::connect(&origin)?])?;
                floor.push(&watch_listener)?;
            } else {
                used_buffers.extend(cqueue::buffer_select(completion.flags()));
                floor.complete(&completion)?;
            }
        }
    }
}

impl Floor {
    fn new() -> Result<Self> {
        let ring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(1024)?;
        // SAFETY: an entry holds only integers, for which zero is valid.
        let buffer_ring = Box::leak(unsafe { Box::<BufferRing>::new_zeroed().assume_init() });
        // SAFETY: the list has `BUFFERS` entries, and is never freed.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(
                buffer_ring.0.as_ptr() as u64,
                BUFFERS as u16,
                0,
                0,
            )
        }?;
        let buffers = vec![0; BUFFERS * BUFFER_BYTES].leak().as_mut_ptr();
        let mut floor = Self { ring, sockets: Vec::new(), buffer_ring, buffers, tail: 0 };
        floor.provide(0..BUFFERS as u16);
        Ok(floor)
    }

    fn add_pair(&mut self, pair: [TcpStream; 2]) -> Result<()> {
        for socket in pair {
            socket.set_nodelay(true)?;
            self.sockets.push(Some(socket));
            self.receive(self.sockets.len() - 1)?;
        }
        Ok(())
    }

    fn complete(&mut self, completion: &cqueue::Entry) -> Result<()> {
        let (index, result) = (completion.user_data() as u32 as usize, completion.result());
        let is_out_of_buffers = result == -Errno::NOBUFS.raw_os_error();
        if completion.user_data() & SEND != 0 || (result <= 0 && !is_out_of_buffers) {
            for socket in
                [index, index ^ 1].map(|index| self.sockets[index].take()).into_iter().flatten()
            {
                let _ = socket.shutdown(Shutdown::Both);
            }
            return Ok(());
        }
        if let (Some(id), Some(peer)) =
            (cqueue::buffer_select(completion.flags()), &self.sockets[index ^ 1])
        {
            // With MSG_WAITALL a short send is a failure, and only failures have a completion.
            let flags = (SendFlags::DONTWAIT | SendFlags::NOSIGNAL).bits()
                | rustix::net::RecvFlags::WAITALL.bits();
            let send = opcode::Send::new(Fd(peer.as_raw_fd()), self.buffer(id), result as u32)
                .flags(flags as i32);
            self.push(
                &send.build().flags(squeue::Flags::SKIP_SUCCESS).user_data(SEND | index as u64),
            )?;
        }
        if cqueue::more(completion.flags()) { Ok(()) } else { self.receive(index) }
    }

    fn receive(&mut self, index: usize) -> Result<()> {
        let Some(socket) = &self.sockets[index] else { return Ok(()) };
        self.push(
            &opcode::RecvMulti::new(Fd(socket.as_raw_fd()), 0).build().user_data(index as u64),
        )
    }

    fn push(&mut self, entry: &squeue::Entry) -> Result<()> {
        // SAFETY: only a send carries a pointer, into a buffer that is never freed.
        Ok(unsafe { self.ring.submission().push(entry) }?)
    }

    fn provide(&mut self, ids: impl Iterator<Item = u16>) {
        for id in ids {
            let address = self.buffer(id) as u64;
            let entry = &mut self.buffer_ring.0[usize::from(self.tail) % BUFFERS];
            entry.set_addr(address);
            entry.set_len(BUFFER_BYTES as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
        }
        // SAFETY: the tail is an aligned `u16` inside the first entry, which only we write.
        let tail = unsafe {
            AtomicU16::from_ptr(BufRingEntry::tail(self.buffer_ring.0.as_mut_ptr()).cast_mut())
        };
        tail.store(self.tail, Ordering::Release);
    }

    fn buffer(&self, id: u16) -> *const u8 {
        self.buffers.wrapping_add(usize::from(id) * BUFFER_BYTES)
    }
}
