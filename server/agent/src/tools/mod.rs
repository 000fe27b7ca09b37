//! The agent's tools, one file for each: its arguments, what the model is told of it, and how it is carried out.

mod apply_patch;
mod arguments;
mod browser;
mod client;
mod context;
mod edit;
mod file_editor;
mod finish;
mod glob;
mod grep;
mod invoke_skill;
mod list_directory;
mod mcp;
mod offer;
mod planning_file_editor;
mod read_file;
mod schema;
mod slips;
mod task;
mod task_tracker;
mod terminal;
mod think;
mod write_file;

use lifeboat_core::editor::Command;
use lifeboat_protocol::agent::{Answer, OfferedTool, ToolKind};
use lifeboat_provider::{Content, ToolCall};
use serde::Serialize;
use serde_json::{Map, Value};

pub(crate) use self::{
    arguments::{comparable, for_the_tool},
    context::{CallContext, Recalled, cancel, has_begun},
    mcp::listed_tools,
    offer::{for_model, is_reserved, offer, plain_name},
    slips::mend,
    task::resumed_by,
    task_tracker::Task,
};
pub use self::{
    arguments::{rating, summary},
    finish::check_schema as check_finish_schema,
    terminal::Details as TerminalDetails,
};

/// A call that was understood. It serialises as the call's arguments, with their defaults.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Invocation {
    Terminal(terminal::Arguments),
    FileEditor(file_editor::Arguments),
    PlanningFileEditor(file_editor::Arguments),
    ApplyPatch(apply_patch::Arguments),
    ReadFile(read_file::Arguments),
    WriteFile(write_file::Arguments),
    Edit(edit::Arguments),
    ListDirectory(list_directory::Arguments),
    TaskTracker(task_tracker::Arguments),
    Glob(glob::Arguments),
    Grep(grep::Arguments),
    Think(think::Arguments),
    Finish(finish::Arguments),
    InvokeSkill(invoke_skill::Arguments),
    Task(task::Arguments),
    Browser(browser::Arguments),
    Mcp(mcp::Arguments),
    Client(Map<String, Value>),
}

/// What an answer changes for the steps after it.
pub(crate) enum Consequence {
    None,
    Finished,
    Planned(Vec<Task>),
    SkillLoaded(String),
    Terminal {
        /// The command runs on past the timeout that the model gave it.
        is_overdue: bool,
        /// The call only waited, and the command still runs.
        waited_in_vain: bool,
    },
}

/// `None` for a tool whose definition is the agent's own.
pub(crate) fn built_in(kind: &ToolKind) -> Option<OfferedTool> {
    let definition = match kind {
        ToolKind::Terminal => terminal::definition(),
        ToolKind::FileEditor => file_editor::definition(),
        ToolKind::PlanningFileEditor => planning_file_editor::definition(),
        ToolKind::ApplyPatch => apply_patch::definition(),
        ToolKind::ReadFile => read_file::definition(),
        ToolKind::WriteFile => write_file::definition(),
        ToolKind::Edit => edit::definition(),
        ToolKind::ListDirectory => list_directory::definition(),
        ToolKind::TaskTracker => task_tracker::definition(),
        ToolKind::Glob => glob::definition(),
        ToolKind::Grep => grep::definition(),
        ToolKind::Think => think::definition(),
        ToolKind::Finish => finish::definition(),
        ToolKind::InvokeSkill => invoke_skill::definition(),
        ToolKind::Browser(tool) => browser::definition(*tool),
        ToolKind::Task | ToolKind::Mcp { .. } | ToolKind::Client { .. } => return None,
    };
    Some(OfferedTool { kind: kind.clone(), definition })
}

/// Whether a call may run beside others of its reply: it changes no file, or is an MCP server's business.
pub(crate) fn is_independent(kind: &ToolKind, arguments: &str) -> bool {
    match parse(kind, arguments) {
        Ok(Invocation::FileEditor(call) | Invocation::PlanningFileEditor(call)) => call.command == Command::View,
        Ok(Invocation::ReadFile(_) | Invocation::ListDirectory(_) | Invocation::Glob(_) | Invocation::Grep(_)) => true,
        Ok(Invocation::Think(_) | Invocation::Mcp(_)) => true,
        _ => false,
    }
}

