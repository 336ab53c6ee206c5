//! Returns memory to the system after a burst of traffic.

/// Call this about once a second. Otherwise mimalloc returns free pages only while a thread is
/// allocating.
pub(crate) fn return_memory() {
    crate::memory::buffer::halve_pool();
    crate::memory::future_pool::halve_pool();
    crate::memory::reserve::wake_waiters();
    // SAFETY: it takes no pointer, and touches only pages that hold nothing.
    unsafe { libmimalloc_sys::mi_collect(false) };
}
