//! Refuses a request that no sandbox could carry out, before anything is stored.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{
    Action, Code, Result,
    action::*,
    api::{ProjectSpec, ServiceSpec},
    browser::BrowserStep,
    container::ContainerOptions,
    limits::*,
    state::{Deadline, RuntimeSpec},
};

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

fn file(path: Option<&str>) -> Result<()> {
    word("path", path, PATH_BYTES)
}

fn absolute(field: &str, path: &str) -> Result<()> {
    text(field, path, PATH_BYTES)?;
    let plain = path.starts_with('/') && path.split('/').all(|part| part != "..");
    require(plain, field, format_args!("`{path}` must be an absolute path with no `..`"))
}

fn mount_point(field: &str, path: &str) -> Result<()> {
    absolute(field, path)?;
    let top = path.split('/').find(|part| !matches!(*part, "" | "."));
    require(top.is_some_and(|top| top != ".lifeboat"), field, format_args!("nothing can be mounted on `{path}`"))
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
        word("user", self.user(), NAME_BYTES)?;
        word("interpreter", self.interpreter(), NAME_BYTES)?;
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
        let has_plain_name = self.interpreter().is_none_or(|name| name.chars().all(is_plain));
        require(has_plain_name, "interpreter", "may have only letters, digits, `-` and `_`")?;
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
            Self::Read(Read { path, max_output_bytes, .. }) => file(Some(path)).and(output(*max_output_bytes)),
            Self::Write(Write { path, .. })
            | Self::Edit(Edit { path, .. })
            | Self::Insert(Insert { path, .. })
            | Self::Undo(Undo { path, .. })
            | Self::Stat(Stat { path, .. })
            | Self::Mkdir(Mkdir { path, .. })
            | Self::Remove(Remove { path, .. }) => file(Some(path)),
            Self::Move(Move { path, to, .. }) => file(Some(path)).and(word("to", Some(to), PATH_BYTES)),
            Self::List(List { path, limit, .. }) => {
                let holds = limit.is_none_or(|limit| (1..=MAX_RESULTS).contains(&limit));
                require(holds, "limit", format_args!("must be from 1 to {MAX_RESULTS}")).and(file(path.as_deref()))
            }
            Self::Glob(Glob { pattern, path, .. }) | Self::Grep(Grep { pattern, path, .. }) => {
                text("pattern", pattern, PATH_BYTES).and(file(path.as_deref()))
            }
            Self::Python(Python { code, timeout, cwd, env, max_output_bytes, .. }) => {
                text("code", code, COMMAND_BYTES).and(variables(env))?;
                word("cwd", cwd.as_deref(), PATH_BYTES).and(seconds("timeout", *timeout)).and(output(*max_output_bytes))
            }
            Self::Mcp(Mcp { server, timeout, .. }) | Self::McpTools(McpTools { server, timeout }) => {
                word("server", Some(server), NAME_BYTES).and(seconds("timeout", *timeout))
            }
            Self::Browser(browser) => browser.validate(),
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
            Self::ProcessStart(ProcessStart { argv, cwd, env, timeout, wait, .. }) => {
                require(!argv.is_empty(), "argv", "is empty")?;
                argv.iter().try_for_each(|argument| text("argv", argument, ARGUMENT_BYTES))?;
                word("cwd", cwd.as_deref(), PATH_BYTES).and(variables(env))?;
                seconds("timeout", *timeout).and(seconds("wait", *wait))
            }
            Self::ProcessInput(ProcessInput { base64, .. }) => {
                let encoded = base64.as_deref().unwrap_or_default();
                text("base64", encoded, PROCESS_INPUT_BYTES)?;
                require(BASE64_STANDARD.decode(encoded).is_ok(), "base64", "is not base64")
            }
            Self::ProcessSignal(ProcessSignal { signal, .. }) => {
                require((1..=31).contains(signal), "signal", "must be from 1 to 31")
            }
            Self::ProcessWait(ProcessWait { timeout, .. }) => seconds("timeout", *timeout),
            Self::CloseShell(_) | Self::CloseInterpreter(_) | Self::JobList(_) | Self::ProcessList(_) => Ok(()),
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
        variables(&self.env).and(seconds("timeout", self.timeout)).and(output(self.max_output_bytes))
    }
}

