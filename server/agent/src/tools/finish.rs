//! `finish`: the model's last word in a run, with whatever fields the caller's schema asks for.

use lifeboat_protocol::agent::Answer;
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{arguments::Fields, context::answer, schema};

const DESCRIPTION: &str = "End your turn, when the task is done or you cannot go on without the user.";
const SCHEMA_BYTES: usize = 64 * 1024;
const MESSAGE: &str = "message";

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Arguments {
    /// For the user: what you did, what you checked, and what is left.
    pub message: String,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("finish", DESCRIPTION)
}

/// With the fields of `schema` beside its own.
pub fn typed(schema: &Value) -> Tool {
    let mut tool = definition();
    let mut parameters = schema.clone();
    parameters["properties"][MESSAGE] = tool.parameters["properties"][MESSAGE].take();
    let required = schema["required"].as_array().into_iter().flatten().cloned();
    parameters["required"] = required.chain([MESSAGE.into()]).collect();
    Tool { parameters, ..tool }
}

/// Why a caller's schema cannot be used.
pub fn check_schema(schema: &Value) -> Result<(), String> {
    match schema["properties"].as_object() {
        _ if schema.to_string().len() > SCHEMA_BYTES => Err(format!("is larger than {SCHEMA_BYTES} bytes")),
        None => Err("must describe an object with named `properties`".into()),
        Some(fields) if fields.contains_key(MESSAGE) => Err(format!("`{MESSAGE}` is the tool's own field")),
        Some(_) => compile(&typed(schema).parameters).map(drop),
    }
}

/// The call against the tool as it was offered.
pub fn check(fields: Fields, parameters: &Value) -> Result<(), String> {
    if parameters["properties"].as_object().is_none_or(|properties| properties.len() == 1) {
        return Ok(());
    }
    let (schemas, root) = compile(parameters)?;
    let fields = Value::Object(fields);
    match schemas.validate(&fields, root) {
        Ok(()) => Ok(()),
        Err(error) => Err(error.causes.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")),
    }
}

fn compile(schema: &Value) -> Result<(boon::Schemas, boon::SchemaIndex), String> {
    const NAME: &str = "urn:finish";
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    // With no scheme in it, a reference can reach neither a file of the server nor the network.
    compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
    compiler.add_resource(NAME, schema.clone()).map_err(|error| format!("{error:#}"))?;
    let root = compiler.compile(NAME, &mut schemas).map_err(|error| format!("{error:#}"))?;
    Ok((schemas, root))
}

pub fn perform(call: Arguments) -> Answer {
    answer(call.message, &())
}
