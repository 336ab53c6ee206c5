//! Giving memory back to the system after a burst.

/// Call it about once a second. mimalloc otherwise returns free pages only while a thread allocates others.
pub(crate) fn return_memory() {
    crate::memory::buffer::halve_pool();
    crate::memory::reserve::wake_waiters();
    // SAFETY: it takes no pointer, and touches only pages that hold nothing.
    unsafe { libmimalloc_sys::mi_collect(false) };
}
