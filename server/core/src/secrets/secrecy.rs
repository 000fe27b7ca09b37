//! Which parts of a caller's JSON may be shown, or stored in the clear. Whatever is not declared public is secret.

use std::sync::LazyLock;

use lifeboat_protocol::secret::{is_masked, is_plain_word};
use regex::Regex;
use reqwest::Url;
use serde_json::Value;

/// Only texts are ever secret: numbers, switches and the names of fields are shown. A value of another type than its
/// declaration expects is secret as a whole.
#[derive(Clone, Copy)]
pub enum Secrecy {
    /// A text, or a list of texts.
    Public,
    /// Every text at or below it.
    Secret,
    /// Secret, and left out of a copy that is only looked at.
    Unknown,
    /// Its user, password, query and fragment are secret.
    Url,
    /// So is each part of its path that is more than a word, since some services hand out a token there.
    CapabilityUrl,
    /// A program's name. With a blank or a `=` it is a whole command line, and secret.
    Program,
    /// An option's name is public, and so is a reference such as `${TOKEN}`.
    Argument,
    List(&'static Self),
    Object {
        /// Each group of names with its secrecy.
        fields: &'static [(&'static [&'static str], Self)],
        others: &'static Self,
    },
}

impl Secrecy {
    /// An object whose other fields are unknown.
    pub const fn fields(fields: &'static [(&'static [&'static str], Self)]) -> Self {
        Self::Object { fields, others: &Self::Unknown }
    }

    /// An object whose fields are all alike, under any names.
    pub const fn by_name(each: &'static Self) -> Self {
        Self::Object { fields: &[], others: each }
    }

    /// Puts `mask` in place of each secret, and leaves unknown fields out.
    pub fn hide(self, value: &mut Value, mask: &str) {
        self.remove_unknown(value);
        self.each_secret(value, mask, &mut |text, masked| *text = masked);
    }

    /// Visits each text that holds a secret, with what may be shown in its place. An empty `mask` leaves a URL whole
    /// but for its secrets.
    pub fn each_secret(self, value: &mut Value, mask: &str, visit: &mut dyn FnMut(&mut String, String)) {
        match value {
            Value::String(text) => {
                if let Some(masked) = self.masked(text, mask) {
                    visit(text, masked);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.of_item().each_secret(item, mask, visit)),
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(name, field)| self.of_field(name).each_secret(field, mask, visit));
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn remove_unknown(self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.of_item().remove_unknown(item)),
            Value::Object(fields) => fields.retain(|name, field| {
                let secrecy = self.of_field(name);
                secrecy.remove_unknown(field);
                field.is_null() || !matches!(secrecy, Self::Unknown)
            }),
            _ => {}
        }
    }

    fn of_item(self) -> Self {
        match self {
            Self::List(item) => *item,
            Self::Public => Self::Public,
            _ => Self::Secret,
        }
    }

    fn of_field(self, name: &str) -> Self {
        let Self::Object { fields, others } = self else { return Self::Secret };
        fields.iter().find(|(names, _)| names.contains(&name)).map_or(*others, |(_, secrecy)| *secrecy)
    }

    /// `None` if it holds no secret.
    fn masked(self, text: &str, mask: &str) -> Option<String> {
        match self {
            _ if text.trim().is_empty() => None,
            Self::Public => None,
            Self::Url => masked_url(text, mask, |_| true),
            Self::CapabilityUrl => masked_url(text, mask, |part| !is_masked(part) || is_plain_word(part)),
            Self::Program if !text.contains(|letter: char| letter == '=' || letter.is_whitespace()) => None,
            Self::Argument => masked_argument(text, mask),
            Self::Secret | Self::Unknown | Self::Program | Self::List(_) | Self::Object { .. } => Some(mask.to_owned()),
        }
    }
}

fn masked_url(text: &str, mask: &str, is_public: fn(&str) -> bool) -> Option<String> {
    // With a `/` in a password, the rest of it is read as the path.
    let is_clear = |url: &Url| url.origin().is_tuple() && !url.path().contains('@');
    let Some(url) = Url::parse(text.trim()).ok().filter(is_clear) else { return Some(mask.to_owned()) };
    let has_user = !url.username().is_empty() || url.password().is_some();
    let has_query = url.query().is_some() || url.fragment().is_some();
    if !has_user && !has_query && url.path().split('/').all(is_public) {
        return None;
    }
    let path: Vec<_> = url.path().split('/').map(|part| if is_public(part) { part } else { mask }).collect();
    let mut masked = url.origin().ascii_serialization() + &path.join("/");
    if has_query && !mask.is_empty() {
        masked += &format!("?{mask}");
    }
    Some(masked)
}

fn masked_argument(text: &str, mask: &str) -> Option<String> {
    static PUBLIC_START: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^(?:-[A-Za-z]$|--[a-z-]{0,40}(?:$|=))?(?:\$\{[A-Za-z0-9_]+\}$)?";
        Regex::new(pattern).expect("it is a valid pattern")
    });
    let public = PUBLIC_START.find(text).map_or("", |found| found.as_str());
    (public != text).then(|| format!("{public}{mask}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Secrecy::*, *};

    fn hidden(secrecy: Secrecy, mut value: Value) -> Value {
        secrecy.hide(&mut value, "*");
        value
    }

    #[test]
    fn only_what_is_declared_public_is_shown() {
        const DECLARED: Secrecy = Secrecy::fields(&[(&["name", "tags", "odd"], Public), (&["headers"], Secret)]);
        let given = json!({"name": "a", "tags": ["b"], "odd": {"key": "k"}, "headers": {"X": "k", "n": 1}, "new": "k"});
        let shown = json!({"name": "a", "tags": ["b"], "odd": {"key": "*"}, "headers": {"X": "*", "n": 1}});
        assert_eq!(hidden(DECLARED, given), shown);
        assert_eq!(hidden(DECLARED, json!("k")), "*");
    }

    #[test]
    fn an_address_or_a_command_keeps_what_cannot_be_a_credential() {
        for (secrecy, given, shown) in [
            (Url, "HTTP://host:80/v1/gpt-4o-mini", "HTTP://host:80/v1/gpt-4o-mini"),
            (Url, "https://me:key@host/v1?token=key#key", "https://host/v1?*"),
            (Url, "https://me:4417/key@host/v1", "*"),
            (Url, "me:key@host", "*"),
            (CapabilityUrl, "https://host/streamable/s/9f8e7d6c5b4a/mcp", "https://host/streamable/s/*/mcp"),
            (Program, "/usr/bin/npx", "/usr/bin/npx"),
            (Program, "server --token key", "*"),
        ] {
            assert_eq!(hidden(secrecy, json!(given)), shown);
        }
        let arguments =
            json!(["-y", "--token", "key", "--token=key", "-pkey", "${A}", "--a=${A}", "${A:-key}", "--K3y"]);
        let shown = json!(["-y", "--token", "*", "--token=*", "*", "${A}", "--a=${A}", "*", "*"]);
        assert_eq!(hidden(List(&Argument), arguments), shown);
    }
}
