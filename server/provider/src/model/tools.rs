//! Declares tools. genai is passed by: it swaps a tool named `web_search` or the like for the provider's own.
//!
//! One schema that a provider cannot take fails the whole request, and MCP servers may send any.

use serde_json::{Map, Value, json};

use super::{catalog::Wire, message::Tool};

/// Anthropic and OpenAI refuse these at the top of a schema.
const NOT_AT_THE_TOP: [&str; 5] = ["oneOf", "anyOf", "allOf", "not", "enum"];

pub(super) fn declare(wire: Wire, tools: &[Tool]) -> Value {
    let declared = tools.iter().map(|tool| {
        let name = &tool.name;
        let (description, schema) = portable(tool);
        match wire {
            Wire::Chat => {
                let function = json!({"name": name, "description": description, "parameters": schema, "strict": false});
                json!({"type": "function", "function": function})
            }
            // Strict unless told otherwise, which makes the model fill in every optional argument.
            Wire::Responses => {
                json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": false})
            }
            Wire::Anthropic | Wire::Bedrock => json!({"name": name, "description": description, "input_schema": schema}),
            Wire::Gemini => json!({"name": name, "description": description, "parametersJsonSchema": schema}),
        }
    });
    let declared = Value::from_iter(declared);
    if wire == Wire::Gemini { json!([{"functionDeclarations": declared}]) } else { declared }
}

pub(super) fn for_library(tool: &Tool) -> genai::chat::Tool {
    let (description, schema) = portable(tool);
    genai::chat::Tool::new(genai::chat::ToolName::Custom(tool.name.clone()))
        .with_description(description)
        .with_schema(schema)
}

/// The description and the schema. A rule that cannot stay in the one is told in the other.
fn portable(tool: &Tool) -> (String, Value) {
    let mut description = tool.description.clone();
    let mut schema = tool.parameters.as_object().cloned().unwrap_or_default();
    let rules: Map<_, _> = NOT_AT_THE_TOP.iter().filter_map(|keyword| schema.shift_remove_entry(*keyword)).collect();
    let mut properties = match schema.shift_remove("properties") {
        Some(Value::Object(properties)) => properties,
        _ => Map::new(),
    };
    for branch in rules.values().filter_map(Value::as_array).flatten() {
        let referred = branch["$ref"].as_str().and_then(|path| tool.parameters.pointer(path.strip_prefix('#')?));
        for (name, property) in referred.unwrap_or(branch)["properties"].as_object().into_iter().flatten() {
            let known = properties.entry(name).or_insert_with(|| property.clone());
            if known != property && tool.parameters["properties"].get(name).is_none() {
                *known = any_of(known.take(), property.clone());
            }
        }
    }
    if !rules.is_empty() {
        description += &format!("\n\nThe arguments must also fit this JSON Schema: {}", Value::Object(rules));
    }
    schema.extend([("type".into(), "object".into()), ("properties".into(), properties.into())]);
    let mut schema = Value::Object(schema);
    give_arrays_items(&mut schema);
    (description, schema)
}

/// Stays flat however many branches there are.
fn any_of(mut known: Value, other: Value) -> Value {
    match known.get_mut("anyOf").and_then(Value::as_array_mut) {
        Some(choices) => choices.push(other),
        None => return json!({"anyOf": [known, other]}),
    }
    known
}

/// OpenAI refuses an array that does not say what it holds. serde_json has bounded the depth.
fn give_arrays_items(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.values_mut().for_each(give_arrays_items);
            if fields.get("type").is_some_and(|kind| kind == "array") {
                fields.entry("items").or_insert_with(|| json!({}));
            }
        }
        Value::Array(items) => items.iter_mut().for_each(give_arrays_items),
        _ => {}
    }
}
