//! The memory allocator.

/// Steps allocate and free large buffers on different threads, which the system's does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By default freed memory is kept for a second, in which a busy job frees half its budget again.
/// Any sooner than this, and steps would keep asking the system for the same pages.
#[expect(unsafe_code, reason = "the option has no safe setter")]
pub fn return_memory_promptly() {
    /// `mi_option_purge_delay`, which the bindings do not name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    const MILLIS: std::ffi::c_long = 200;
    // SAFETY: it only stores a number, and no other thread has started.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, MILLIS) }
}

/// The first touch of a huge page can hold a step for milliseconds in a virtual machine, and each thread keeps some
/// that it hardly uses. They bring no speed that shows in the benchmark.
pub fn use_small_pages() {
    // Where that is refused, it only costs memory and latency.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_thp_disable(true);
}
