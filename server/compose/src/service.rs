//! The keys of a service that concern its container alone.

use std::collections::BTreeMap;

use lifeboat_protocol::{
    Result,
    api::PlannedBuild,
    container::{ContainerOptions, Device, GpuRequest, HealthCheck, Restart, Ulimit},
    state::RuntimeSpec,
};
use serde_json::Value;

use crate::{
    at, dotenv, invalid,
    section::{Section, entries, items, number, text},
    unsupported,
    variables::Variables,
    words,
};

/// They say how Docker gets or logs a container, or only document it. The guest is always the init process.
const WITHOUT_EFFECT: [&str; 7] = ["attach", "develop", "expose", "init", "logging", "profiles", "pull_policy"];

/// How the service will differ from Compose's.
pub fn differences(keys: &mut Section) -> Result<Vec<&'static str>> {
    let is_attached = keys.flag("tty")? | keys.flag("stdin_open")?;
    let stops_gently = keys.take("stop_signal").is_some() | keys.take("stop_grace_period").is_some();
    let has_ports = !items(keys.take("ports").unwrap_or_default()).is_empty();
    let notes = [
        (is_attached, "`tty` and `stdin_open` have no effect: its command has no terminal and no input"),
        (stops_gently, "`stop_signal` and `stop_grace_period` have no effect: it is stopped at once, with no signal"),
        (
            has_ports,
            "its `ports` are open to the project and to previews, and are not published on the engine's machine",
        ),
    ];
    Ok(notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect())
}

pub fn runtime(keys: &mut Section, variables: &Variables<'_>) -> Result<RuntimeSpec> {
    keys.pass_over(&WITHOUT_EFFECT);
    keys.allow_only("scale", &["1"])?;
    let mut spec = RuntimeSpec {
        as_docker: true,
        image: keys.text("image")?,
        env: environment(keys, variables)?,
        user: keys.text("user")?,
        working_dir: keys.text("working_dir")?,
        read_only: keys.flag("read_only")?,
        runtime_class: keys.text("runtime")?,
        labels: keys.pairs("labels", |_| Some(String::new()))?,
        container: container(keys)?,
        ..RuntimeSpec::default()
    };
    limit(&mut spec, keys, ["cpus", "mem_limit", "pids_limit"])?;
    deploy(keys.section("deploy")?, &mut spec)?;
    for option in keys.list("security_opt")? {
        match option.replacen(':', "=", 1).as_str() {
            "no-new-privileges" | "no-new-privileges=true" => spec.sudo = Some(false),
            "no-new-privileges=false" => {}
            other => spec.container.security_opt.push(other.to_owned()),
        }
    }
    Ok(spec)
}

fn environment(keys: &mut Section, variables: &Variables<'_>) -> Result<BTreeMap<String, String>> {
    let task = variables.task;
    let mut known = variables.clone();
    let mut env = BTreeMap::new();
    for file in items(keys.take("env_file").unwrap_or_default()) {
        let mut file = Section::new("env_file", file)?;
        let path = file.required("path")?;
        let is_required = file.flag_if_any("required")?.unwrap_or(true);
        file.finish()?;
        let text = if is_required { task.text(&path).map(Some) } else { task.text_if_any(&path) };
        let found =
            dotenv::parse(&text.map_err(at("env_file"))?.unwrap_or_default(), &known).map_err(at(task.short(&path)))?;
        known.defaults.extend(found.clone());
        env.extend(found);
    }
    env.extend(keys.pairs("environment", |name| variables.get(name))?);
    Ok(env)
}

fn container(keys: &mut Section) -> Result<ContainerOptions> {
    let tmpfs = |line: String| {
        let (path, options) = line.split_once(':').unwrap_or((&line, ""));
        (path.to_owned(), options.to_owned())
    };
    let host = |line: String| line.replacen('=', ":", 1).replace(['[', ']'], "");
    let swap = |text: &str| if text == "-1" { Ok(-1) } else { words::size(text).map(u64::cast_signed) };
    Ok(ContainerOptions {
        entrypoint: keys.read("entrypoint", command)?,
        command: keys.read("command", command)?,
        restart: keys.parse("restart", restart)?.unwrap_or_default(),
        health_check: keys.take("healthcheck").map(health_check).transpose()?,
        platform: keys.text("platform")?,
        hostname: keys.text("hostname")?,
        shm_bytes: keys.size("shm_size")?,
        memory_swap_bytes: keys.parse("memswap_limit", swap)?,
        memory_reservation_bytes: keys.size("mem_reservation")?,
        tmpfs: keys.list("tmpfs")?.into_iter().map(tmpfs).collect(),
        extra_hosts: keys.list("extra_hosts")?.into_iter().map(host).collect(),
        dns: keys.list("dns")?,
        dns_search: keys.list("dns_search")?,
        dns_options: keys.list("dns_opt")?,
        sysctls: keys.pairs("sysctls", |_| None)?,
        ulimits: keys.read("ulimits", ulimits)?.unwrap_or_default(),
        cap_drop: keys.list("cap_drop")?,
        cap_add: keys.list("cap_add")?,
        security_opt: Vec::new(),
        devices: keys.list("devices")?.iter().map(|line| device(line)).collect::<Result<_>>()?,
        gpus: items(keys.take("gpus").unwrap_or_default())
            .into_iter()
            .map(|it| gpus("gpus", it))
            .collect::<Result<_>>()?,
        privileged: keys.flag("privileged")?,
        host_mounts: Vec::new(),
    })
}

fn command(value: Value) -> Result<Vec<String>> {
    match value {
        Value::Array(words) => words.into_iter().map(text).collect(),
        line => words::split(&text(line)?),
    }
}

