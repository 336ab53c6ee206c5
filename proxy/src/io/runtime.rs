//! Starts a thread's runtime, on io_uring or epoll.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use brownout_policy::policy_file::DriverChoice;
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::epoll::Epoll;
use super::reactor::{self, Poller};
use super::ring::Ring;
use super::{Inbox, Mailbox, executor, mailbox, task, timer, use_short_time_slices};

/// A descriptor table of this size takes half a MiB of the kernel's memory.
const RESERVED_DESCRIPTORS: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    IoUring,
    /// io_uring as it runs before Linux 6.0: polls through the ring, reads directly.
    IoUringPolled,
    Epoll,
}

impl Driver {
    /// The driver to use and, if that is a fallback, why.
    pub fn choose(choice: DriverChoice) -> io::Result<(Self, Option<String>)> {
        if choice == DriverChoice::Epoll {
            return Ok((Self::Epoll, None));
        }
        let error = match Ring::new(true) {
            Ok(ring) if ring.can_receive() => return Ok((Self::IoUring, None)),
            Ok(_) => return Ok((Self::IoUringPolled, None)),
            Err(error) => error,
        };
        let cause = match error.kind() {
            io::ErrorKind::PermissionDenied => {
                "; a seccomp profile or kernel.io_uring_disabled usually causes this"
            }
            io::ErrorKind::OutOfMemory => "; the limit on locked memory may be too low",
            _ => "",
        };
        let why = format!("io_uring is not available: {error}{cause}");
        match choice {
            DriverChoice::IoUring => Err(io::Error::new(error.kind(), why)),
            DriverChoice::Auto | DriverChoice::Epoll => Ok((Self::Epoll, Some(why))),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::IoUring | Self::IoUringPolled => "io_uring",
            Self::Epoll => "epoll",
        }
    }
}

/// Runs `main` on this thread. Tasks that are still running when it returns are dropped.
pub fn block_on<T>(driver: Driver, main: impl Future<Output = T>) -> io::Result<T> {
    reactor::install(match driver {
        Driver::Epoll => Poller::Epoll(Epoll::new()?),
        _ => Poller::Ring(Box::new(Ring::new(driver == Driver::IoUring)?)),
    });
    let output = timer::install().map(|wake_timers| {
        executor::spawn(wake_timers);
        run_until(async {
            let output = main.await;
            task::end_all().await;
            output
        })
    });
    timer::uninstall();
    executor::drop_ready();
    reactor::uninstall();
    output
}

fn run_until<T>(main: impl Future<Output = T>) -> T {
    let main_woken = Arc::new(WakeFlag(AtomicBool::new(true)));
    let (waker, mut main) = (Waker::from(main_woken.clone()), pin!(main));
    loop {
        if main_woken.0.swap(false, Ordering::Relaxed)
            && let Poll::Ready(output) = main.as_mut().poll(&mut Context::from_waker(&waker))
        {
            return output;
        }
        let is_busy = executor::run_ready() || main_woken.0.load(Ordering::Relaxed);
        reactor::with(|reactor| reactor.turn(!is_busy));
    }
}

struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Starts a thread that runs `serve` on a mailbox of its own. Returns once its runtime is up.
pub fn start_thread<T: Send + 'static, F: Future<Output = ()>>(
    name: String,
    driver: Driver,
    core: Option<core_affinity::CoreId>,
    serve: impl FnOnce(Inbox<T>) -> F + Send + 'static,
) -> io::Result<(Mailbox<T>, std::thread::JoinHandle<()>)> {
    let (mailbox, inbox) = mailbox()?;
    let (startup_sender, startup_result) = crossbeam_channel::bounded(1);
    let thread = std::thread::Builder::new().name(name).spawn(move || {
        core.map(core_affinity::set_for_current);
        use_short_time_slices();
        let serve = async {
            let _ = startup_sender.send(Ok(()));
            serve(inbox).await;
        };
        if let Err(error) = block_on(driver, serve) {
            let _ = startup_sender.send(Err(error));
        }
    })?;
    startup_result.recv().map_err(io::Error::other)??;
    Ok((mailbox, thread))
}

/// Raises the soft limit on open descriptors, often 1,024, to the hard limit, and makes room for
/// them.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this is refused, accepting backs off at the old limit.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // In a process with threads, each doubling of the descriptor table blocks the calling thread
    // for about 10 ms. Growing it here pays that once, before any shard serves.
    let highest = maximum.unwrap_or(u64::MAX).min(RESERVED_DESCRIPTORS).saturating_sub(1);
    let _ = fcntl_dupfd_cloexec(io::stderr(), highest as i32);
}
