//! Refuses a request that no sandbox could carry out, before anything is stored.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{Action, Code, Result, action::*, limits::*, state::RuntimeSpec};

fn require(holds: bool, field: &str, rule: impl std::fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Code::InvalidRequest.because(format!("{field}: {rule}"))) }
}

fn seconds(field: &str, value: Option<f64>) -> Result<()> {
    let holds = value.is_none_or(|value| (0.0..=TIMEOUT_SECONDS).contains(&value));
    require(holds, field, format_args!("must be from 0 to {TIMEOUT_SECONDS} seconds"))
}

fn text(field: &str, value: &str, max_bytes: usize) -> Result<()> {
    require(value.len() <= max_bytes, field, format_args!("is longer than {max_bytes} bytes"))?;
    require(!value.contains('\0'), field, "holds a NUL character")
}

fn word(field: &str, value: Option<&str>, max_bytes: usize) -> Result<()> {
    require(value != Some(""), field, "is empty")?;
    text(field, value.unwrap_or_default(), max_bytes)
}

fn variables(env: &BTreeMap<String, String>) -> Result<()> {
    require(env.len() <= MAP_ENTRIES, "env", format_args!("has more than {MAP_ENTRIES} entries"))?;
    env.iter().try_for_each(|(name, value)| {
        word("env: a name", Some(name), NAME_BYTES)?;
        require(!name.contains('='), "env: a name", "holds `=`")?;
        text(&format!("env.{name}"), value, COMMAND_BYTES)
    })
}

fn output(max_output_bytes: Option<usize>) -> Result<()> {
    let holds = max_output_bytes.is_none_or(|bytes| bytes <= MAX_OUTPUT_BYTES);
    require(holds, "max_output_bytes", format_args!("must be at most {MAX_OUTPUT_BYTES}"))
}

fn patterns(expect: &[String]) -> Result<()> {
    require(expect.len() <= PATTERNS, "expect", format_args!("has more than {PATTERNS} patterns"))?;
    let short = expect.iter().all(|pattern| pattern.len() <= PATH_BYTES);
    require(short, "expect", format_args!("has a pattern longer than {PATH_BYTES} bytes"))
}

fn file(path: Option<&str>, user: &Option<String>) -> Result<()> {
    word("path", path, PATH_BYTES)?;
    word("user", user.as_deref(), NAME_BYTES)
}

impl Action {
    /// Reads a caller's action, naming the field at fault.
    pub fn from_json(body: Value) -> Result<Self> {
        let Value::Object(mut fields) = body else {
            return Err(Code::InvalidRequest.because("an action must be a JSON object"));
        };
        let Some(Value::String(kind)) = fields.remove("kind") else {
            return Err(Code::InvalidRequest.because(format!("kind: must be one of {}", Self::KINDS.join(", "))));
        };
        Self::from_fields(&kind, fields.into()).map_err(|fault| Code::InvalidRequest.because(fault))
    }

