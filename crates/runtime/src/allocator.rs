//! Keeps glibc from holding on to memory that has been freed.

/// Makes the allocator return large blocks to the system as soon as they are freed.
///
/// By default glibc learns to keep blocks of up to 32 MiB, separately for each thread, which no budget could bound.
#[allow(unsafe_code)]
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    {
        const M_MMAP_THRESHOLD: std::ffi::c_int = -3;
        unsafe extern "C" {
            safe fn mallopt(option: std::ffi::c_int, value: std::ffi::c_int) -> std::ffi::c_int;
        }
        mallopt(M_MMAP_THRESHOLD, cfleet_types::MIB as std::ffi::c_int);
    }
}

/// Returns to the system the small blocks that have been freed, which glibc would keep after a burst of work.
#[allow(unsafe_code)]
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            safe fn malloc_trim(padding: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
