//! The `.env` of the folder in which the server starts.
//!
//! It may be any project's. So nothing of it enters the process's environment, only settings that tune the server are
//! taken, and no line of it is an error: one that cannot be used is passed over, and the start says why.

use std::{collections::BTreeMap, path::Path, sync::LazyLock};

use regex::{Captures, Regex};
use secrecy::{ExposeSecret, SecretString};

const FILE: &str = ".env";
const FILE_BYTES: u64 = 1 << 20;

/// The keys, and the whole tables, that `.env` may set. The others say where the server listens, stores or sends
/// anything, who may call it, or what it deletes, types or runs again. A new setting is among those until it is listed.
const TUNING: &[&str] = &[
    "drain_seconds",
    "image",
    "openhands.cpus",
    "openhands.memory_mb",
    "openhands.no_change_timeout_seconds",
    "pool",
    "provider_recovery.enabled",
    "provider_recovery.max_attempts_per_run",
    "provider_recovery.profile",
    "provider_recovery.quiet_windows",
    "provider_recovery.rate_limit_fallback_delay_seconds",
    "provider_recovery.reset_grace_seconds",
    "provider_recovery.reset_timezone",
    "provider_recovery.transient_delay_seconds",
    "recovery.engine_wait_seconds",
    "recovery.max_attempts",
    "recovery.max_wait_seconds",
    "runtimes.idle_seconds",
    "runtimes.max",
    "runtimes.max_checkpoints",
    "runtimes.sweep_seconds",
    "store.wait_seconds",
    "timeouts",
];

pub(super) fn may_set(key: &str) -> bool {
    TUNING.contains(&key) || key.split_once('.').is_some_and(|(table, _)| TUNING.contains(&table))
}

/// A variable that is no setting's, and that the server or one of its libraries heeds in the real environment.
pub(super) fn is_heeded_in_environment(name: &str) -> bool {
    const NAMES: [&str; 9] = [
        "ALL_PROXY",
        "DOCKER_CONFIG",
        "DOCKER_CONTEXT",
        "DOCKER_HOST",
        "HTTPS_PROXY",
        "HTTP_PROXY",
        "KUBECONFIG",
        "LIFEBOAT_CONFIG",
        "NO_PROXY",
    ];
    NAMES.contains(&name) || name.starts_with("OTEL_")
}

/// By name, in upper case. An error says why the line has no value.
pub(super) type Lines = BTreeMap<String, Result<String, &'static str>>;

/// What became of the lines that concern the server.
#[derive(Debug, Clone, Default)]
pub struct DotEnv {
    pub(super) taken: BTreeMap<String, SecretString>,
    /// With the reason, which holds no part of the value.
    pub(super) passed_over: BTreeMap<String, String>,
    /// The same, for lines that are wrong in themselves.
    pub(super) faults: BTreeMap<String, String>,
    /// A secret key that was passed over. It may have sealed something at an earlier start.
    pub former_secret_key: Option<SecretString>,
}

impl DotEnv {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.taken.get(name).map(ExposeSecret::expose_secret)
    }

    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    /// A sentence for the names that were taken, and one for each that was not.
    pub fn report(&self) -> Vec<String> {
        let names: Vec<_> = self.taken.keys().map(String::as_str).collect();
        let taken = (!names.is_empty()).then(|| format!("Taken from {FILE}: {}.", names.join(", ")));
        taken.into_iter().chain(self.warnings()).collect()
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let not_taken = self.faults.iter().chain(&self.passed_over);
        not_taken.map(|(name, reason)| format!("Not taken from {FILE}: {name} ({reason})."))
    }
}

/// A folder of that name is a Python environment, and reading a pipe could wait for ever.
pub(super) fn read() -> Result<Lines, String> {
    let path = Path::new(FILE);
    let Some(metadata) = path.metadata().ok().filter(|metadata| !metadata.is_dir()) else { return Ok(Lines::new()) };
    if !metadata.is_file() || metadata.len() > FILE_BYTES {
        return Err(format!("it is not an ordinary file of at most {FILE_BYTES} bytes"));
    }
    std::fs::read(path).map(|bytes| parse(&bytes)).map_err(|error| error.to_string())
}

/// The last line for a name counts, as in a shell. The dotenvy crate takes the first, and cuts a value at a `$`.
fn parse(bytes: &[u8]) -> Lines {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?mx)
            ^[\ \t]* (?:export[\ \t]+)? (?<name>[A-Za-z0-9_.-]+)
            (?: [\ \t]*=
                (?: [\ \t]* '(?<single>[^']*)' [\ \t]* (?:\#.*)?
                  | [\ \t]* "(?<double>(?:[^"\\]|\\(?s:.))*)" [\ \t]* (?:\#.*)?
                  | (?<bare>.*?) (?:[\ \t]\#.*)? )
              | .* )$"#;
        Regex::new(pattern).expect("it is a valid pattern")
    });
    // A byte order mark is dropped, and names the encoding: Windows PowerShell writes UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    LINE.captures_iter(&text).map(|line| (line["name"].to_ascii_uppercase(), value_of(&line))).collect()
}

fn value_of(line: &Captures) -> Result<String, &'static str> {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$[{(]|^\$[A-Z_][A-Z0-9_]*$").expect("it is a valid pattern"));
    let part = |name| line.name(name).map(|found| found.as_str().trim());
    let value = match (part("single"), part("double"), part("bare")) {
        (Some(single), ..) => return Ok(single.to_owned()),
        (_, Some(double), _) => double.replace("\\\"", "\"").replace(r"\$", "$").replace(r"\\", r"\"),
        (.., Some(bare)) if bare.starts_with(['"', '\'']) => return Err("its quotes do not enclose the whole value"),
        (.., Some(bare)) => bare.to_owned(),
        _ => return Err("the line is not NAME=value"),
    };
    // Taken as it stands, `${KEY}` would be a key that anybody can guess.
    if REFERENCE.is_match(&value) {
        return Err("it refers to another variable; write the value itself, in single quotes");
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::shape::Shape;

    #[test]
    fn a_value_is_read_whole_however_the_file_was_saved() {
        let utf16: Vec<u8> = "\u{feff}KEY=k7$Q#z\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [
            &b"KEY=k7$Q#z"[..],
            b"\xef\xbb\xbfKEY=k7$Q#z\r\n\r\n",
            b"KEY=first\n  export key = \"k7\\$Q#z\" # why",
            b"NAME=caf\xe9 au lait\nnot a setting\nOPEN=\"never closed\nKEY='k7$Q#z'",
            b"KEY=k7$Q#z # why\nPEM=\"one\nKEY=inside\n\"\n# KEY=old",
            &utf16,
        ] {
            assert_eq!(parse(file)["KEY"].as_deref(), Ok("k7$Q#z"), "{}", file.escape_ascii());
        }
    }

    #[test]
    fn a_line_that_could_be_misread_has_no_value() {
        for line in ["KEY two words", "KEY: value", "KEY=\"open", "KEY='a'b", "KEY=${OTHER}", "KEY=\"$OTHER\""] {
            assert!(parse(line.as_bytes())["KEY"].is_err(), "{line}");
        }
    }

    #[test]
    fn every_key_that_it_may_set_exists() {
        assert_eq!(TUNING.iter().find(|key| Shape::of(key) == Shape::NoSuchKey), None);
    }

    #[test]
    fn fuzz_dotenv_files() {
        lifeboat_fuzz::bytes(&["\u{feff}export A=\"b\\\"\nc\" # d\r\nB='e'\nC=${A}\n"], |file| {
            assert!(parse(file).len() <= file.len())
        });
    }
}
