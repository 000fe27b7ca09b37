//! The lines that the guest says to a shell.
//!
//! The shell is interactive, so that no error ends it, but reads a private pipe and prints its prompts to /dev/null.
//! A command is never part of a line: it is sourced from a memory file, with the terminal on its standard descriptors
//! and the guest's own closed. Its end is a report on another pipe, which no output can imitate.

use std::{fmt::Write, os::fd::RawFd, path::Path};

use lifeboat_protocol::{message::Secrets, quote};

/// Makes the shell drop the rest of a command, even one that traps SIGINT or whose child exits normally on it.
pub const ABANDON_SIGNAL: i32 = 64;

/// Core files, open files, the stack and virtual memory.
pub const SAVED_LIMITS: [&str; 4] = ["-c", "-n", "-s", "-v"];

/// The variants' names are in the header of a saved state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    Bash,
    Posix,
}

pub struct Descriptors {
    pub script: RawFd,
    pub report: RawFd,
    /// What the command is sourced through, so that it may do as it likes with `script`.
    copy: RawFd,
    stdout: RawFd,
    stderr: RawFd,
}

/// What the shell sends when it has done as a line said.
#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    pub number: u64,
    pub status: i32,
    /// `$!`.
    pub last_job: Option<i32>,
    /// `$PATH`.
    pub path: String,
    pub cwd: String,
}

impl Report {
    pub fn parse(record: &[u8]) -> Option<Self> {
        let record = String::from_utf8_lossy(record);
        let mut fields = record.splitn(4, ' ');
        let number = fields.next()?.parse().ok()?;
        let status = fields.next()?.parse().ok()?;
        let last_job = fields.next()?.parse().ok();
        let (path, cwd) = fields.next()?.split_once('\x1f')?;
        Some(Self { number, status, last_job, path: path.into(), cwd: cwd.into() })
    }
}

impl Flavor {
    pub fn of(program: &Path) -> Self {
        if program.ends_with("bash") { Self::Bash } else { Self::Posix }
    }

