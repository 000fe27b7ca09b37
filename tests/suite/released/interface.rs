//! The OpenAPI document may only grow: what a client of a release sends is still taken, and what it reads still comes.

use lifeboat_tests::{Result, TestServer, Value, json, list, repository, text};

use super::{being_released, releases};

/// Deeper than any schema but one that holds itself.
const DEPTH: usize = 40;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Request,
    Answer,
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The forms that a value may take, each of one type, and with no `$ref`, `oneOf`, `anyOf` or `allOf` at its top.
fn forms(document: &Value, schema: &Value) -> Vec<Value> {
    let target = schema["$ref"].as_str().and_then(|name| document.pointer(name.strip_prefix('#')?));
    let choices = [list(schema, "oneOf"), list(schema, "anyOf")].concat();
    if let Some(target) = target {
        forms(document, target)
    } else if !choices.is_empty() {
        choices.iter().flat_map(|choice| forms(document, choice)).collect()
    } else if let Some(parts) = schema["allOf"].as_array() {
        parts.iter().fold(vec![json!({})], |so_far, part| {
            let more = forms(document, part);
            so_far.iter().flat_map(|one| more.iter().map(|other| both(one, other))).collect()
        })
    } else if let Some(types) = schema["type"].as_array() {
        types.iter().map(|kind| both(schema, &json!({"type": kind}))).collect()
    } else {
        vec![schema.clone()]
    }
}

fn both(one: &Value, other: &Value) -> Value {
    let mut merged = one.clone();
    for (keyword, value) in entries(other) {
        match keyword.as_str() {
            "properties" => entries(value).for_each(|(name, field)| merged[keyword][name] = field.clone()),
            "required" => merged[keyword] = [list(one, keyword), list(other, keyword)].concat().into(),
            _ => merged[keyword] = value.clone(),
        }
    }
    merged
}

/// The constant that tells a form from its siblings, such as an action's `kind`.
fn tag(form: &Value) -> Option<&str> {
    let constant = |name: &Value| match list(&form["properties"][name.as_str()?], "enum") {
        [only] => only.as_str(),
        _ => None,
    };
    list(form, "required").iter().find_map(constant)
}

/// A form with no type takes any value.
fn covers(wide: &Value, narrow: &Value) -> bool {
    wide["type"].is_null()
        || wide["type"] == narrow["type"]
        || (wide["type"] == "number" && narrow["type"] == "integer")
}

struct Comparison<'a> {
    old: &'a Value,
    new: &'a Value,
}