impl Browser {
    fn validate(&self) -> Result<()> {
        require(self.steps.len() <= BROWSER_STEPS, "steps", format_args!("are more than {BROWSER_STEPS}"))?;
        let is_small = serde_json::json!(self.steps).to_string().len() <= COMMAND_BYTES;
        require(is_small, "steps", format_args!("are larger than {COMMAND_BYTES} bytes"))?;
        for step in &self.steps {
            if let BrowserStep::Wait { seconds: wait } = step {
                seconds("seconds", Some(*wait))?;
            }
        }
        seconds("timeout", self.timeout)
    }
}

impl crate::api::CheckpointRequest {
    pub fn validate(&self) -> Result<()> {
        RuntimeSpec { labels: self.labels.clone(), ttl_seconds: self.ttl_seconds, ..RuntimeSpec::default() }.validate()
    }
}

impl RuntimeSpec {
    pub fn validate(&self) -> Result<()> {
        word("image", self.image.as_deref(), PATH_BYTES)?;
        require(self.image.is_none() || self.checkpoint.is_none(), "image", "cannot be given with `checkpoint`")?;
        if let Some(from) = self.from {
            require(
                self.image.is_none() && self.checkpoint.is_none(),
                "from",
                "cannot be given with `image` or `checkpoint`",
            )?;
            require(from.action_id.is_none() || from.step.is_none(), "from", "takes `action_id` or `step`, not both")?;
        }
        word("user", self.user.as_deref(), NAME_BYTES)?;
        word("runtime_class", self.runtime_class.as_deref(), NAME_BYTES)?;
        variables(&self.env)?;
        for (field, entries) in [("persist", self.persist.len()), ("labels", self.labels.len())] {
            require(entries <= MAP_ENTRIES, field, format_args!("has more than {MAP_ENTRIES} entries"))?;
        }
        self.persist.iter().try_for_each(|path| absolute("persist", path))?;
        self.working_dir.iter().try_for_each(|path| absolute("working_dir", path))?;
        if self.container != ContainerOptions::default() {
            let is_fork = self.checkpoint.is_some() || self.from.is_some();
            require(self.as_docker || is_fork, "container", "can be given only with `as_docker`")?;
            self.container.validate()?;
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
        self.deadline.map_or(Ok(()), Deadline::validate)
    }
}

impl Deadline {
    pub fn validate(self) -> Result<()> {
        require((0.0..=1e9).contains(&self.seconds), "deadline.seconds", "must be from 0 to 1e9")
    }
}

impl ContainerOptions {
    fn validate(&self) -> Result<()> {
        let is_small = serde_json::json!(self).to_string().len() <= CONTAINER_OPTIONS_BYTES;
        require(is_small, "container", format_args!("is larger than {CONTAINER_OPTIONS_BYTES} bytes"))?;
        for (field, words) in [("entrypoint", &self.entrypoint), ("command", &self.command)] {
            words.iter().flatten().try_for_each(|word| text(field, word, ARGUMENT_BYTES))?;
        }
        self.tmpfs.keys().try_for_each(|path| mount_point("tmpfs", path))?;
        for mount in &self.host_mounts {
            absolute("host_mounts", &mount.source).and(mount_point("host_mounts", &mount.path))?;
        }
        self.devices.iter().try_for_each(|device| absolute("devices", &device.source))?;
        for option in &self.security_opt {
            let is_known = matches!(option.as_str(), "seccomp=unconfined" | "apparmor=unconfined");
            require(is_known, "security_opt", format_args!("`{option}` is not supported"))?;
        }
        let Some(check) = &self.health_check else { return Ok(()) };
        let is_test = match check.test.first().map(String::as_str) {
            None | Some("NONE") => true,
            Some("CMD" | "CMD-SHELL") => check.test.len() > 1,
            Some(_) => false,
        };
        require(is_test, "health_check.test", "must be `CMD` or `CMD-SHELL` and a command, or `NONE`")?;
        let times = [check.interval_seconds, check.timeout_seconds, check.start_period_seconds];
        times.into_iter().try_for_each(|time| seconds("health_check", time))
    }
}

/// A service's or a network's, as Compose allows them.
fn project_name(field: &str, name: &str) -> Result<()> {
    word(field, Some(name), NAME_BYTES)?;
    let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
    require(is_plain, field, format_args!("`{name}` may have only letters, digits, `.`, `_` and `-`"))
}

impl ProjectSpec {
    pub fn validate(&self) -> Result<()> {
        RuntimeSpec { labels: self.labels.clone(), ttl_seconds: self.ttl_seconds, ..RuntimeSpec::default() }
            .validate()?;
        if self.checkpoint.is_some() {
            let is_alone = self.services.is_empty() && self.networks.is_empty() && self.main.is_none();
            return require(is_alone, "checkpoint", "cannot be given with `services`, `networks` or `main`");
        }
        require((1..=SERVICES).contains(&self.services.len()), "services", format_args!("must be 1 to {SERVICES}"))?;
        require(self.networks.len() <= NETWORKS, "networks", format_args!("are more than {NETWORKS}"))?;
        self.networks.keys().try_for_each(|name| project_name("networks", name))?;
        if let Some(main) = &self.main {
            require(self.services.contains_key(main), "main", format_args!("there is no service `{main}`"))?;
        }
        for (name, service) in &self.services {
            project_name("services", name)?;
            self.validate_service(service).map_err(|error| error.in_service(name))?;
        }
        let mut sound = Vec::new();
        self.services.keys().try_for_each(|name| self.refuse_cycle(name, &mut Vec::new(), &mut sound))
    }