    pub fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Bash => &["--noediting", "--norc", "+H", "+o", "history", "-i"],
            Self::Posix => &["-i"],
        }
    }

    /// Out of the way of scripts, as far as the shell allows: dash counts only to 9, and 3 and 9 are popular.
    pub fn descriptors(self) -> Descriptors {
        let first = if self == Self::Bash { 240 } else { 4 };
        Descriptors { script: first, report: first + 1, copy: first + 2, stdout: first + 3, stderr: first + 4 }
    }

    /// Reaches a builtin past any alias or function of its name.
    fn builtin(self) -> &'static str {
        if self == Self::Bash { r"\builtin" } else { r"\command" }
    }

    pub fn report(self, number: u64) -> String {
        let builtin = self.builtin();
        let report = self.descriptors().report;
        format!(r#"{builtin} printf '{number} %s %s %s\037%s\0' "$?" "${{!-}}" "${{PATH-}}" "${{PWD-}}" >&{report}"#)
    }

    /// Sources the script with nothing on its standard descriptors.
    fn source_quietly(self) -> String {
        format!("{} </dev/null >/dev/null 2>&1", self.source())
    }

    fn source(self) -> String {
        let Descriptors { script, report, copy, stdout, stderr } = self.descriptors();
        format!(r"\. /proc/self/fd/{copy} {copy}<&{script} {script}<&- {report}>&- {stdout}>&- {stderr}>&-")
    }

    /// The script sets the shell up: a saved state, or the user's start-up file.
    pub fn start(self, number: u64) -> String {
        let builtin = self.builtin();
        let Descriptors { copy, stdout, stderr, .. } = self.descriptors();
        let interrupt = format!("{builtin} trap - INT; {builtin} kill -INT $$");
        let (quiet, abandon) = match self {
            Self::Bash => (
                r"\builtin set +H +o history; \builtin shopt -u promptvars; \builtin unset PROMPT_COMMAND TMOUT HISTFILE",
                // The user's trap is noted by way of the script, which bash has read whole: a fork may be refused.
                format!(
                    r#"{builtin} trap -p INT >|{file} && {builtin} read -rd "" __lifeboat_trap <{file} || :; {interrupt}"#,
                    file = format_args!("/proc/self/fd/{copy}")
                ),
            ),
            Self::Posix => (":", interrupt),
        };
        format!(
            "exec {stdout}>&1 {stderr}>&2 >/dev/null 2>&1\n{}\n\
             {quiet}; {builtin} trap '{{ {abandon}; }} 2>/dev/null' {ABANDON_SIGNAL}; {}\n",
            self.source_quietly(),
            self.report(number)
        )
    }

    /// A script that parses all of `command` and runs none of it. A stray `}` or `fi` closes only one of the brackets.
    pub fn syntax_check(command: &str) -> String {
        format!("return 0; if :; then {{ :\n{command}\n\n}}; fi\n")
    }

    pub fn run(self, command: &str, terminal: &str, last_status: i32, number: u64) -> String {
        let Descriptors { stdout, stderr, .. } = self.descriptors();
        let source = self.source();
        let report = self.report(number);
        let standard = format!("<>{terminal} >&{stdout} 2>&{stderr}");
        // Setting `$?` takes a process, so it is done only for a command that looks at it.
        let looks_back = last_status != 0 && (command.contains("$?") || command.contains("${?"));
        let status = if looks_back { format!("(exit {last_status}) && :; ") } else { String::new() };
        if command.contains("exec") {
            // The shell undoes our redirections, and with them those of `exec >log`, so they are carried over.
            format!("{status}{{ {source}; {report}; exec {stdout}>&1 {stderr}>&2; }} {standard}\n")
        } else {
            let source = source.replacen(r"\.", &format!(r"{standard} \."), 1);
            format!("{status}{source}; {report}\n")
        }
    }

    /// Puts back the user's `trap INT`, if a command was abandoned.
    pub fn settle(self, number: u64) -> String {
        let restore = match self {
            Self::Bash => r#"\builtin eval "${__lifeboat_trap-}"; \builtin unset __lifeboat_trap; "#,
            Self::Posix => "",
        };
        format!("{restore}{}\n", self.report(number))
    }

    /// Writes the shell's state over the script, in the sections that [`super::state`] reads.
    pub fn save(self, number: u64) -> String {
        let limits = SAVED_LIMITS.map(|flag| format!("ulimit -S {flag}"));
        let limits = limits.each_ref().map(String::as_str);
        let sections: [&[&str]; 8] = match self {
            Self::Bash => [
                &["shopt -p"],
                &["declare -p"],
                &["declare -f"],
                &["alias -p"],
                &["umask"],
                &["set +o"],
                &["dirs -l -p"],
                &limits,
            ],
            Self::Posix => [&[], &["set", "export -p"], &[], &["alias"], &["umask"], &["set +o"], &[], &limits],
        };
        let mut line = String::from("{ ");
        for command in sections.iter().flat_map(|section| section.iter().chain(&[r"printf '\0'"])) {
            _ = write!(line, "{} {command} || :; ", self.builtin());
        }
        format!("{line}}} >|/proc/self/fd/{}; {}\n", self.descriptors().script, self.report(number))
    }

    /// Takes the shell's variables from one set of secrets to another.
    pub fn export(self, old: &Secrets, new: &Secrets) -> String {
        let is_name = |name: &str| {
            !name.starts_with(|first: char| first.is_ascii_digit())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        };
        let changed = new.iter().filter(|(name, value)| old.get(*name) != Some(value));
        let exports = changed.map(|(name, value)| (name, format!("export {name}={}", quote(value))));
        let unsets = old.keys().filter(|name| !new.contains_key(*name)).map(|name| (name, format!("unset {name}")));
        let commands = exports.chain(unsets).filter(|(name, _)| is_name(name));
        commands.map(|(_, command)| format!("{} {command} || :\n", self.builtin())).collect()
    }
}