impl Comparison<'_> {
    fn breaks(&self) -> Vec<String> {
        let mut found = Vec::new();
        for (path, operations) in entries(&self.old["paths"]) {
            for (method, old) in entries(operations) {
                found.extend(self.operation(old, &self.new["paths"][path][method], &format!("{method} {path}")));
            }
        }
        found
    }

    fn operation(&self, old: &Value, new: &Value, at: &str) -> Vec<String> {
        if new.is_null() {
            return vec![format!("{at} is gone")];
        }
        // A release that said nothing of a peer's route but its path promised no more than that.
        if old["responses"].get("2XX").is_some() {
            return Vec::new();
        }
        let mut found = self.schema(&inputs(old), &inputs(new), Way::Request, at);
        if old["security"] == json!([{}]) && new["security"] != json!([{}]) {
            found.push(format!("{at} now needs a key"));
        }
        if old["x-repeat"].as_str().is_some_and(|was| was != "never" && new["x-repeat"] != was) {
            found.push(format!("{at} can no longer be repeated {}", text(old, "x-repeat")));
        }
        found.extend(self.content(&old["requestBody"], &new["requestBody"], Way::Request, &format!("{at} body")));
        for (status, answer) in entries(&old["responses"]) {
            match new["responses"].get(status) {
                Some(now) => found.extend(self.content(answer, now, Way::Answer, &format!("{at} {status}"))),
                None => found.push(format!("{at} {status} is gone")),
            }
        }
        found
    }

    fn content(&self, old: &Value, new: &Value, way: Way, at: &str) -> Vec<String> {
        let compare = |(media_type, old): (&String, &Value)| match new["content"].get(media_type) {
            Some(new) => self.schema(&old["schema"], &new["schema"], way, at),
            None => vec![format!("{at} is no longer {media_type}")],
        };
        entries(&old["content"]).flat_map(compare).collect()
    }

    fn schema(&self, old: &Value, new: &Value, way: Way, at: &str) -> Vec<String> {
        if at.matches(['.', '[']).count() > DEPTH {
            return Vec::new();
        }
        let olds = forms(self.old, old);
        let news = forms(self.new, new);
        let mut found = Vec::new();
        // A reader loses nothing if a null stops coming.
        for old in olds.iter().filter(|old| way == Way::Request || old["type"] != "null") {
            let at = tag(old).map_or_else(|| at.to_owned(), |tag| format!("{at}({tag})"));
            let fits = |new: &&Value| covers(new, old) || (way == Way::Answer && covers(old, new));
            let heirs = news.iter().filter(fits).filter(|new| tag(new) == tag(old));
            let closest = heirs.map(|new| self.form(old, new, way, &at)).min_by_key(Vec::len);
            found.extend(closest.unwrap_or_else(|| vec![format!("{at} can no longer be {}", old["type"])]));
        }
        let strangers = news.iter().filter(|new| way == Way::Answer && !olds.iter().any(|old| covers(old, new)));
        found.extend(strangers.map(|new| format!("{at} may now be {}", new["type"])));
        found
    }

    fn form(&self, old: &Value, new: &Value, way: Way, at: &str) -> Vec<String> {
        let mut found = Vec::new();
        if new["enum"].is_array() {
            let lost = list(old, "enum").iter().filter(|value| !list(new, "enum").contains(value));
            found.extend(lost.map(|value| format!("{at} can no longer be {value}")));
        }
        let (demands, assured, change) = match way {
            Way::Request => (new, old, "is now required"),
            Way::Answer => (old, new, "may now be absent"),
        };
        let unmet = list(demands, "required").iter().filter(|name| !list(assured, "required").contains(name));
        found.extend(unmet.map(|name| format!("{at}.{} {change}", name.as_str().unwrap_or_default())));
        if way == Way::Request {
            found.extend(tightened(old, new).map(|keyword| format!("{at} has a stricter {keyword}")));
        }
        for (name, field) in entries(&old["properties"]) {
            match new["properties"].get(name) {
                Some(now) => found.extend(self.schema(field, now, way, &format!("{at}.{name}"))),
                None => found.push(format!("{at}.{name} is gone")),
            }
        }
        for members in ["items", "additionalProperties"].into_iter().filter(|members| old[members].is_object()) {
            found.extend(self.schema(&old[members], &new[members], way, &format!("{at}[]")));
        }
        found
    }
}

fn tightened<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = &'a String> {
    entries(new).filter_map(move |(keyword, now)| {
        let was = &old[keyword];
        let is_stricter = match keyword.as_str() {
            "minimum" | "exclusiveMinimum" | "minLength" | "minItems" => now.as_f64() > was.as_f64(),
            "maximum" | "exclusiveMaximum" | "maxLength" | "maxItems" => was.is_null() || now.as_f64() < was.as_f64(),
            "format" => now != was && !(was == "int32" && now == "int64"),
            "pattern" | "const" => now != was,
            "enum" => was.is_null(),
            "additionalProperties" => now == false && was != false,
            _ => false,
        };
        is_stricter.then_some(keyword)
    })
}

/// An operation's parameters as the fields of one object, which also says whether a body is needed.
fn inputs(operation: &Value) -> Value {
    let name = |parameter: &Value| format!("{}:{}", text(parameter, "in"), text(parameter, "name"));
    let parameters = list(operation, "parameters").iter();
    let required = parameters.clone().filter(|parameter| parameter["required"] == true).map(name);
    let body = (operation["requestBody"]["required"] == true).then(|| "body".to_owned());
    let fields = parameters.map(|parameter| (name(parameter), parameter["schema"].clone()));
    json!({"type": "object", "properties": Value::from_iter(fields), "required": Value::from_iter(required.chain(body))})
}

/// Without what only people read. A field may have such a name too, but its schema is no string.
fn bare(value: &Value) -> Value {
    let is_prose = |key: &str, value: &Value| value.is_string() && ["description", "summary"].contains(&key);
    match value {
        Value::Object(_) => entries(value).filter(|(k, v)| !is_prose(k, v)).map(|(k, v)| (k, bare(v))).collect(),
        Value::Array(items) => items.iter().map(bare).collect(),
        other => other.clone(),
    }
}