    fn validate_service(&self, ServiceSpec { runtime, depends_on, networks, volumes }: &ServiceSpec) -> Result<()> {
        RuntimeSpec { as_docker: true, ..runtime.clone() }.validate()?;
        require(runtime.checkpoint.is_none() && runtime.from.is_none(), "runtime", "cannot be a fork by itself")?;
        require(runtime.ttl_seconds.is_none(), "ttl_seconds", "is the whole project's")?;
        require(runtime.deadline.is_none(), "deadline", "cannot be set on a service")?;
        for other in depends_on.keys() {
            require(self.services.contains_key(other), "depends_on", format_args!("there is no service `{other}`"))?;
        }
        for (network, aliases) in networks {
            require(self.networks.contains_key(network), "networks", format_args!("there is no network `{network}`"))?;
            require(aliases.len() <= MAP_ENTRIES, "aliases", format_args!("are more than {MAP_ENTRIES}"))?;
            aliases.iter().try_for_each(|alias| word("aliases", Some(alias), 2 * NAME_BYTES))?;
        }
        require(volumes.len() <= MAP_ENTRIES, "volumes", format_args!("are more than {MAP_ENTRIES}"))?;
        volumes.iter().try_for_each(|mount| {
            word("volumes", Some(&mount.volume), PATH_BYTES).and(mount_point("volumes", &mount.path))
        })
    }

    /// `waiting` are the services that led here, and `sound` those that are known to lead to no cycle.
    fn refuse_cycle<'a>(&'a self, name: &'a str, waiting: &mut Vec<&'a str>, sound: &mut Vec<&'a str>) -> Result<()> {
        if sound.contains(&name) {
            return Ok(());
        }
        let is_new = !waiting.contains(&name);
        waiting.push(name);
        require(is_new, "depends_on", format_args!("these services wait for each other: {}", waiting.join(" -> ")))?;
        let others = self.services.get(name).into_iter().flat_map(|service| service.depends_on.keys());
        others.into_iter().try_for_each(|other| self.refuse_cycle(other, waiting, sound))?;
        sound.extend(waiting.pop());
        Ok(())
    }
}
