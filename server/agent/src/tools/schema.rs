//! A tool's schema, from the struct of its arguments. The comments on its fields are what the model reads.

use lifeboat_provider::Tool;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

/// Every provider takes these. Some refuse a reference, a `format`, or a list of types.
const KEYWORDS: [&str; 6] = ["type", "description", "enum", "items", "properties", "required"];

pub fn definition<Arguments: JsonSchema>(name: &str, description: &str) -> Tool {
    Tool { name: name.into(), description: description.into(), parameters: of::<Arguments>() }
}

pub fn of<Arguments: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(simplify)).into_generator();
    generator.into_root_schema_for::<Arguments>().to_value()
}

fn simplify(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, _| KEYWORDS.contains(&keyword.as_str()));
    // An optional argument may also be null, which the model need not know.
    if let Some(types) = keywords.get_mut("type").filter(|types| types.is_array()) {
        *types = types[0].take();
    }
}