/// An error is written for the model, which can try again.
pub fn parse(kind: &ToolKind, arguments: &str) -> Result<Invocation, String> {
    let has_own_summary =
        matches!(kind, ToolKind::Mcp { own_summary: true, .. } | ToolKind::Client { own_summary: true });
    let fields = arguments::for_the_tool(arguments, has_own_summary)?;
    Ok(match kind {
        ToolKind::Terminal => Invocation::Terminal(terminal::parse(fields)?),
        ToolKind::FileEditor => Invocation::FileEditor(file_editor::parse(fields)?),
        ToolKind::PlanningFileEditor => Invocation::PlanningFileEditor(file_editor::parse(fields)?),
        ToolKind::ApplyPatch => Invocation::ApplyPatch(arguments::read(fields)?),
        ToolKind::ReadFile => Invocation::ReadFile(read_file::parse(fields)?),
        ToolKind::WriteFile => Invocation::WriteFile(arguments::read(fields)?),
        ToolKind::Edit => Invocation::Edit(arguments::read(fields)?),
        ToolKind::ListDirectory => Invocation::ListDirectory(arguments::read(fields)?),
        ToolKind::Task => Invocation::Task(task::parse(fields)?),
        ToolKind::Browser(tool) => Invocation::Browser(browser::parse(*tool, fields)?),
        ToolKind::TaskTracker => Invocation::TaskTracker(arguments::read(fields)?),
        ToolKind::Glob => Invocation::Glob(arguments::read(fields)?),
        ToolKind::Grep => Invocation::Grep(arguments::read(fields)?),
        ToolKind::Think => Invocation::Think(arguments::read(fields)?),
        ToolKind::Finish => Invocation::Finish(arguments::read(fields)?),
        ToolKind::InvokeSkill => Invocation::InvokeSkill(arguments::read(fields)?),
        ToolKind::Mcp { server, tool, .. } => Invocation::Mcp(mcp::Arguments::new(server, tool, fields)),
        ToolKind::Client { .. } => Invocation::Client(fields),
    })
}

/// Finds a call's tool among those that were offered, and reads its arguments.
pub(crate) fn resolve<'a>(tools: &'a [OfferedTool], call: &ToolCall) -> Result<(&'a ToolKind, Invocation), String> {
    let Some(tool) = tools.iter().find(|tool| tool.definition.name == call.name) else {
        let names: Vec<_> = tools.iter().map(|tool| tool.definition.name.as_str()).collect();
        return Err(format!("There is no tool `{}`. The tools are: {}.", call.name, names.join(", ")));
    };
    let blame = |fault| format!("`{}` was not called, because of an error in its arguments: {fault}", call.name);
    let invocation = parse(&tool.kind, &call.arguments).map_err(blame)?;
    let parameters = &tool.definition.parameters;
    match &invocation {
        Invocation::Client(fields) => client::check(fields, parameters).map_err(blame)?,
        Invocation::Finish(_) => {
            let fields = for_the_tool(&call.arguments, offer::has_summary(&tool.definition));
            fields.and_then(|fields| finish::check(fields, parameters)).map_err(blame)?;
        }
        _ => {}
    }
    Ok((&tool.kind, invocation))
}

/// What the model can act on is an answer, never an error. `None` if the run has stopped and the call stays open.
pub(crate) async fn perform(context: &CallContext<'_>, call: Invocation) -> lifeboat_protocol::Result<Option<Answer>> {
    Ok(Some(match call {
        Invocation::Terminal(arguments) => terminal::perform(context, arguments).await?,
        Invocation::FileEditor(arguments) => file_editor::perform(context, arguments).await?,
        Invocation::PlanningFileEditor(arguments) => planning_file_editor::perform(context, arguments).await?,
        Invocation::ApplyPatch(arguments) => apply_patch::perform(context, arguments).await?,
        Invocation::ReadFile(arguments) => read_file::perform(context, arguments).await?,
        Invocation::WriteFile(arguments) => write_file::perform(context, arguments).await?,
        Invocation::Edit(arguments) => edit::perform(context, arguments).await?,
        Invocation::ListDirectory(arguments) => list_directory::perform(context, arguments).await?,
        Invocation::TaskTracker(arguments) => task_tracker::perform(context, arguments),
        Invocation::Glob(arguments) => glob::perform(context, arguments).await?,
        Invocation::Grep(arguments) => grep::perform(context, arguments).await?,
        Invocation::Think(_) => think::perform(),
        Invocation::Finish(arguments) => finish::perform(arguments),
        Invocation::InvokeSkill(arguments) => invoke_skill::perform(context, arguments),
        Invocation::Task(arguments) => return Box::pin(task::perform(context, arguments)).await,
        Invocation::Browser(arguments) => browser::perform(context, arguments).await?,
        Invocation::Mcp(arguments) => mcp::perform(context, arguments).await?,
        Invocation::Client(_) => client::perform(),
    }))
}

