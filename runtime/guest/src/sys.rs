//! The system calls that have no safe wrapper. All of them rely on the guest having one thread.
#![allow(unsafe_code)]

use std::{
    fs,
    io::{self, Read},
    mem::{MaybeUninit, offset_of},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd},
        unix::process::CommandExt,
    },
    panic::{AssertUnwindSafe, catch_unwind},
    process::Command,
    ptr,
};

use rustix::process::{DumpableBehavior, Pid, set_dumpable_behavior};

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn block_only(signals: &[libc::c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set, which outlives each call.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut());
        set.assume_init()
    }
}

/// The end of a child, and requests to stop, as a descriptor.
pub struct Signals(fs::File);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let set = block_only(&[libc::SIGCHLD, libc::SIGTERM, libc::SIGINT]);
        // SAFETY: the set is initialised, and nothing else owns the new descriptor. An ignored SIGCHLD, which can be
        // inherited, would discard children's statuses.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            let fd = check(libc::signalfd(-1, &set, libc::SFD_NONBLOCK | libc::SFD_CLOEXEC))?;
            Ok(Self(fs::File::from_raw_fd(fd)))
        }
    }

    /// Consumes the pending signals. PID 1 obeys only those from outside its container, whose sender reads as 0.
    pub fn stop_requested(&mut self) -> bool {
        use libc::signalfd_siginfo as Info;
        let mut buffer = [0; 3 * size_of::<Info>()];
        let length = self.0.read(&mut buffer).unwrap_or(0);
        buffer[..length].chunks_exact(size_of::<Info>()).any(|info| {
            let is = |offset: usize, value: i32| info[offset..].starts_with(&value.to_ne_bytes());
            !is(offset_of!(Info, ssi_signo), libc::SIGCHLD)
                && (std::process::id() != 1 || is(offset_of!(Info, ssi_pid), 0))
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// In a new child: undoes what the guest, or whoever started it, did to signals.
pub fn reset_signals() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    block_only(&[]);
}

pub fn signal_by_number(pid: Pid, signal: i32) {
    // SAFETY: no memory is involved.
    unsafe { libc::kill(pid.as_raw_pid(), signal) };
}

/// Runs `prepare` in the child, between `fork` and `exec`.
pub fn before_exec(command: &mut Command, prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static) {
    // SAFETY: with one thread, no lock is held at the fork, so the child may do anything.
    unsafe { command.pre_exec(prepare) };
}

/// In a child about to `exec`: lets the program inherit `source` as `target`.
pub fn inherit_as(source: RawFd, target: RawFd) -> io::Result<()> {
    // SAFETY: no owner of `target` is used or dropped before the `exec`.
    check(unsafe { libc::dup2(source, target) }).map(drop)
}

/// Runs `work` in a copy of this process that has only the standard descriptors and those in `keep`.
pub fn fork(keep: &[RawFd], work: impl FnOnce() -> io::Result<()>) -> io::Result<Pid> {
    // SAFETY: with one thread, no lock is held at the fork, so the child may do anything.
    if let Some(child) = Pid::from_raw(check(unsafe { libc::fork() })?) {
        return Ok(child);
    }
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > 2 && !keep.contains(fd)) {
        // SAFETY: its owner is further up a stack that the child never returns to.
        unsafe { libc::close(fd) };
    }
    let succeeded = matches!(catch_unwind(AssertUnwindSafe(work)), Ok(Ok(())));
    // SAFETY: ends the process without running the parent's destructors.
    unsafe { libc::_exit(i32::from(!succeeded)) }
}

/// Runs `work` with another user's rights over files. In /proc, root without CAP_SYS_PTRACE has fewer than the owner.
pub fn with_file_rights<T>(uid: u32, gid: u32, work: impl FnOnce() -> T) -> T {
    // SAFETY: no memory is involved. Each call returns the previous id, whether or not it was allowed.
    let switch = |uid, gid| unsafe { (libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32) };
    let own = switch(uid, gid);
    let result = work();
    switch(own.0, own.1);
    // The switch hid /proc/1/fd, where programs expect to be able to log.
    _ = set_dumpable_behavior(DumpableBehavior::Dumpable);
    result
}

/// Gives back what a large output left in the allocator's hands.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub fn random_id() -> String {
    // The standard library seeds each of its hashers from the kernel.
    let random = || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
    format!("{:016x}{:016x}", random(), random())
}

pub fn raw(fd: impl AsFd) -> RawFd {
    fd.as_fd().as_raw_fd()
}
