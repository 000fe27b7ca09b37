//! `.env` and `env_file`. The crates for this format fill variables in from the server's own environment.

use std::{collections::BTreeMap, sync::LazyLock};

use lifeboat_protocol::Result;
use regex::{Captures, Regex};

use crate::{at, invalid, variables::Variables};

pub fn parse(text: &str, variables: &Variables<'_>) -> Result<BTreeMap<String, String>> {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?x) \A (?: \s+ | \#.* | (?:export[\ \t]+)? (?<name>[\w.\[\]-]+) [\ \t]*
            (?: [=:] (?: [\ \t]* '(?<single>(?:\\'|[^'])*)'
                       | [\ \t]* "(?<double>(?:[^"\\]|\\(?s:.))*)"
                       | (?<bare>.*) )
              | \n | \z ) )"#;
        Regex::new(pattern).expect("it is a valid pattern")
    });
    let mut known = variables.clone();
    let mut found = BTreeMap::new();
    let mut rest = text;
    while !rest.is_empty() {
        let line = || format!("line {}", 1 + text[..text.len() - rest.len()].matches('\n').count());
        let entry = ENTRY.captures(rest).ok_or_else(|| invalid(format!("{} is not NAME=value", line())))?;
        if let Some(name) = entry.name("name").map(|name| name.as_str())
            && let Some(value) = value_of(name, &entry, &known).map_err(|error| at(&line())(error))?
        {
            known.defaults.insert(name.to_owned(), value.clone());
            found.insert(name.to_owned(), value);
        }
        rest = &rest[entry[0].len()..];
    }
    Ok(found)
}

/// A name that stands alone has the client's value, if there is one.
fn value_of(name: &str, entry: &Captures<'_>, known: &Variables<'_>) -> Result<Option<String>> {
    let part = |name| entry.name(name).map(|found| found.as_str());
    match (part("single"), part("double"), part("bare")) {
        (Some(single), ..) => Ok(Some(single.replace("\\'", "'"))),
        (_, Some(double), _) => known.fill(&unescape(double)).map(Some),
        (.., Some(bare)) if bare.trim_start().starts_with(['"', '\'']) => Err(invalid("its quote is never closed")),
        (.., Some(bare)) => known.fill(bare.split(" #").next().unwrap_or_default().trim()).map(Some),
        _ => Ok(known.get(name)),
    }
}

fn unescape(text: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"\\[nrt$"\\]"#).expect("it is a valid pattern"));
    let meaning = |found: &Captures<'_>| match &found[0] {
        r"\n" => "\n",
        r"\r" => "\r",
        r"\t" => "\t",
        r"\$" => "$$",
        r"\\" => r"\",
        _ => "\"",
    };
    ESCAPE.replace_all(text, meaning).into_owned()
}
