//! Brings a service's keys into their long forms, in which one file can be laid over another.

use lifeboat_protocol::Result;
use serde_json::{Map, Value, json};

use crate::{
    at, invalid,
    section::{entries, items, text},
    task::{Task, join},
    unsupported,
};

/// A later list takes the place of these. To any other it is added.
const REPLACED_LISTS: [&str; 3] = ["command", "entrypoint", "test"];

/// Relative paths start at `folder`, and become absolute.
pub fn normalise(service: &mut Map<String, Value>, folder: &str, task: &Task<'_>) -> Result<()> {
    for (key, value) in service.iter_mut().filter(|(_, value)| !value.is_null()) {
        let short = value.take();
        let long = match key.as_str() {
            "environment" | "labels" | "sysctls" => assignments(short),
            "depends_on" | "networks" => names(short),
            "dns" | "dns_search" | "tmpfs" => Ok(items(short).into()),
            "extra_hosts" => Ok(hosts(short)),
            "build" => build(short, folder, task),
            "env_file" => items(short).into_iter().map(|file| env_file(file, folder, task)).collect(),
            "volumes" => by_target(short, folder, task),
            _ => Ok(short),
        };
        *value = long.map_err(at(key))?;
    }
    Ok(())
}

fn assignments(value: Value) -> Result<Value> {
    let Value::Array(lines) = value else { return Ok(value) };
    let entry = |line| {
        let line = text(line)?;
        Ok(match line.split_once('=') {
            Some((name, value)) => (name.to_owned(), value.into()),
            None => (line, Value::Null),
        })
    };
    lines.into_iter().map(entry).collect::<Result<Map<_, _>>>().map(Value::from)
}

fn names(value: Value) -> Result<Value> {
    let Value::Array(names) = value else { return Ok(value) };
    names.into_iter().map(|name| Ok((text(name)?, Value::Null))).collect::<Result<Map<_, _>>>().map(Value::from)
}

fn hosts(value: Value) -> Value {
    let Value::Object(hosts) = value else { return value };
    let lines = |(name, addresses): (String, Value)| {
        items(addresses).into_iter().map(move |address| format!("{name}={}", address.as_str().unwrap_or_default()))
    };
    hosts.into_iter().flat_map(lines).collect()
}

fn build(value: Value, folder: &str, task: &Task<'_>) -> Result<Value> {
    let mut build = entries(if value.is_string() { json!({"context": value}) } else { value })?;
    if let Some(context) = build.shift_remove("context").map(text).transpose()? {
        if context.contains("://") || context.starts_with("git@") {
            return Err(unsupported("a context that is a URL"));
        }
        build.insert("context".into(), task.locate(folder, &context)?.into());
    }
    // It counts only if no file names a context.
    build.insert("x-folder".into(), folder.into());
    if let Some(args) = build.get_mut("args") {
        *args = assignments(args.take())?;
    }
    Ok(build.into())
}

fn env_file(value: Value, folder: &str, task: &Task<'_>) -> Result<Value> {
    let mut file = entries(if value.is_string() { json!({"path": value}) } else { value })?;
    let path = task.locate(folder, &text(file.shift_remove("path").unwrap_or_default())?)?;
    file.insert("path".into(), path.into());
    Ok(file.into())
}

fn by_target(mounts: Value, folder: &str, task: &Task<'_>) -> Result<Value> {
    let mut by_target = Map::new();
    for mount in items(mounts) {
        let mut mount = entries(if let Value::String(short) = mount { short_mount(&short)? } else { mount })?;
        if mount.get("type").is_some_and(|kind| kind == "bind")
            && let Some(Value::String(source)) = mount.get_mut("source")
        {
            *source = if source.starts_with('/') { join("/", source) } else { task.locate(folder, source)? };
        }
        let target = text(mount.shift_remove("target").unwrap_or_default()).map_err(at("target"))?;
        // In a list, so that a later file's mount replaces it whole.
        by_target.insert(join("/", &target), json!([mount]));
    }
    Ok(by_target.into())
}

fn short_mount(short: &str) -> Result<Value> {
    let (source, target, modes) = match short.split(':').collect::<Vec<_>>()[..] {
        [target] if !target.is_empty() => return Ok(json!({"type": "volume", "target": target})),
        [source, target] => (source, target, ""),
        [source, target, modes] => (source, target, modes),
        _ => ("", "", ""),
    };
    if source.is_empty() || target.is_empty() {
        return Err(invalid(format!("`{short}` is not SOURCE:TARGET; is a variable unset?")));
    }
    let kind = if source.starts_with(['.', '/', '~']) { "bind" } else { "volume" };
    let mut mount = json!({"type": kind, "source": source, "target": target});
    for mode in modes.split(',') {
        match mode {
            "ro" => mount["read_only"] = true.into(),
            "nocopy" => mount["volume"] = json!({"nocopy": true}),
            "" | "rw" | "z" | "Z" | "cached" | "delegated" | "consistent" => {}
            other => return Err(unsupported(format!("the mode `{other}`"))),
        }
    }
    Ok(mount)
}

pub fn merge(base: &mut Map<String, Value>, over: Map<String, Value>) {
    for (key, value) in over {
        let is_replaced = REPLACED_LISTS.contains(&key.as_str()) || key.starts_with('/');
        match (base.entry(key).or_insert(Value::Null), value) {
            (Value::Object(earlier), Value::Object(later)) => merge(earlier, later),
            (Value::Object(_), Value::Null) => {}
            (Value::Array(earlier), Value::Array(later)) if !is_replaced => {
                earlier.retain(|item| !later.contains(item));
                earlier.extend(later);
            }
            (earlier, later) => *earlier = later,
        }
    }
}

pub fn remove_at(map: &mut Map<String, Value>, path: &[String]) {
    match path {
        [] => {}
        [key] => drop(map.shift_remove(key)),
        [key, rest @ ..] => {
            map.get_mut(key).and_then(Value::as_object_mut).into_iter().for_each(|it| remove_at(it, rest))
        }
    }
}
