//! Mends the slips in a model's call that can mean only one thing. The log then has the call as it was meant.

use lifeboat_protocol::agent::{OfferedTool, ToolKind};
use lifeboat_provider::ToolCall;
use serde_json::{Value, json};

use super::arguments::Fields;

/// The names that models know from their training.
const ALIASES: [(&str, &[&str]); 2] = [
    ("terminal", &["bash", "execute_bash", "shell", "run_shell_command"]),
    ("file_editor", &["str_replace_editor", "str_replace_based_edit_tool", "str_replace"]),
];
/// The argument that only one of the editor's commands takes.
const COMMAND_BY_ARGUMENT: [(&str, &str); 4] =
    [("old_str", "str_replace"), ("file_text", "create"), ("insert_line", "insert"), ("view_range", "view")];

pub fn mend(offered: &[OfferedTool], call: &mut ToolCall) {
    let Some(tool) = meant_tool(offered, &call.name) else { return };
    call.name.clone_from(&tool.definition.name);
    let written = serde_json::from_str::<Fields>(&call.arguments).ok();
    let Some(mut fields) = written.clone().or_else(|| meant_fields(&tool.kind, &call.arguments)) else { return };
    match tool.kind {
        ToolKind::FileEditor | ToolKind::PlanningFileEditor if fields.get("command").is_none_or(Value::is_null) => {
            let is_given = |name: &str| fields.get(name).is_some_and(|value| !value.is_null());
            let commands: Vec<_> = COMMAND_BY_ARGUMENT.iter().filter(|(name, _)| is_given(name)).collect();
            match commands[..] {
                [(_, command)] => drop(fields.insert("command".into(), json!(command))),
                [] if !is_given("new_str") => drop(fields.insert("command".into(), json!("view"))),
                _ => {}
            }
        }
        ToolKind::ApplyPatch if !fields.contains_key("patch") => {
            let patch = fields.shift_remove("input");
            fields.extend(patch.map(|patch| ("patch".to_owned(), patch)));
        }
        _ => {}
    }
    if written.as_ref() != Some(&fields) {
        call.arguments = Value::Object(fields).to_string();
    }
}

fn meant_tool<'a>(offered: &'a [OfferedTool], written: &str) -> Option<&'a OfferedTool> {
    let named = |name: &str| offered.iter().find(|tool| tool.definition.name == name);
    // Some servers leave a model's own markers in the name.
    let bare = written.split('<').next().unwrap_or(written).trim().trim_start_matches("functions.");
    let lowercase = bare.to_lowercase();
    let alias = || ALIASES.iter().find(|(_, aliases)| aliases.contains(&lowercase.as_str()));
    named(written).or_else(|| named(bare)).or_else(|| named(&lowercase)).or_else(|| named(alias()?.0))
}

fn meant_fields(tool: &ToolKind, arguments: &str) -> Option<Fields> {
    if *tool == ToolKind::ApplyPatch && arguments.trim_start().starts_with("*** Begin Patch") {
        return Some(Fields::from_iter([("patch".to_owned(), arguments.into())]));
    }
    let unfenced = arguments.trim().trim_start_matches("```json").trim_matches('`');
    match serde_json::from_str(&with_controls_escaped(unfenced)).ok()? {
        Value::Object(fields) => Some(fields),
        Value::String(twice_encoded) => serde_json::from_str(&twice_encoded).ok(),
        _ => None,
    }
}

/// JSON allows no raw line end or tab within a string.
fn with_controls_escaped(json: &str) -> String {
    let mut escaped = String::new();
    let mut in_string = false;
    let mut after_backslash = false;
    for character in json.chars() {
        match character {
            ..' ' if in_string => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
        in_string ^= character == '"' && !after_backslash;
        after_backslash = character == '\\' && !after_backslash;
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::built_in;

    #[test]
    fn a_slip_with_one_meaning_is_mended_and_any_other_is_left() {
        let offered: Vec<_> = [ToolKind::Terminal, ToolKind::FileEditor].iter().filter_map(built_in).collect();
        for (written, meant) in [
            (["bash", "{\"command\": \"a\nb\\\"\"}"], ["terminal", r#"{"command":"a\nb\""}"#]),
            (["terminal<|channel|>commentary", r#""{\"command\":\"a\"}""#], ["terminal", r#"{"command":"a"}"#]),
            (
                ["str_replace_editor", r#"{"old_str":"a"}"#],
                ["file_editor", r#"{"old_str":"a","command":"str_replace"}"#],
            ),
            (
                ["file_editor", r#"{"old_str": "a", "file_text": ""}"#],
                ["file_editor", r#"{"old_str": "a", "file_text": ""}"#],
            ),
            (["terminal", r#"{"command": "rm -rf /tm"#], ["terminal", r#"{"command": "rm -rf /tm"#]),
            (["python", "{}"], ["python", "{}"]),
        ] {
            let mut call = ToolCall { id: String::new(), name: written[0].into(), arguments: written[1].into() };
            mend(&offered, &mut call);
            assert_eq!([call.name, call.arguments], meant);
        }
    }
}
