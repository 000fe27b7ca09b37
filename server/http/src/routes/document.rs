//! The OpenAPI document. It is made when it is asked for, so that a server does not carry it.

use lifeboat_protocol::api::ProblemBody;
use std::collections::{BTreeMap, BTreeSet};

use axum::http::StatusCode;
use lifeboat_protocol::{Code, Result};
use serde_json::{Map, Value, json};

use super::{
    operation::Operation,
    route::{Repeat, Route},
};

pub struct Document(Vec<Route>);

impl Document {
    pub(super) fn of(routes: Vec<Route>) -> Self {
        Self(routes)
    }

    /// Fails if two types have one name.
    pub fn to_json(&self) -> Result<Value> {
        let mut paths = BTreeMap::<String, Map<String, Value>>::new();
        let mut named = Vec::new();
        for route in &self.0 {
            let path = route.path.replace("{*", "{");
            let operation = operation(route, &path, &mut named);
            paths.entry(path).or_default().insert(route.method.as_str().to_lowercase(), operation);
        }
        let mut schemas = by_name(named)?;
        join_kinds_to_their_fields(&mut schemas);
        Ok(json!({
            "openapi": "3.1.0",
            "info": {
                "title": "Lifeboat",
                "description": "Conversations and actions in containers that may fail at any instant.",
                "license": {"name": "MIT", "identifier": "MIT"},
                "version": env!("CARGO_PKG_VERSION"),
            },
            "paths": paths,
            "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
            "security": [{"key": []}],
        }))
    }
}

/// Adds the schemas that the operation refers to to `named`.
fn operation(route: &Route, path: &str, named: &mut Vec<(String, Value)>) -> Value {
    let mut described = Operation::default();
    route.inputs.iter().chain(&route.outputs).for_each(|describe| describe(&mut described));

    let mut operation = json!({"tags": [route.tag], "summary": route.summary});
    if let Some(description) = route.description {
        operation["description"] = description.into();
    }
    if let Some(id) = route.operation_id {
        operation["operationId"] = id.into();
    }
    let parameters = parameters(route, path, &described);
    if !parameters.is_empty() {
        operation["parameters"] = parameters.into();
    }
    if let Some(content) = &described.body {
        operation["requestBody"] = json!({"content": content, "required": !described.takes_empty_body()});
    }
    for (status, content) in described.answers {
        operation["responses"][status.as_str()] = response(status.canonical_reason().unwrap_or_default(), content);
    }
    operation["responses"]["default"] = error(route, named);
    if route.is_public {
        operation["security"] = json!([{}]);
    }
    operation["x-repeat"] = match route.repeat {
        Repeat::Never => "never".into(),
        Repeat::Freely | Repeat::FromLastEvent => "freely".into(),
        Repeat::ByHeader(name) => format!("with the same {name}").into(),
    };
    named.extend(described.schemas);
    operation
}

fn parameters(route: &Route, path: &str, described: &Operation) -> Vec<Value> {
    let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let schemas = described.path_values.iter().cloned().chain(std::iter::repeat(json!({"type": "string"})));
    let in_path = |(name, schema)| json!({"name": name, "in": "path", "required": true, "schema": schema});
    let mut parameters: Vec<Value> = names.zip(schemas).map(in_path).collect();
    let header = |name: &str, description: &str, schema: Value| json!({"name": name, "in": "header", "description": description, "required": false, "schema": schema});
    match route.repeat {
        Repeat::Never | Repeat::Freely => {}
        Repeat::FromLastEvent => {
            let schema = json!({"type": ["integer", "null"], "format": "int64", "minimum": 0});
            parameters.push(header("Last-Event-ID", "A stream of events goes on after this one.", schema));
        }
        Repeat::ByHeader(name) => {
            let description = "A repeat gets the first call's answer and does nothing, across server restarts too.";
            parameters.push(header(name, description, json!({"type": ["string", "null"]})));
        }
    }
    parameters.extend(described.parameters.iter().cloned());
    parameters
}

fn response(description: &str, content: Map<String, Value>) -> Value {
    let mut response = json!({"description": description});
    if !content.is_empty() {
        response["content"] = content.into();
    }
    response
}

fn error(route: &Route, named: &mut Vec<(String, Value)>) -> Value {
    let mut described = Operation::default();
    let description = match route.error {
        Some(describe) => {
            describe(&mut described);
            "An error, in the peer's shape"
        }
        None => {
            let schema = described.schema::<ProblemBody>();
            described.answer(StatusCode::OK, "application/problem+json", schema);
            "An error; see docs/errors.md"
        }
    };
    named.extend(described.schemas);
    response(description, described.answers.into_values().flatten().collect())
}

fn by_name(named: Vec<(String, Value)>) -> Result<BTreeMap<String, Value>> {
    let mut schemas = BTreeMap::new();
    let mut shared_names = BTreeSet::new();
    for (name, schema) in named {
        if *schemas.entry(name.clone()).or_insert_with(|| schema.clone()) != schema {
            shared_names.insert(name);
        }
    }
    if !shared_names.is_empty() {
        let detail = format!("several types are named {shared_names:?}; tell them apart with `#[schema(as = …)]`");
        return Err(Code::Internal.because(detail));
    }
    Ok(schemas)
}

/// utoipa describes an action as all of its fields, which refuse any other, and its `kind`. No value is both.
fn join_kinds_to_their_fields(schemas: &mut BTreeMap<String, Value>) {
    let join = |variant: &Value| {
        let [fields, kind] = variant["allOf"].as_array()?.as_slice() else { return None };
        let name = fields["$ref"].as_str()?.rsplit('/').next()?;
        let mut action = schemas.get(name)?.clone();
        let mut properties = kind["properties"].as_object()?.clone();
        properties.extend(action["properties"].as_object().cloned().unwrap_or_default());
        let required = [&action, kind].into_iter().filter_map(|part| part["required"].as_array()).flatten();
        action["required"] = required.cloned().collect();
        action["properties"] = properties.into();
        action["title"] = name.into();
        action["description"] = variant["description"].clone();
        Some(action)
    };
    let Some(variants) = schemas.get("Action").and_then(|action| action["oneOf"].as_array()) else { return };
    let joined = variants.iter().map(|variant| join(variant).unwrap_or_else(|| variant.clone())).collect();
    schemas.entry("Action".into()).and_modify(|action| action["oneOf"] = joined);
}
