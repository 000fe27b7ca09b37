//! What a sandbox may reach.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, OneOfBuilder, RefOr, Schema, Type},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    /// Everything, unless the server has a default policy.
    #[default]
    Bridge,
    None,
    #[serde(untagged)]
    Policy(NetworkPolicy),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NetworkPolicy {
    /// Each is a name, `*.name`, an address or a CIDR range, with an optional `:port`; or `@` and a set's name.
    pub allow: Vec<String>,
    #[serde(default)]
    pub credentials: Vec<Credential>,
}

/// A header that is set on requests to one origin, outside the sandbox.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    /// Such as `https://git.example.com`. With no scheme, it is `https`.
    pub origin: String,
    pub header: String,
    /// It is never shown. Leave it out to keep the one that this origin and header have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}

/// A connection that a policy refused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Denial {
    pub host: String,
    pub port: u16,
    pub reason: String,
    /// The entry of `allow` that would let it through, if one would.
    pub entry: Option<String>,
}

impl Network {
    pub fn policy(&self) -> Option<&NetworkPolicy> {
        if let Self::Policy(policy) = self { Some(policy) } else { None }
    }

    /// For a container that only Lifeboat works in.
    pub fn without_policy(&self) -> Self {
        if *self == Self::Bridge { Self::Bridge } else { Self::None }
    }
}

/// By hand, since an untagged variant's error would not say what is wrong with a policy.
impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            word if word == "bridge" => Ok(Self::Bridge),
            word if word == "none" => Ok(Self::None),
            policy @ Value::Object(_) => NetworkPolicy::deserialize(policy).map(Self::Policy).map_err(D::Error::custom),
            _ => Err(D::Error::custom("expected `bridge`, `none`, or an object with `allow`")),
        }
    }
}

/// By hand, since the derived schema would give the untagged variant a tag.
impl PartialSchema for Network {
    fn schema() -> RefOr<Schema> {
        let word = ObjectBuilder::new().schema_type(Type::String).enum_values(Some(["bridge", "none"]));
        OneOfBuilder::new().item(word).item(NetworkPolicy::schema()).into()
    }
}

impl ToSchema for Network {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        NetworkPolicy::schemas(schemas);
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {}", self.header, self.origin)
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The sandbox's network policy refused {}:{}: {}.", self.host, self.port, self.reason)
    }
}