pub(crate) fn consequence(kind: &ToolKind, answer: &Answer) -> Consequence {
    match kind {
        ToolKind::Terminal => terminal::consequence(answer),
        ToolKind::TaskTracker => task_tracker::consequence(answer),
        ToolKind::InvokeSkill => invoke_skill::consequence(answer),
        ToolKind::Finish => Consequence::Finished,
        _ => Consequence::None,
    }
}

pub fn text_of(content: &[Content]) -> String {
    let texts = content.iter().filter_map(|part| match part {
        Content::Text(text) => Some(text.as_str()),
        Content::Image(_) => None,
    });
    texts.collect::<Vec<_>>().join("\n")
}

/// An answer's text, as the model reads it.
pub fn words(answer: &Answer) -> String {
    let text = text_of(&answer.content);
    let parts = [answer.notice.as_str(), &text, &answer.epilogue].map(|part| part.trim_end_matches('\n'));
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { "[No output.]".to_owned() } else { parts.join("\n") }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    const NAME: &str = "command|path|timeout|is_input|view_range|insert_line|task_list|pattern|message|summary";
    const VALUE: &str =
        r#""(view|plan|é|true|-1|1e999|\[1, 2\])"|null|true|-1|0\.5|1e308|\[\]|\[1,-1\]|\[\{"title":"a"\}\]"#;

    #[test]
    fn a_schema_has_only_what_every_provider_takes() {
        let status = json!({"type": "string", "enum": ["todo", "in_progress", "done"]});
        let task = json!({"title": {"type": "string"}, "notes": {"type": "string"}, "status": status});
        let properties = json!({
            "command": {"type": "string", "enum": ["view", "plan"]},
            "task_list": {"type": "array", "items": {"type": "object", "properties": task, "required": ["title"]}},
        });
        let schema = json!({"type": "object", "properties": properties, "required": ["command"]});
        assert_eq!(task_tracker::definition().parameters, schema);
        let timeout = json!({"type": "number", "description": "The most seconds to wait. Usually best left out."});
        assert_eq!(terminal::definition().parameters["properties"]["timeout"], timeout);
    }

    #[test]
    fn a_number_that_is_written_as_text_is_taken_only_where_a_number_is_wanted() {
        let call = parse(&ToolKind::Terminal, r#"{"command": "5", "timeout": "5", "reset": "true"}"#).unwrap();
        assert_eq!(json!(call), json!({"command": "5", "is_input": false, "timeout": 5.0, "reset": true}));
    }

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

    #[test]
    fn fuzz_tool_calls() {
        let kinds = [ToolKind::Terminal, ToolKind::FileEditor, ToolKind::TaskTracker, ToolKind::Grep];
        let offered = Vec::from_iter(kinds.iter().filter_map(built_in));
        let examples = [
            "terminal {\"command\": \"a\nb\", \"timeout\": \"5\"}",
            r#"file_editor {"command": "view", "path": "a", "view_range": "[1, 2]"}"#,
        ];
        lifeboat_fuzz::text(&examples, |text| {
            let (name, arguments) = text.split_once(' ').unwrap_or_default();
            let mut call = ToolCall { id: String::new(), name: name.into(), arguments: arguments.into() };
            slips::mend(&offered, &mut call);
            drop(resolve(&offered, &call));
        });
    }
}
