//! OpenHands' names for tools, and their `params`.

use lifeboat_agent::tools::check_finish_schema;
use lifeboat_core::conversation::ClientTool;
use lifeboat_protocol::{
    Code, Result,
    agent::{BrowserTool, ToolKind},
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Object,
    unused::{Unused, is_set},
};

/// OpenHands' tools that we lack. An agent works without them, so they are only listed.
const ABSENT: [&str; 10] = [
    "askoracle",
    "classifyandswitchllm",
    "delegate",
    "inspectimagewithvision",
    "launchchildconversation",
    "switchllm",
    "tomconsult",
    "visioninspect",
    "workflow",
    "workflowtoolset",
];

#[derive(Default, Deserialize)]
pub struct GivenTool {
    name: String,
    params: Option<Object>,
    #[serde(flatten)]
    other: Object,
}

#[derive(Default)]
pub struct Toolbox {
    pub kinds: Vec<ToolKind>,
    pub finish_schema: Option<Value>,
    pub plan_path: Option<String>,
}

impl GivenTool {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// Empty for a tool that we lack. Both `file_editor` and `FileEditorTool` are in use.
pub fn kinds_named(name: &str) -> Option<Vec<ToolKind>> {
    let plain = name.trim().to_lowercase().replace('_', "");
    Some(vec![match plain.strip_suffix("tool").unwrap_or(&plain) {
        "terminal" => ToolKind::Terminal,
        "fileeditor" => ToolKind::FileEditor,
        "planningfileeditor" => ToolKind::PlanningFileEditor,
        "applypatch" => ToolKind::ApplyPatch,
        "readfile" => ToolKind::ReadFile,
        "writefile" => ToolKind::WriteFile,
        "edit" => ToolKind::Edit,
        "listdirectory" => ToolKind::ListDirectory,
        "tasktracker" => ToolKind::TaskTracker,
        "glob" => ToolKind::Glob,
        "grep" => ToolKind::Grep,
        "think" => ToolKind::Think,
        "finish" => ToolKind::Finish,
        "invokeskill" => ToolKind::InvokeSkill,
        "task" | "tasktoolset" => ToolKind::Task,
        "browser" | "browsertoolset" => return Some(BrowserTool::ALL.map(ToolKind::Browser).into()),
        plain => return ABSENT.contains(&plain).then(Vec::new),
    }])
}

impl Toolbox {
    pub fn read(
        named: Vec<GivenTool>,
        defaults: Option<Vec<String>>,
        client_tools: &[ClientTool],
        unused: &mut Unused,
    ) -> Result<Self> {
        let defaults = defaults.unwrap_or_else(|| vec!["finish".to_owned(), "think".to_owned()]);
        let mut toolbox = Self::default();
        for GivenTool { name, params, other } in named.into_iter().chain(defaults.into_iter().map(GivenTool::named)) {
            if client_tools.iter().any(|tool| tool.name == name) {
                continue;
            }
            let field = format!("agent.tools.{name}");
            let unknown = || Code::InvalidRequest.because(format!("agent.tools: there is no tool `{name}`"));
            let kinds = kinds_named(&name).ok_or_else(unknown)?;
            let Some(first) = kinds.first() else {
                unused.list(field);
                continue;
            };
            unused.examine(&field, &other, &Value::Null);
            for (param, value) in params.into_iter().flatten().filter(|(_, value)| is_set(value)) {
                match (first, param.as_str(), value) {
                    (ToolKind::PlanningFileEditor, "plan_path", Value::String(path)) => toolbox.plan_path = Some(path),
                    (ToolKind::Finish, "response_schema", schema) => match check_finish_schema(&schema) {
                        Ok(()) => toolbox.finish_schema = Some(schema),
                        Err(why) => {
                            unused.refuse(Code::InvalidRequest.because(format!("{field}.params.{param}: {why}")))
                        }
                    },
                    _ => unused.list(format!("{field}.params.{param}")),
                }
            }
            let new: Vec<_> = kinds.into_iter().filter(|kind| !toolbox.kinds.contains(kind)).collect();
            toolbox.kinds.extend(new);
        }
        Ok(toolbox)
    }
}
