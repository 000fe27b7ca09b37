//! One Compose file as a tree, with its anchors, merge keys and variables resolved. YAML 1.2 has no `yes` and no base 60.

use lifeboat_protocol::Result;
use serde_json::{Map, Value};
use serde_norway::Value as Yaml;

use crate::{at, invalid, unsupported, variables::Variables};

#[derive(Default)]
pub struct Document {
    pub top: Map<String, Value>,
    /// The keys that lead to each `!reset` and `!override`: what an earlier file has there does not count.
    pub replaced: Vec<Vec<String>>,
}

struct Converter<'a> {
    variables: &'a Variables<'a>,
    path: Vec<String>,
    replaced: Vec<Vec<String>>,
}

pub fn parse(text: &str, variables: &Variables<'_>) -> Result<Document> {
    let mut converter = Converter { variables, path: Vec::new(), replaced: Vec::new() };
    match converter.convert(serde_norway::from_str(text).map_err(invalid)?)? {
        Value::Object(top) => Ok(Document { top, replaced: converter.replaced }),
        Value::Null => Ok(Document::default()),
        _ => Err(invalid("it is not a mapping")),
    }
}

/// Every scalar but a boolean becomes text, as it would be had it come from a variable.
fn scalar(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) => Some(text.clone()),
        Yaml::Number(number) if number.is_f64() => number.as_f64().map(|number| number.to_string()),
        Yaml::Number(number) => Some(number.to_string()),
        Yaml::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

impl Converter<'_> {
    fn convert(&mut self, value: Yaml) -> Result<Value> {
        Ok(match value {
            Yaml::Null => Value::Null,
            Yaml::Bool(flag) => flag.into(),
            Yaml::Number(_) => scalar(&value).into(),
            Yaml::String(text) => self.variables.fill(&text).map_err(|error| at(&self.path.join("."))(error))?.into(),
            Yaml::Sequence(items) => items.into_iter().map(|item| self.convert(item)).collect::<Result<_>>()?,
            Yaml::Mapping(mapping) => self.mapping(mapping)?.into(),
            Yaml::Tagged(tagged) if tagged.tag == "override" => {
                self.replaced.push(self.path.clone());
                self.convert(tagged.value)?
            }
            Yaml::Tagged(tagged) => {
                return Err(unsupported(format!("the tag `{}` in {}", tagged.tag, self.path.join("."))));
            }
        })
    }

    fn mapping(&mut self, mut mapping: serde_norway::Mapping) -> Result<Map<String, Value>> {
        let merged = match mapping.shift_remove("<<") {
            Some(Yaml::Sequence(several)) => several,
            one => Vec::from_iter(one),
        };
        let mut map = Map::new();
        for (key, value) in mapping {
            let key = scalar(&key).ok_or_else(|| invalid(format!("{}: a key is not text", self.path.join("."))))?;
            self.path.push(key.clone());
            if matches!(&value, Yaml::Tagged(tagged) if tagged.tag == "reset") {
                self.replaced.push(self.path.clone());
            } else {
                map.insert(key, self.convert(value)?);
            }
            self.path.pop();
        }
        for other in merged {
            let Value::Object(other) = self.convert(other)? else {
                return Err(invalid(format!("{}: `<<` needs a mapping", self.path.join("."))));
            };
            for (key, value) in other {
                map.entry(key).or_insert(value);
            }
        }
        Ok(map)
    }
}