    pub fn validate(&self) -> Result<()> {
        word("shell", self.shell(), NAME_BYTES)?;
        if let Self::Input(Input { text, .. }) = self {
            require(text.len() <= COMMAND_BYTES, "text", format_args!("is longer than {COMMAND_BYTES} bytes"))?;
        }
        match self {
            Self::Run(Run { command, timeout, idle_timeout, expect, max_output_bytes, .. }) => {
                text("command", command, COMMAND_BYTES).and(patterns(expect))?;
                seconds("timeout", *timeout).and(seconds("idle_timeout", *idle_timeout)).and(output(*max_output_bytes))
            }
            Self::Input(Input { timeout, idle_timeout, expect, max_output_bytes, .. })
            | Self::Poll(Poll { timeout, idle_timeout, expect, max_output_bytes, .. })
            | Self::Interrupt(Poll { timeout, idle_timeout, expect, max_output_bytes, .. }) => {
                patterns(expect)?;
                seconds("timeout", *timeout).and(seconds("idle_timeout", *idle_timeout)).and(output(*max_output_bytes))
            }
            Self::Exec(exec) => exec.validate(),
            Self::Read(Read { path, user, max_output_bytes, .. }) => {
                file(Some(path), user).and(output(*max_output_bytes))
            }
            Self::Write(Write { path, user, .. })
            | Self::Edit(Edit { path, user, .. })
            | Self::Insert(Insert { path, user, .. })
            | Self::Undo(Undo { path, user }) => file(Some(path), user),
            Self::List(List { path, user, .. }) => file(path.as_deref(), user),
            Self::Glob(Glob { pattern, path, user }) | Self::Grep(Grep { pattern, path, user, .. }) => {
                text("pattern", pattern, PATH_BYTES).and(file(path.as_deref(), user))
            }
            Self::Python(Python { code, timeout, cwd, max_output_bytes, .. }) => {
                text("code", code, COMMAND_BYTES)?;
                word("cwd", cwd.as_deref(), PATH_BYTES).and(seconds("timeout", *timeout)).and(output(*max_output_bytes))
            }
            Self::Mcp(Mcp { server, timeout, .. }) | Self::McpTools(McpTools { server, timeout }) => {
                word("server", Some(server), NAME_BYTES).and(seconds("timeout", *timeout))
            }
            Self::JobStart(JobStart { command, job, cwd, env, .. }) => {
                text("command", command, ARGUMENT_BYTES)?;
                word("job", job.as_deref(), NAME_BYTES).and(word("cwd", cwd.as_deref(), PATH_BYTES)).and(variables(env))
            }
            Self::JobOutput(JobOutput { job, max_output_bytes, .. }) => {
                word("job", Some(job), NAME_BYTES).and(output(*max_output_bytes))
            }
            Self::JobWait(JobWait { job, timeout }) | Self::JobStop(JobWait { job, timeout }) => {
                word("job", Some(job), NAME_BYTES).and(seconds("timeout", *timeout))
            }
            Self::CloseShell(_) | Self::JobList(_) => Ok(()),
        }
    }
}

impl Exec {
    fn validate(&self) -> Result<()> {
        require(!self.argv.is_empty(), "argv", "is empty")?;
        self.argv.iter().try_for_each(|argument| text("argv", argument, COMMAND_BYTES))?;
        if let Some(encoded) = &self.stdin_base64 {
            require(self.stdin.is_none(), "stdin_base64", "cannot be given together with `stdin`")?;
            require(BASE64_STANDARD.decode(encoded).is_ok(), "stdin_base64", "is not base64")?;
        }
        word("cwd", self.cwd.as_deref(), PATH_BYTES)?;
        word("user", self.user.as_deref(), NAME_BYTES)?;
        variables(&self.env).and(seconds("timeout", self.timeout)).and(output(self.max_output_bytes))
    }
}

impl RuntimeSpec {
    pub fn validate(&self) -> Result<()> {
        word("image", self.image.as_deref(), PATH_BYTES)?;
        require(self.image.is_none() || self.checkpoint.is_none(), "image", "cannot be given with `checkpoint`")?;
        word("user", self.user.as_deref(), NAME_BYTES)?;
        word("runtime_class", self.runtime_class.as_deref(), NAME_BYTES)?;
        variables(&self.env)?;
        for (field, entries) in [("persist", self.persist.len()), ("labels", self.labels.len())] {
            require(entries <= MAP_ENTRIES, field, format_args!("has more than {MAP_ENTRIES} entries"))?;
        }
        let persisted = self.persist.iter().map(|path| ("persist", path));
        for (field, path) in persisted.chain(self.working_dir.iter().map(|path| ("working_dir", path))) {
            text(field, path, PATH_BYTES)?;
            let plain = path.starts_with('/') && path.split('/').all(|part| part != "..");
            require(plain, field, format_args!("`{path}` must be an absolute path with no `..`"))?;
        }
        for (name, value) in &self.labels {
            word("labels: a name", Some(name), NAME_BYTES).and(text("labels: a value", value, PATH_BYTES))?;
        }
        // The lower bounds leave room for the guest and one shell.
        let memory = self.memory_mb.is_none_or(|mb| (16..=1 << 24).contains(&mb));
        require(memory, "memory_mb", "must be from 16 to 16777216")?;
        require(self.cpus.is_none_or(|cpus| (0.01..=1024.0).contains(&cpus)), "cpus", "must be from 0.01 to 1024")?;
        require(self.pids.is_none_or(|pids| (8..=1 << 22).contains(&pids)), "pids", "must be from 8 to 4194304")?;
        for (field, value) in [("idle_seconds", self.idle_seconds), ("ttl_seconds", self.ttl_seconds)] {
            require(value.is_none_or(|value| value > 0.0 && value <= 1e9), field, "must be above 0, at most 1e9")?;
        }
        Ok(())
    }
}
