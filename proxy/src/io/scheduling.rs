//! Keeps threads that share a core from making each other late.

use std::time::Duration;

/// The shortest slice that the kernel allows. Its default is over a millisecond.
const TIME_SLICE: Duration = Duration::from_micros(100);

/// Gives this thread short time slices. It then runs sooner once woken, and gives way sooner, while
/// its share of the core stays the same. Before Linux 6.12 this does nothing.
///
/// A child process would inherit the setting, so the thread must not start any.
pub fn use_short_time_slices() {
    let size = size_of::<libc::sched_attr>();
    // SAFETY: the structure holds only integers, and both calls stay within its `size` bytes.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let is_read = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        if is_read && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = TIME_SLICE.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
