//! Tool calls as text, for models without function calling.
//!
//! Values are written bare, because small models get JSON's escapes wrong in code. A call that is cut off or
//! garbled is never completed by guessing: it keeps its raw text as arguments, so that the model can be told.

use std::fmt::Write;

use serde_json::{Map, Value};

use super::message::{Assistant, Tool, ToolCall};

const CALL: &str = "<call tool=";
const CALL_END: &str = "</call>";
const ARGUMENT: &str = "<arg name=";
const ARGUMENT_END: &str = "</arg>";

pub(super) fn instructions(tools: &[Tool]) -> String {
    let mut instructions = format!(
        "# Using tools\n\nTo use a tool, end your reply with a call in exactly this form:\n\n\
         {CALL}\"TOOL\">\n{ARGUMENT}\"ARGUMENT\">VALUE{ARGUMENT_END}\n{CALL_END}\n\n\
         Give one arg element for each argument. Write text as it is, over several lines if need be, with no quotes \
         and no escapes. Write numbers, booleans, lists and objects as JSON. You may make several calls in a row. \
         Then stop: each outcome comes back to you in a result element, which you never write yourself.\n"
    );
    for Tool { name, description, parameters } in tools {
        _ = write!(instructions, "\n## {name}\n{description}\nArguments, as JSON Schema: {parameters}\n");
    }
    instructions
}

pub(super) fn result(text: &str) -> String {
    format!("<result>\n{text}\n</result>")
}

pub(super) fn render(said: &Assistant) -> String {
    let mut text = said.text.clone();
    for call in &said.tool_calls {
        _ = writeln!(text, "\n{CALL}\"{}\">", call.name);
        match serde_json::from_str::<Map<String, Value>>(&call.arguments) {
            Ok(arguments) => {
                for (name, value) in arguments {
                    let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    let lead = if value.contains('\n') { "\n" } else { "" };
                    _ = writeln!(text, "{ARGUMENT}\"{name}\">{lead}{value}{ARGUMENT_END}");
                }
            }
            Err(_) => text.push_str(&call.arguments),
        }
        text.push_str(CALL_END);
    }
    text
}

/// The words before the first call, and the calls, which have no ids yet.
pub(super) fn parse(reply: &str, tools: &[Tool]) -> (String, Vec<ToolCall>) {
    let Some((words, mut rest)) = reply.split_once(CALL) else { return (reply.to_owned(), Vec::new()) };
    let mut calls = Vec::new();
    loop {
        let (name, body) = attribute(rest).unwrap_or(("", rest));
        let schema = tools.iter().find(|tool| tool.name == name).map_or(&Value::Null, |tool| &tool.parameters);
        let (arguments, after) = arguments(body, schema).unwrap_or_else(|| (format!("{CALL}{rest}"), ""));
        calls.push(ToolCall { id: String::new(), name: name.to_owned(), arguments });
        // Calls that follow an invented result rest on something that never happened.
        match after.split_once(CALL).filter(|(between, _)| !between.contains("<result")) {
            Some((_, next)) => rest = next,
            None => return (words.trim_end().to_owned(), calls),
        }
    }
}

/// A quoted name up to the end of its tag, and what follows the tag.
fn attribute(text: &str) -> Option<(&str, &str)> {
    text.split_once('>').map(|(name, rest)| (name.trim().trim_matches(['"', '\'']), rest))
}

fn arguments<'a>(mut body: &'a str, schema: &Value) -> Option<(String, &'a str)> {
    let mut arguments = Map::new();
    while let Some(argument) = body.trim_start().strip_prefix(ARGUMENT) {
        let (name, rest) = attribute(argument)?;
        // A value may hold the closing tag itself, as an Ant build file does.
        let (end, _) = rest.match_indices(ARGUMENT_END).find(|(end, _)| {
            let next = rest[end + ARGUMENT_END.len()..].trim_start();
            next.starts_with(ARGUMENT) || next.starts_with(CALL_END)
        })?;
        arguments.insert(name.to_owned(), typed(&rest[..end], &schema["properties"][name]));
        body = &rest[end + ARGUMENT_END.len()..];
    }
    Some((Value::Object(arguments).to_string(), body.trim_start().strip_prefix(CALL_END)?))
}

fn typed(raw: &str, schema: &Value) -> Value {
    fn allows_text(schema: &Value) -> bool {
        let any = |key: &str, test: fn(&Value) -> bool| schema[key].as_array().is_some_and(|all| all.iter().any(test));
        schema.is_null()
            || schema["type"] == "string"
            || any("type", |kind| kind == "string")
            || any("anyOf", allows_text)
    }
    let parsed = if allows_text(schema) { None } else { serde_json::from_str(raw).ok() };
    parsed.unwrap_or_else(|| raw.strip_prefix('\n').unwrap_or(raw).into())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn tools() -> [Tool; 1] {
        let parameters = json!({"properties": {"text": {"type": "string"}, "count": {"type": "integer"}}});
        [Tool { name: "write".into(), description: String::new(), parameters }]
    }

    fn said(values: &[(String, i64)]) -> Assistant {
        let call = |(text, count): &(String, i64)| ToolCall {
            id: String::new(),
            name: "write".into(),
            arguments: json!({"text": text, "count": count}).to_string(),
        };
        Assistant { text: "Writing.".into(), tool_calls: values.iter().map(call).collect(), ..Assistant::default() }
    }

    #[test]
    fn calls_after_an_invented_result_are_dropped() {
        let reply = "<call tool='a'></call>\n<result>fine</result>\n<call tool='b'></call>";
        assert_eq!(parse(reply, &[]).1, [ToolCall { id: String::new(), name: "a".into(), arguments: "{}".into() }]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn calls_are_read_as_they_were_written(values in vec(("(.|\n|42|</arg>x|<call tool=){0,12}", any::<i64>()), 0..4)) {
            let said = said(&values);
            prop_assert_eq!(parse(&render(&said), &tools()), (said.text, said.tool_calls));
        }

        #[test]
        fn a_call_that_is_cut_off_never_has_valid_arguments(text in "[a-z\n ]{0,20}", cut in 1usize..60) {
            let whole = render(&said(&[(text, 1)]));
            for call in parse(&whole[..whole.len() - cut], &tools()).1 {
                prop_assert!(serde_json::from_str::<Value>(&call.arguments).is_err());
            }
        }

        #[test]
        fn any_reply_keeps_its_opening_words(reply in "(<call tool=|<arg name=|</arg>|</call>|>|\"|.){0,30}") {
            prop_assert!(reply.starts_with(&parse(&reply, &tools()).0));
        }

        #[test]
        fn only_the_last_call_can_be_garbled_and_it_keeps_its_text(
            reply in "(<call tool=\"write\">|<arg name=\"(text|count)\">|</arg>|</call>|<result>|[>\n7é]){0,24}",
        ) {
            let mut calls = parse(&reply, &tools()).1;
            calls.pop_if(|call| call.arguments.starts_with(CALL) && reply.ends_with(&call.arguments));
            prop_assert!(calls.iter().all(|call| serde_json::from_str::<Map<String, Value>>(&call.arguments).is_ok()));
        }
    }

    #[test]
    fn fuzz_calls_in_text() {
        lifeboat_fuzz::text(&[&render(&said(&[("a\nb".into(), 1)]))], |reply| {
            assert!(reply.starts_with(&parse(reply, &tools()).0))
        });
    }
}
