//! The lines that users add to the hosts file, which the engine writes anew at each start.

use std::{fs, io, io::Read};

/// Of the lines that are kept. They are part of every step.
const KEPT_BYTES: u64 = 64 * 1024;

fn is_engines(line: &str) -> bool {
    let host = rustix::system::uname();
    let is_usual = |name: &str| name == "localhost" || name.starts_with("ip6-") || host.nodename().to_str() == Ok(name);
    line.starts_with("# Kubernetes-managed")
        || (!line.starts_with('#') && line.split_whitespace().skip(1).all(is_usual))
}

fn lines(path: &str, of_engine: bool) -> io::Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(KEPT_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.lines().filter(|line| is_engines(line) == of_engine).flat_map(|line| [line, "\n"]).collect())
}

pub fn added(path: &str) -> String {
    lines(path, false).unwrap_or_default()
}

/// In place, as the file is a mount point.
pub fn set_added(path: &str, wanted: &str) -> io::Result<()> {
    if added(path) == wanted { Ok(()) } else { fs::write(path, lines(path, true)? + wanted) }
}