/// A path or a schema to a line.
fn baseline(document: &Value) -> String {
    let lines = |object: &Value| {
        entries(&bare(object)).map(|(name, value)| format!("{name:?}:{value}")).collect::<Vec<_>>().join(",\n")
    };
    let paths = lines(&document["paths"]);
    let schemas = lines(&document["components"]["schemas"]);
    format!("{{\"paths\":{{\n{paths}\n}},\"components\":{{\"schemas\":{{\n{schemas}\n}}}}}}\n")
}

#[tokio::test]
async fn the_served_document_breaks_no_client_of_a_release() -> Result<()> {
    let new = TestServer::start().await?.get("/openapi.json").await?.ok()?;
    if let Some(folder) = being_released()? {
        std::fs::write(folder.join("interface.json"), baseline(&new))?;
    }
    for release in releases()? {
        let old = serde_json::from_slice(&std::fs::read(release.join("interface.json"))?)?;
        let mut breaks = Comparison { old: &old, new: &new }.breaks();
        // Only a runtime that was given a policy shows one, and no client of 0.1.0 gives any.
        breaks.retain(|found| !found.ends_with(".network may now be \"object\""));
        assert!(breaks.is_empty(), "against {}:\n{}", release.display(), breaks.join("\n"));
    }
    Ok(())
}

#[test]
fn each_kind_of_break_is_caught_and_no_addition_is() -> Result<()> {
    let mut document: Value = serde_json::from_slice(&std::fs::read(repository("openapi/lifeboat.json"))?)?;
    let kept = ["/health", "/api/runtimes", "/api/runtimes/{id}/files", "/api/actions"];
    document["paths"] = kept.into_iter().map(|path| (path, document["paths"][path].clone())).collect();
    let old = serde_json::from_str(&baseline(&document))?;
    let files = "/paths/~1api~1runtimes~1{id}~1files";
    let create = "/paths/~1api~1runtimes/post";
    let [spec, info, network, action] =
        ["RuntimeSpec", "RuntimeInfo", "Network/oneOf/0", "Action"].map(|name| format!("/components/schemas/{name}"));
    let spec_fields = format!("{spec}/properties");
    let info_fields = format!("{info}/properties");
    let cases: [(&str, &str, Option<Value>, &str); 20] = [
        (files, "put", None, "put /api/runtimes/{id}/files is gone"),
        (&format!("{files}/get"), "parameters", Some(json!([])), "query:path is gone"),
        (&format!("{create}/parameters/0"), "required", Some(json!(true)), "Idempotency-Key is now required"),
        (&format!("{create}/responses"), "201", None, "201 is gone"),
        (create, "x-repeat", Some(json!("never")), "can no longer be repeated with the same Idempotency-Key"),
        ("/paths/~1health/get", "security", None, "now needs a key"),
        (&spec_fields, "cpus", None, "body.cpus is gone"),
        (&spec, "required", Some(json!(["image"])), "body.image is now required"),
        (&spec_fields, "image", Some(json!({"type": "string"})), "body.image can no longer be \"null\""),
        (&spec_fields, "cpus", Some(json!({"type": ["integer", "null"]})), "body.cpus can no longer be \"number\""),
        (&format!("{spec_fields}/pids"), "maximum", Some(json!(9)), "body.pids has a stricter maximum"),
        (&format!("{spec_fields}/persist"), "items", Some(json!({"type": "integer"})), "body.persist[] can no longer"),
        (&network, "enum", Some(json!(["bridge"])), "body.network can no longer be \"none\""),
        (&format!("{action}/oneOf/0/properties/kind"), "enum", Some(json!(["walk"])), "body(run) can no longer"),
        (&info_fields, "key", None, "201.key is gone"),
        (&info, "required", Some(json!([])), "201.key may now be absent"),
        (&info_fields, "key", Some(json!({"type": ["string", "null"]})), "201.key may now be \"null\""),
        (&spec_fields, "gpus", Some(json!({"type": "integer"})), ""),
        (&info_fields, "gpus", Some(json!({"type": "integer"})), ""),
        (&network, "enum", Some(json!(["bridge", "none", "private"])), ""),
    ];
    for (place, key, value, expected) in cases {
        let mut new = document.clone();
        let object = new.pointer_mut(place).and_then(Value::as_object_mut).expect(place);
        match value {
            Some(value) => object.insert(key.into(), value),
            None => object.remove(key),
        };
        let found = Comparison { old: &old, new: &new }.breaks().join("\n");
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{place}/{key}: {found}");
    }
    Ok(())
}
