//! Pooled pipes, through which `splice(2)` moves bytes between sockets without copying them.
//!
//! We make the system call directly, since io_uring would hand it to kernel worker threads.

use std::cell::RefCell;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

const PIPE_BYTES: usize = 1 << 20;
/// The limit for each thread. When all of them are in use, bytes are copied instead of spliced.
const MAX_PIPES: usize = 32;

thread_local! {
    static POOL: RefCell<PipePool> = const { RefCell::new(PipePool { idle: Vec::new(), borrowed: 0, was_used: false }) };
}

struct PipePool {
    idle: Vec<PipeEnds>,
    borrowed: usize,
    was_used: bool,
}

struct PipeEnds {
    reader: OwnedFd,
    writer: OwnedFd,
}

/// A borrowed pipe. It returns to the pool if it is dropped empty, and is closed otherwise.
pub(super) struct Pipe {
    /// It is `None` only during drop.
    ends: Option<PipeEnds>,
    length: u32,
}

/// Closes the pooled pipes, unless one was borrowed since the last call.
pub(crate) fn close_idle_pipes() {
    POOL.with_borrow_mut(|pool| {
        if !std::mem::take(&mut pool.was_used) {
            pool.idle.clear();
        }
    });
}

impl Pipe {
    pub fn borrow() -> Option<Self> {
        POOL.with_borrow_mut(|pool| {
            let ends = match pool.idle.pop() {
                Some(ends) => ends,
                None if pool.borrowed < MAX_PIPES => PipeEnds::open()?,
                None => return None,
            };
            pool.borrowed += 1;
            pool.was_used = true;
            Some(Self { ends: Some(ends), length: 0 })
        })
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn fill(&mut self, from: impl AsFd, limit: u64) -> Result<usize, Errno> {
        let ends = self.ends.as_ref().ok_or(Errno::BADF)?;
        let limit = limit.min(PIPE_BYTES as u64) as usize;
        let count = splice(from, None, &ends.writer, None, limit, SpliceFlags::NONBLOCK)?;
        self.length += count as u32;
        Ok(count)
    }

    pub fn drain(&mut self, to: impl AsFd) -> Result<(), Errno> {
        let ends = self.ends.as_ref().ok_or(Errno::BADF)?;
        let count =
            splice(&ends.reader, None, to, None, self.length as usize, SpliceFlags::NONBLOCK)?;
        self.length -= count as u32;
        Ok(())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            pool.borrowed -= 1;
            pool.idle.extend(self.ends.take().filter(|_| self.length == 0));
        });
    }
}

impl PipeEnds {
    fn open() -> Option<Self> {
        let (reader, writer) = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).ok()?;
        // Past the user's quota the pipe keeps its default size, which is slower but still works.
        let _ = fcntl_setpipe_size(&writer, PIPE_BYTES);
        Some(Self { reader, writer })
    }
}
