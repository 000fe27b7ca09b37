//! What the types of one route have said of it, in OpenAPI's terms.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema, openapi::path::ParameterIn};

pub type Describe = fn(&mut Operation);

#[derive(Default)]
pub struct Operation {
    /// The schemas of the path's parameters, in order. Any that has none is text.
    pub(super) path_values: Vec<Value>,
    pub(super) parameters: Vec<Value>,
    /// By media type.
    pub(super) body: Option<Value>,
    /// By status, and then by media type.
    pub(super) answers: BTreeMap<StatusCode, Map<String, Value>>,
    /// The named schemas that the rest refers to.
    pub(super) schemas: Vec<(String, Value)>,
}

impl Operation {
    /// The schema of `T`, or a reference to it if it has a name of its own.
    pub fn schema<T: ToSchema>(&mut self) -> Value {
        let mut parts = Vec::new();
        T::schemas(&mut parts);
        self.schemas.extend(parts.into_iter().map(|(name, schema)| (name, json!(schema))));
        // utoipa gives `Vec<A>` and `Vec<B>` one name, and a bare JSON value the name `Value`.
        let rust_name = std::any::type_name::<T>();
        let is_generic = rust_name.replace("<'_>", "").contains('<');
        if is_generic || !rust_name.starts_with("lifeboat") {
            return json!(T::schema());
        }
        self.schemas.push((T::name().into_owned(), json!(T::schema())));
        json!({"$ref": format!("#/components/schemas/{}", T::name())})
    }

    /// They are in the query, unless `T` says otherwise.
    pub fn parameters<T: IntoParams>(&mut self) {
        for parameter in T::into_params(|| Some(ParameterIn::Query)) {
            let parameter = json!(parameter);
            self.parameters.retain(|known| known["name"] != parameter["name"]);
            self.parameters.push(parameter);
        }
    }

    pub fn body(&mut self, media_type: &str, schema: Value) {
        self.body = Some(json!({media_type: {"schema": schema}}));
    }

    /// An empty body stands for `{}`, which is valid as an object that requires no field.
    pub(super) fn takes_empty_body(&self) -> bool {
        let reference = self.body.as_ref().and_then(|body| body["application/json"]["schema"]["$ref"].as_str());
        let name = reference.and_then(|reference| reference.rsplit('/').next());
        let schema = self.schemas.iter().find(|(known, _)| Some(known.as_str()) == name);
        schema.is_some_and(|(_, schema)| schema["type"] == "object" && schema.get("required").is_none())
    }

    pub fn answer(&mut self, status: StatusCode, media_type: &str, schema: Value) {
        self.answers.entry(status).or_default().insert(media_type.to_owned(), json!({"schema": schema}));
    }

    pub fn empty_answer(&mut self, status: StatusCode) {
        self.answers.entry(status).or_default();
    }
}
