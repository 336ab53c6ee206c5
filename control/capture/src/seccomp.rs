//! The seccomp filter that hands `connect` and `listen` to a supervisor, and the supervisor's end.
//!
//! See seccomp_unotify(2). The filter is no sandbox: it only lets us see and redirect a cooperating
//! program's calls.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

/// The architecture, as `linux/audit.h` numbers it. Calls of a 32-bit program pass unseen.
#[cfg(target_arch = "x86_64")]
const NATIVE_ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const NATIVE_ARCHITECTURE: u32 = 0xC000_00B7;
#[cfg(target_arch = "riscv64")]
const NATIVE_ARCHITECTURE: u32 = 0xC000_00F3;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")))]
const NATIVE_ARCHITECTURE: u32 = 0;

const WITHOUT_CAPTURE: &str =
    "Without capture, put a proxy in front of each dependency: see `brownout init`";

/// The supervisor's end of one filter.
pub(crate) struct NotificationListener(pub OwnedFd);

/// A call that waits for the supervisor.
#[derive(Clone, Copy)]
pub(crate) struct Notification {
    id: u64,
    pub thread: i32,
    pub descriptor: i32,
    pub call: TrappedCall,
}

#[derive(Clone, Copy)]
pub(crate) enum TrappedCall {
    Connect { address_at: u64, address_length: u32 },
    Listen { backlog: i32 },
}

#[derive(Clone, Copy)]
pub(crate) enum Reply {
    /// The kernel makes the call as if there were no filter.
    Continue,
    /// We have made the call, and this is its result.
    Return(Result<(), Errno>),
}

/// Fails with the cause and what to do, if this kernel or container denies what capture needs.
pub fn check_support() -> Result<(), String> {
    if NATIVE_ARCHITECTURE == 0 {
        return Err(format!("capture works on x86-64, arm64 and riscv64. {WITHOUT_CAPTURE}"));
    }
    let borrowed = pidfd_open(getpid(), PidfdFlags::empty())
        .and_then(|own| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()));
    match borrowed {
        Ok(_) => {}
        Err(Errno::NOSYS) => {
            return Err(format!(
                "capture needs pidfd_getfd, which came with Linux 5.6. {WITHOUT_CAPTURE}"
            ));
        }
        Err(error) => {
            return Err(format!(
                "capture needs pidfd_getfd, which is denied here ({error}). Docker denies it by default: \
                 start the container with --cap-add SYS_PTRACE. {WITHOUT_CAPTURE}"
            ));
        }
    }
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        "2" if rustix::process::geteuid().is_root() => Ok(()),
        scope @ ("2" | "3") => Err(format!(
            "kernel.yama.ptrace_scope is {scope}, which keeps a process from reading its children. \
             Capture needs 0 or 1. {WITHOUT_CAPTURE}"
        )),
        _ => Ok(()),
    }
}

/// Traps the calls of this thread and of all that it starts. Returns the supervisor's end.
pub fn install_filter() -> io::Result<OwnedFd> {
    let instruction = |code: u32, if_true: u8, if_false: u8, k: u32| libc::sock_filter {
        code: code as u16,
        jt: if_true,
        jf: if_false,
        k,
    };
    let load = |offset: usize| {
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, offset as u32)
    };
    let if_equal = |value, skip_if_true, skip_if_false| {
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, skip_if_true, skip_if_false, value)
    };
    let give = |action| instruction(libc::BPF_RET | libc::BPF_K, 0, 0, action);
    let mut instructions = [
        load(offset_of!(libc::seccomp_data, arch)),
        if_equal(NATIVE_ARCHITECTURE, 0, 3),
        load(offset_of!(libc::seccomp_data, nr)),
        if_equal(libc::SYS_connect as u32, 2, 0),
        if_equal(libc::SYS_listen as u32, 1, 0),
        give(libc::SECCOMP_RET_ALLOW),
        give(libc::SECCOMP_RET_USER_NOTIF),
    ];
    let program =
        libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
    let install = |flags: libc::c_ulong| {
        // The filter is no sandbox, so the child is not to be slowed by mitigations for one.
        let flags =
            flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: `program` and its instructions outlive the call, which only reads them.
        let listener = unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            )
        };
        if listener < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
    };
    rustix::thread::set_no_new_privs(true)?;
    // Since Linux 5.19, this flag keeps a signal from restarting a call that we are already making.
    let installed = match install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => install(0),
        other => other,
    };
    installed.map_err(|error| io::Error::other(explain_refused_filter(&error)))
}

fn explain_refused_filter(error: &io::Error) -> String {
    let cause = match error.raw_os_error() {
        Some(libc::EBUSY) => {
            "a process can have only one seccomp supervisor, and this one has another, as under WSL2 with \
             mirrored networking or inside another capture. Run Brownout outside it"
                .into()
        }
        _ => format!(
            "this kernel or container refuses a seccomp filter with a listener ({error}). Use Linux 5.6 or \
             later, and a container profile that allows the seccomp call"
        ),
    };
    format!("{cause}. {WITHOUT_CAPTURE}")
}

/// Fills `buffer` from another process's memory.
pub(crate) fn read_memory(thread: i32, address: u64, buffer: &mut [u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: `local` is exactly `buffer`. The kernel checks `remote`, which we never dereference.
    let count =
        unsafe { libc::process_vm_readv(thread, &raw const local, 1, &raw const remote, 1, 0) };
    match usize::try_from(count) {
        Ok(count) if count == buffer.len() => Ok(()),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}

impl NotificationListener {
    /// Call this once the listener is readable. `None` if the calling thread has died meanwhile.
    pub fn receive(&self) -> Option<Notification> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut raw = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request writes one `seccomp_notif`, and `raw` is one that is zeroed as it requires.
        if unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut raw) }
            != 0
        {
            return None;
        }
        let [descriptor, second, third, ..] = raw.data.args;
        let call = if libc::c_long::from(raw.data.nr) == libc::SYS_connect {
            TrappedCall::Connect { address_at: second, address_length: third as u32 }
        } else {
            TrappedCall::Listen { backlog: second as i32 }
        };
        Some(Notification {
            id: raw.id,
            thread: raw.pid.cast_signed(),
            descriptor: descriptor as i32,
            call,
        })
    }

    /// Whether the call still waits, so that what was read under its thread's id belongs to it.
    pub fn is_waiting(&self, notification: &Notification) -> bool {
        let id = notification.id;
        // SAFETY: the request reads one `u64`, which `id` is.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0
        }
    }

    /// This fails only if the thread has died, and then nobody needs the reply.
    pub fn reply(&self, notification: &Notification, reply: Reply) {
        let (error, flags) = match reply {
            Reply::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Return(result) => (result.err().map_or(0, |errno| -errno.raw_os_error()), 0),
        };
        let mut response = libc::seccomp_notif_resp { id: notification.id, val: 0, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`, which `response` is.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response)
        };
    }
}

impl AsFd for NotificationListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
