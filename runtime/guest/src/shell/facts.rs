//! What a prompt might show, found without starting a process.

use std::{env, ffi::OsStr, fs};

use lifeboat_protocol::{Scope, observation::ShellFacts};

use super::session::Session;
use crate::{context::Context, sandbox::is_executable};

/// There is no session after `exit`.
pub fn gather(session: Option<&Session>, scope: Scope, cx: &Context) -> ShellFacts {
    let user = cx.sandbox.launch(scope, None, None).map(|launch| match launch.env.get(OsStr::new("USER")) {
        Some(name) => name.to_string_lossy().into_owned(),
        None => launch.user.uid.to_string(),
    });
    let path = session.map_or("", |session| &session.path);
    let candidates = ["python", "python3"].map(|name| env::split_paths(path).map(move |folder| folder.join(name)));
    let python = candidates.into_iter().flatten().find(|program| program.is_absolute() && is_executable(program));
    ShellFacts {
        user: user.unwrap_or_default(),
        hostname: fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim_end().into(),
        last_job: session.and_then(|session| session.last_job),
        python: python.map(|program| program.to_string_lossy().into_owned()),
    }
}
