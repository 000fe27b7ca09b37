//! Reads a `hook_config`, as the SDK sends it or as a `hooks.json` has it.

use lifeboat_agent::Hook;
use lifeboat_protocol::{
    Code, Result,
    agent::HookPoint,
    limits::{ARGUMENT_BYTES, TIMEOUT_SECONDS},
};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::{Object, read};

pub const VARIABLE_PREFIX: &str = "OPENHANDS_";
const MOST_HOOKS: usize = 64;
const USUAL_SECONDS: f64 = 60.0;
const POINTS: [(&str, HookPoint); 6] = [
    ("session_start", HookPoint::SessionStart),
    ("user_prompt_submit", HookPoint::UserPromptSubmit),
    ("pre_tool_use", HookPoint::PreToolUse),
    ("post_tool_use", HookPoint::PostToolUse),
    ("stop", HookPoint::Stop),
    ("session_end", HookPoint::SessionEnd),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    matcher: Option<String>,
    #[serde(default)]
    hooks: Vec<GivenHook>,
}

#[derive(Deserialize)]
struct GivenHook {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    command: String,
    timeout: Option<f64>,
    #[serde(default, rename = "async", alias = "async_")]
    is_async: bool,
}

/// A guard that did nothing would be worse than none, so whatever cannot be honoured is refused.
pub fn read_hooks(field: &str, config: &Value) -> Result<Vec<Hook>> {
    let events: Option<Object> = read(field, config.get("hooks").unwrap_or(config))?;
    let mut hooks = Vec::new();
    for (name, groups) in events.into_iter().flatten() {
        let field = format!("{field}.{name}");
        let invalid = |rule: String| Code::InvalidRequest.because(format!("{field}: {rule}"));
        let point = point_named(&name).map(|(_, point)| point);
        let point = point.ok_or_else(|| invalid(format!("expected one of {}", POINTS.map(|it| it.0).join(", "))))?;
        for Group { matcher, hooks: given } in read::<Option<Vec<Group>>>(&field, &groups)?.unwrap_or_default() {
            let tools =
                tool_names(matcher.as_deref().unwrap_or_default()).map_err(|it| invalid(format!("matcher: {it}")))?;
            for GivenHook { kind, command, timeout, is_async } in given {
                if let Some(kind) = kind.filter(|kind| kind != "command") {
                    return Err(
                        Code::Unsupported.because(format!("{field}: only `command` hooks are supported, not `{kind}`"))
                    );
                }
                if command.trim().is_empty() || command.len() > ARGUMENT_BYTES || command.contains('\0') {
                    return Err(invalid(format!("a command must have 1 to {ARGUMENT_BYTES} bytes, and no NUL")));
                }
                let seconds = timeout.unwrap_or(USUAL_SECONDS);
                if seconds <= 0.0 || seconds > TIMEOUT_SECONDS {
                    return Err(invalid(format!("a timeout must be above 0, and at most {TIMEOUT_SECONDS} seconds")));
                }
                hooks.push(Hook { point, tools: tools.clone(), command, seconds, is_async });
            }
        }
    }
    match hooks.len() {
        ..=MOST_HOOKS => Ok(hooks),
        _ => Err(Code::InvalidRequest.because(format!("{field}: has more than {MOST_HOOKS} hooks"))),
    }
}

fn point_named(name: &str) -> Option<(&'static str, HookPoint)> {
    POINTS.into_iter().find(|(known, _)| known.replace('_', "").eq_ignore_ascii_case(&name.replace('_', "")))
}

/// A file's hooks, once they are known to be good, under the names that the SDK gives them.
pub fn hooks_as_configured(field: &str, config: &Value) -> Result<Value> {
    read_hooks(field, config)?;
    let events = config.get("hooks").unwrap_or(config).as_object().into_iter().flatten();
    Ok(events.filter_map(|(name, groups)| Some((point_named(name)?.0, groups.clone()))).collect())
}

fn tool_names(matcher: &str) -> Result<Option<Regex>, regex::Error> {
    match matcher.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')).unwrap_or(matcher) {
        "" | "*" => Ok(None),
        pattern => Regex::new(&format!("^(?:{pattern})$")).map(Some),
    }
}
