//! Has glibc give large blocks back to the system as soon as they are freed.
//!
//! Left to itself, it keeps freed blocks of up to 32 MiB, apart for each thread, and a server that works on one large
//! request at a time soon holds a dozen. It reads these settings only as a program starts.

use std::{env, os::unix::process::CommandExt, process::Command};

const MMAP_THRESHOLD: &str = "MALLOC_MMAP_THRESHOLD_";
const TRIM_THRESHOLD: &str = "MALLOC_TRIM_THRESHOLD_";
/// Above the buffers of streams, which are reused all the time.
const LARGE_BLOCK_BYTES: usize = 1 << 20;

/// Starts this program again in the same process, unless the settings are there. It must come before anything else.
pub fn restart_with_settings() {
    if !cfg!(target_env = "gnu") || env::var_os(MMAP_THRESHOLD).is_some() {
        return;
    }
    let mut arguments = env::args_os();
    let (Ok(program), Some(name)) = (env::current_exe(), arguments.next()) else { return };
    let mut command = Command::new(program);
    command.arg0(name).args(arguments);
    command.env(MMAP_THRESHOLD, LARGE_BLOCK_BYTES.to_string()).env(TRIM_THRESHOLD, (2 * LARGE_BLOCK_BYTES).to_string());
    // It returns only if it fails, and the server then merely takes more memory.
    let _ = command.exec();
}
