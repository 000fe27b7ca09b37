//! What the model is told of each tool.

use lifeboat_protocol::agent::{OfferedTool, ToolKind};
use lifeboat_provider::Tool;
use serde_json::{Value, json};

use crate::agent::{settings::Settings, setup::ClientTool};

/// The strictest provider's limit.
const NAME_CHARS: usize = 64;

const BUILT_IN: [ToolKind; 8] = [
    ToolKind::Terminal,
    ToolKind::FileEditor,
    ToolKind::TaskTracker,
    ToolKind::Glob,
    ToolKind::Grep,
    ToolKind::Think,
    ToolKind::Finish,
    ToolKind::InvokeSkill,
];

const TERMINAL: &str = "\
Run a command in a persistent bash shell, which keeps its directory and variables between calls. Without a `timeout`, \
a command gets more time for as long as it is working. One that asks for input, falls idle or runs past its `timeout` \
is left running, and you are told so. Then send an empty `command` to wait for more, or set `is_input` to type a line \
into it; `C-c` stops it. Start servers in the background, with their output in a file. Long output is cut in the middle.";

const FILE_EDITOR: &str = "\
View, create and change text files, by absolute path. `view` shows a file with line numbers, a folder two levels \
deep, or an image. `create` writes a new file from `file_text`. `str_replace` replaces `old_str`, which must occur \
exactly once, whitespace included, with `new_str`. `insert` puts `new_str` after the line `insert_line`. `undo_edit` \
takes back the file's latest change.";

const TASK_TRACKER: &str = "\
Keep a plan for work that has several parts. `plan` replaces the whole list with `task_list`; `view` shows it. Keep \
one task in progress at a time, and mark each done as soon as it is.";

fn built_in(kind: &ToolKind) -> Option<Tool> {
    let text = |about: &str| json!({"type": "string", "description": about});
    let flag = |about: &str| json!({"type": "boolean", "description": about});
    let choice = |options: &[&str]| json!({"type": "string", "enum": options});
    let folder = text("The folder to search; the working directory if absent.");
    let (name, description, properties, required): (_, _, _, &[&str]) = match kind {
        ToolKind::Terminal => (
            "terminal",
            TERMINAL,
            json!({
                "command": text("The command; or with `is_input`, the line to type, or a key such as `C-c`."),
                "is_input": flag("Send `command` to the program that is still running."),
                "timeout": {"type": "number", "description": "The most seconds to wait. Usually best left out."},
                "reset": flag("First replace the shell with a fresh one, ending whatever runs in it."),
            }),
            &["command"],
        ),
        ToolKind::FileEditor => (
            "file_editor",
            FILE_EDITOR,
            json!({
                "command": choice(&["view", "create", "str_replace", "insert", "undo_edit"]),
                "path": text("An absolute path."),
                "file_text": text("For `create`: the whole content."),
                "old_str": text("For `str_replace`: the exact text to replace."),
                "new_str": text("For `str_replace` and `insert`: the new text."),
                "insert_line": {"type": "integer", "description": "For `insert`: the line to insert after; 0 is the top."},
                "view_range": {
                    "type": "array",
                    "items": {"type": "integer"},
                    "description": "For `view`: the first and the last line, from 1. A last line of -1 is the end.",
                },
            }),
            &["command", "path"],
        ),
        ToolKind::TaskTracker => {
            let status = choice(&["todo", "in_progress", "done"]);
            let task = json!({"title": {"type": "string"}, "notes": {"type": "string"}, "status": status});
            let task = json!({"type": "object", "properties": task, "required": ["title"]});
            let list = json!({"type": "array", "items": task});
            (
                "task_tracker",
                TASK_TRACKER,
                json!({"command": choice(&["view", "plan"]), "task_list": list}),
                &["command"],
            )
        }
        ToolKind::Glob => (
            "glob",
            "Find files by name. `*` stays within a folder, and `**` crosses folders.",
            json!({"pattern": text("Such as `**/*.py`."), "path": folder}),
            &["pattern"],
        ),
        ToolKind::Grep => (
            "grep",
            "Find the lines that match a regular expression, in any letter case, except in files that git ignores.",
            json!({
                "pattern": text("A regular expression, without look-around."),
                "path": folder,
                "include": text("Search only the files that match this, such as `*.rs`."),
            }),
            &["pattern"],
        ),
        ToolKind::Think => (
            "think",
            "Write down your reasoning before a hard choice. It changes nothing, and tells you nothing new.",
            json!({"thought": {"type": "string"}}),
            &["thought"],
        ),
        ToolKind::Finish => (
            "finish",
            "End your turn, when the task is done or you cannot go on without the user.",
            json!({"message": text("For the user: what you did, what you checked, and what is left.")}),
            &["message"],
        ),
        ToolKind::InvokeSkill => (
            "invoke_skill",
            "Load the instructions of a skill that the system prompt lists.",
            json!({"name": {"type": "string"}}),
            &["name"],
        ),
        ToolKind::Mcp { .. } | ToolKind::Client { .. } => return None,
    };
    let parameters = json!({"type": "object", "properties": properties, "required": required});
    Some(Tool { name: name.into(), description: description.into(), parameters })
}

pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().filter_map(built_in).any(|tool| tool.name == name)
}

/// As every provider takes it. Gemini's must start with a letter or `_`.
pub fn plain_name(name: &str) -> String {
    let lead = name.starts_with(|first: char| first.is_ascii_digit() || first == '-').then_some('_');
    lead.into_iter()
        .chain(name.chars())
        .map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' })
        .take(NAME_CHARS)
        .collect()
}

fn has_summary(tool: &Tool) -> bool {
    tool.parameters["properties"].get("summary").is_some()
}

/// From the result of `mcp_tools`.
pub fn of_mcp_server(server: &str, listing: &Value) -> Vec<OfferedTool> {
    let tools = listing["tools"].as_array().into_iter().flatten();
    let offered = tools.filter_map(|tool| {
        let (name, description) = (tool["name"].as_str()?, tool["description"].as_str().unwrap_or_default().into());
        let parameters = tool.get("inputSchema").filter(|schema| schema.is_object())?.clone();
        let definition = Tool { name: plain_name(name), description, parameters };
        let kind = ToolKind::Mcp { server: server.into(), tool: name.into(), own_summary: has_summary(&definition) };
        Some(OfferedTool { kind, definition })
    });
    offered.collect()
}

/// An MCP tool has its server's name before its own where there are several servers, or its own is taken.
pub fn offer(settings: &Settings, clients: &[ClientTool], mcp: Vec<OfferedTool>) -> Vec<OfferedTool> {
    let built_in = |kind: &ToolKind| Some(OfferedTool { kind: kind.clone(), definition: built_in(kind)? });
    let mut tools: Vec<_> = settings.tools.iter().filter_map(built_in).collect();
    tools.extend(clients.iter().map(ClientTool::definition).map(|definition| OfferedTool {
        kind: ToolKind::Client { own_summary: has_summary(&definition) },
        definition,
    }));
    let server_of = |tool: &OfferedTool| match &tool.kind {
        ToolKind::Mcp { server, .. } => server.clone(),
        _ => String::new(),
    };
    let several = mcp.windows(2).any(|pair| server_of(&pair[0]) != server_of(&pair[1]));
    for mut tool in mcp {
        let taken = |name: &str| tools.iter().any(|earlier| earlier.definition.name == name);
        if several || taken(&tool.definition.name) {
            tool.definition.name = plain_name(&format!("{}_{}", server_of(&tool), tool.definition.name));
        }
        if taken(&tool.definition.name) {
            tool.definition.name = plain_name(&format!("t{}_{}", tools.len(), tool.definition.name));
        }
        tools.push(tool);
    }
    tools.retain(|tool| {
        let wanted = settings.tool_filter.as_ref().is_none_or(|filter| filter.is_match(&tool.definition.name));
        wanted || matches!(tool.kind, ToolKind::Finish | ToolKind::Think | ToolKind::InvokeSkill)
    });
    tools
}

/// With the arguments that are about a call, and not for its tool.
pub fn for_model(tools: &[OfferedTool], rate_risk: bool) -> Vec<Tool> {
    let declare = |OfferedTool { kind, definition }: &OfferedTool| {
        let mut tool = definition.clone();
        if !tool.parameters["properties"].is_object() {
            tool.parameters["properties"] = json!({});
        }
        if !has_summary(&tool) {
            tool.parameters["properties"]["summary"] =
                json!({"type": "string", "description": "What this call is for, in a few words."});
        }
        if rate_risk && !matches!(kind, ToolKind::Finish | ToolKind::Think) {
            let about = "Always give it. LOW only reads. MEDIUM changes the project. HIGH is hard to undo, reaches \
                         outside the project, or sends data out.";
            tool.parameters["properties"]["security_risk"] =
                json!({"type": "string", "enum": ["LOW", "MEDIUM", "HIGH"], "description": about});
        }
        tool
    };
    tools.iter().map(declare).collect()
}