fn restart(policy: &str) -> Result<Restart> {
    match policy.split_once(':').unwrap_or((policy, "0")) {
        ("no" | "false", _) => Ok(Restart::No),
        ("always" | "unless-stopped", _) => Ok(Restart::Always),
        ("on-failure", most) => number(most).map(Restart::OnFailure),
        _ => Err(invalid(format!("`{policy}` is no policy"))),
    }
}

fn health_check(value: Value) -> Result<HealthCheck> {
    let mut keys = Section::new("healthcheck", value)?;
    let test = keys.read("test", |test| match test {
        Value::String(command) => Ok(vec!["CMD-SHELL".into(), command]),
        words => command(words),
    })?;
    let mut seconds = |key| Result::<_>::Ok(keys.parse(key, words::duration)?.filter(|seconds| *seconds > 0.0));
    let check = HealthCheck {
        interval_seconds: seconds("interval")?,
        timeout_seconds: seconds("timeout")?,
        start_period_seconds: seconds("start_period")?,
        retries: keys.parse("retries", number)?.filter(|retries| *retries > 0),
        test: if keys.flag("disable")? { vec!["NONE".into()] } else { test.unwrap_or_default() },
    };
    keys.pass_over(&["start_interval"]);
    keys.finish().map(|()| check)
}

fn ulimits(value: Value) -> Result<BTreeMap<String, Ulimit>> {
    let limit = |(name, value): (String, Value)| {
        if let Value::String(both) = &value {
            return Ok((name, Ulimit { soft: number(both)?, hard: number(both)? }));
        }
        let mut keys = Section::new(&name, value)?;
        let limit = Ulimit { soft: number(&keys.required("soft")?)?, hard: number(&keys.required("hard")?)? };
        keys.finish().map(|()| (name, limit))
    };
    entries(value)?.into_iter().map(limit).collect()
}

fn device(line: &str) -> Result<Device> {
    let (source, path, permissions) = match line.split(':').collect::<Vec<_>>()[..] {
        [source] => (source, source, "rwm"),
        [source, path] if path.starts_with('/') => (source, path, "rwm"),
        [source, permissions] => (source, source, permissions),
        [source, path, permissions] => (source, path, permissions),
        _ => return Err(invalid(format!("devices: `{line}` is not SOURCE:TARGET:PERMISSIONS"))),
    };
    Ok(Device { source: source.into(), path: path.into(), permissions: permissions.into() })
}

fn gpus(name: &str, value: Value) -> Result<GpuRequest> {
    if value == "all" {
        return Ok(GpuRequest::default());
    }
    let mut keys = Section::new(name, value)?;
    let count =
        keys.parse("count", |count| if matches!(count, "all" | "-1") { Ok(None) } else { number(count).map(Some) })?;
    let request = GpuRequest {
        driver: keys.text("driver")?,
        count: count.flatten(),
        device_ids: keys.list("device_ids")?,
        capabilities: keys.list("capabilities")?,
    };
    if request.capabilities.iter().any(|capability| capability == "tpu") {
        return Err(unsupported("a TPU"));
    }
    keys.finish().map(|()| request)
}

/// A limit of 0, or of -1 processes, is none.
fn limit(spec: &mut RuntimeSpec, keys: &mut Section, [cpus, memory, pids]: [&str; 3]) -> Result<()> {
    spec.cpus = keys.parse(cpus, number)?.filter(|cpus| *cpus > 0.0).or(spec.cpus);
    spec.memory_mb = keys.size(memory)?.map(|bytes| bytes.div_ceil(1 << 20)).or(spec.memory_mb);
    spec.pids = keys.parse(pids, number::<i64>)?.filter(|pids| *pids > 0).map(i64::cast_unsigned).or(spec.pids);
    Ok(())
}

fn deploy(mut keys: Section, spec: &mut RuntimeSpec) -> Result<()> {
    keys.allow_only("replicas", &["1"])?;
    let mut resources = keys.section("resources")?;
    let mut limits = resources.section("limits")?;
    limit(spec, &mut limits, ["cpus", "memory", "pids"])?;
    let mut reservations = resources.section("reservations")?;
    let options = &mut spec.container;
    options.memory_reservation_bytes = reservations.size("memory")?.or(options.memory_reservation_bytes);
    for device in items(reservations.take("devices").unwrap_or_default()) {
        options.gpus.push(gpus(&reservations.name_of("devices"), device)?);
    }
    // Only a swarm heeds it.
    reservations.pass_over(&["cpus"]);
    [limits, reservations, resources, keys].into_iter().try_for_each(Section::finish)
}

pub fn build(service: &mut Section, spec: &RuntimeSpec, variables: &Variables<'_>) -> Result<Option<PlannedBuild>> {
    let Some(written) = service.take("build") else { return Ok(None) };
    let mut keys = Section::new("build", written)?;
    let task = variables.task;
    let context = keys.text("context")?.or(keys.text("x-folder")?).unwrap_or_else(|| task.folder.clone());
    let dockerfile = keys.text("dockerfile")?.unwrap_or_else(|| "Dockerfile".into());
    let dockerfile = task.locate(&context, &dockerfile).map_err(at("build.dockerfile"))?;
    // This has the client look for links that lead outside.
    [&context, &dockerfile].into_iter().try_for_each(|path| task.kind(path).map(drop)).map_err(at("build"))?;
    let build = PlannedBuild {
        context,
        dockerfile,
        dockerfile_inline: keys.text("dockerfile_inline")?,
        args: keys.pairs("args", |name| variables.get(name))?,
        target: keys.text("target")?,
        platform: spec.container.platform.clone(),
        force: keys.flag("no_cache")?,
    };
    keys.allow_only("network", &["default"])?;
    keys.pass_over(&["cache_from", "cache_to", "labels", "tags"]);
    keys.finish().map(|()| Some(build))
}
