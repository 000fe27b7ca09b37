//! Reads a model's call. An error here is written for the model, which can try again.

use lifeboat_protocol::agent::{OfferedTool, ToolKind};
use lifeboat_provider::ToolCall;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{agent::Risk, editor};

/// Small models write these as strings: `"true"`, `"[1, 20]"`.
const NOT_TEXT: [&str; 6] = ["is_input", "reset", "timeout", "insert_line", "view_range", "task_list"];
const EDITOR_FIELDS: [&str; 7] = ["command", "path", "file_text", "old_str", "new_str", "insert_line", "view_range"];

/// It serialises as the call's arguments, with their defaults.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Invocation {
    Terminal(Terminal),
    FileEditor(editor::Request),
    TaskTracker(TaskTracker),
    Glob(Search),
    Grep(Search),
    Think(Think),
    Finish(Finish),
    InvokeSkill(InvokeSkill),
    Mcp { data: Map<String, Value> },
    Client(Map<String, Value>),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terminal {
    pub command: String,
    #[serde(default)]
    pub is_input: bool,
    pub timeout: Option<f64>,
    #[serde(default)]
    pub reset: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskTracker {
    #[serde(default)]
    pub command: TrackerCommand,
    #[serde(default)]
    pub task_list: Vec<Task>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrackerCommand {
    #[default]
    View,
    Plan,
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    title: String,
    #[serde(default)]
    notes: String,
    #[serde(default)]
    status: TaskStatus,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TaskStatus {
    #[default]
    Todo,
    InProgress,
    Done,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub pattern: String,
    pub path: Option<String>,
    /// Only `grep` has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub include: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Think {
    thought: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Finish {
    pub message: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InvokeSkill {
    pub name: String,
}

fn object(arguments: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(arguments).map_err(|error| format!("they are not a valid JSON object: {error}"))
}

/// The model's own estimate of a call's risk.
pub fn rating(arguments: &str) -> Option<Risk> {
    let rating = object(arguments).ok()?.get("security_risk")?.as_str()?.to_uppercase();
    serde_json::from_value(rating.into()).ok()
}

/// The model's note on what a call is for.
pub fn summary(arguments: &str) -> Option<String> {
    Some(object(arguments).ok()?.get("summary")?.as_str()?.to_owned())
}

/// Equal for two calls that would do the same.
pub fn essence(arguments: &str) -> String {
    let Ok(mut fields) = object(arguments) else { return arguments.to_owned() };
    fields.retain(|name, _| name != "summary" && name != "security_risk");
    fields.sort_keys();
    Value::Object(fields).to_string()
}

pub fn resolve<'a>(tools: &'a [OfferedTool], call: &ToolCall) -> Result<(&'a ToolKind, Invocation), String> {
    let Some(tool) = tools.iter().find(|tool| tool.definition.name == call.name) else {
        let names: Vec<_> = tools.iter().map(|tool| tool.definition.name.as_str()).collect();
        return Err(format!("There is no tool `{}`. The tools are: {}.", call.name, names.join(", ")));
    };
    let invocation = parse(&tool.kind, &call.arguments).and_then(|invocation| match &invocation {
        Invocation::Client(fields) => fit(fields, &tool.definition.parameters).map(|()| invocation),
        _ => Ok(invocation),
    });
    let blame = |fault| format!("`{}` was not called, because of an error in its arguments: {fault}", call.name);
    Ok((&tool.kind, invocation.map_err(blame)?))
}

pub fn parse(tool: &ToolKind, arguments: &str) -> Result<Invocation, String> {
    let mut fields = object(arguments)?;
    fields.shift_remove("security_risk");
    if !matches!(tool, ToolKind::Mcp { own_summary: true, .. } | ToolKind::Client { own_summary: true }) {
        fields.shift_remove("summary");
    }
    Ok(match tool {
        ToolKind::Terminal => {
            let terminal: Terminal = read(fields)?;
            require(terminal.timeout.is_none_or(|seconds| seconds >= 0.0), "`timeout` cannot be negative")?;
            Invocation::Terminal(terminal)
        }
        ToolKind::FileEditor => {
            known(&fields, |name| EDITOR_FIELDS.contains(&name))?;
            let request: editor::Request = read(fields)?;
            require(request.insert_line.is_none_or(|line| line >= 0), "`insert_line` cannot be negative")?;
            Invocation::FileEditor(request)
        }
        ToolKind::TaskTracker => Invocation::TaskTracker(read(fields)?),
        ToolKind::Glob => Invocation::Glob(known(&fields, |name| name != "include").and_then(|()| read(fields))?),
        ToolKind::Grep => Invocation::Grep(read(fields)?),
        ToolKind::Think => Invocation::Think(read(fields)?),
        ToolKind::Finish => Invocation::Finish(read(fields)?),
        ToolKind::InvokeSkill => Invocation::InvokeSkill(read(fields)?),
        ToolKind::Mcp { .. } => Invocation::Mcp { data: fields },
        ToolKind::Client { .. } => Invocation::Client(fields),
    })
}

fn require(holds: bool, rule: impl ToString) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.to_string()) }
}

fn known(fields: &Map<String, Value>, is_known: impl Fn(&str) -> bool) -> Result<(), String> {
    fields.keys().try_for_each(|name| require(is_known(name), format_args!("unknown field `{name}`")))
}

fn read<T: DeserializeOwned>(mut fields: Map<String, Value>) -> Result<T, String> {
    for (_, value) in fields.iter_mut().filter(|(name, _)| NOT_TEXT.contains(&name.as_str())) {
        if let Some(meant) = value.as_str().and_then(|text| serde_json::from_str(text).ok()) {
            *value = meant;
        }
    }
    fields.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| error.to_string())
}

/// As much of a client's schema as its own model of the call checks: a call that broke it could not be read back.
fn fit(fields: &Map<String, Value>, schema: &Value) -> Result<(), String> {
    known(fields, |name| schema["properties"].get(name).is_some())?;
    for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        require(fields.get(name).is_some_and(|value| !value.is_null()), format_args!("missing field `{name}`"))?;
    }
    fields.iter().filter(|(_, value)| !value.is_null()).try_for_each(|(name, value)| {
        let wanted = schema["properties"][name]["type"].as_str().unwrap_or_default();
        let fits = match wanted {
            "string" => value.is_string(),
            "integer" => value.is_i64() || value.is_u64(),
            "number" => value.is_number(),
            "boolean" => value.is_boolean(),
            "array" => value.is_array(),
            "object" => value.is_object(),
            _ => true,
        };
        require(fits, format_args!("`{name}` must be of the type {wanted}"))
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    const NAME: &str = "command|path|timeout|is_input|view_range|insert_line|task_list|pattern|message|summary";
    const VALUE: &str =
        r#""(view|plan|é|true|-1|1e999|\[1, 2\])"|null|true|-1|0\.5|1e308|\[\]|\[1,-1\]|\[\{"title":"a"\}\]"#;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// The log shows a call as it was understood.
        #[test]
        fn a_call_that_is_understood_is_understood_again_as_it_is_shown(
            tool in select(vec![ToolKind::Terminal, ToolKind::FileEditor, ToolKind::TaskTracker, ToolKind::Grep, ToolKind::Finish]),
            fields in vec((NAME, VALUE), 0..4),
        ) {
            let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{name:?}: {value}")).collect();
            let shown = |arguments: &str| parse(&tool, arguments).map(|call| serde_json::to_string(&call).unwrap());
            if let Ok(once) = shown(&format!("{{{}}}", fields.join(","))) {
                prop_assert_eq!(shown(&once), Ok(once));
            }
        }
    }
}
