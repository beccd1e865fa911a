//! Chooses and tunes the memory allocator.

/// Steps allocate and free large buffers on different threads, which the system allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Shortens the time for which mimalloc keeps freed memory. In the default second, a busy job frees another half of its
/// budget. With an even shorter delay, steps would keep asking the system for the same pages.
#[expect(unsafe_code, reason = "the option has no safe setter")]
pub fn return_memory_promptly() {
    /// `mi_option_purge_delay`, which the bindings do not name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    const MILLIS: std::ffi::c_long = 200;
    // SAFETY: the call only stores a number, and no other thread has started.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, MILLIS) }
}

/// Disables transparent huge pages. In a virtual machine, first touching one can stall a step for milliseconds, and
/// each thread keeps some that it hardly uses. The benchmark shows no gain from them.
pub fn use_small_pages() {
    // If the kernel refuses, the only cost is memory and latency.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_thp_disable(true);
}
