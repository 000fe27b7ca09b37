//! The hosts file, which the engine writes anew at each start: the lines that users add, and those for a project's
//! services where the engine has no names for them.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
};

/// Ends the line of a service. Its address is of the moment, so no step keeps it.
const SERVICE_MARK: &str = "\t# a service of this project";
/// Of the lines that are kept. They are part of every step.
const KEPT_BYTES: u64 = 64 * 1024;

fn is_engines(line: &str) -> bool {
    let host = rustix::system::uname();
    let is_usual = |name: &str| name == "localhost" || name.starts_with("ip6-") || host.nodename().to_str() == Ok(name);
    line.starts_with("# Kubernetes-managed")
        || line.ends_with(SERVICE_MARK)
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

pub fn set_added(path: &str, wanted: &str) -> io::Result<()> {
    if added(path) == wanted {
        return Ok(());
    }
    rewrite(path, |_| Ok(lines(path, true)? + wanted))
}

/// Each of `services` is an address and its names.
pub fn set_services(path: &str, services: &[String]) -> io::Result<()> {
    rewrite(path, |text| {
        let others = text.lines().filter(|line| !line.ends_with(SERVICE_MARK)).flat_map(|line| [line, "\n"]);
        Ok(others.chain(services.iter().flat_map(|line| [line, SERVICE_MARK, "\n"])).collect())
    })
}

/// In place, as the file is a mount point. It is never empty, since programs read it at any time.
fn rewrite(path: &str, change: impl FnOnce(&str) -> io::Result<String>) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    file.lock()?;
    let text = change(&String::from_utf8_lossy(&fs::read(path)?))?;
    file.write_all_at(text.as_bytes(), 0)?;
    file.set_len(text.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_of_services_and_of_users_leave_each_other_alone() -> io::Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let path = &file.path().to_string_lossy();
        fs::write(&file, "127.0.0.1 localhost\r\n192.0.2.1 mine")?;
        set_services(path, &["10.0.0.10 shop store".into()])?;
        assert_eq!(added(path), "192.0.2.1 mine\n");
        set_added(path, "192.0.2.2 ours\n")?;
        assert!(fs::read_to_string(&file)?.contains("10.0.0.10 shop store"));
        set_services(path, &["10.0.0.9 shop".into()])?;
        let wanted = format!("127.0.0.1 localhost\n192.0.2.2 ours\n10.0.0.9 shop{SERVICE_MARK}\n");
        assert_eq!(fs::read_to_string(&file)?, wanted);
        Ok(())
    }
}
