//! Files that are generated from the code and committed, so that a change shows in review.

use std::{collections::BTreeSet, fmt::Write};

use lifeboat_protocol::{Action, Code, error::Audience};
use lifeboat_tests::{Context, Result, TestServer, Value, json, list, repository};
use regex::Regex;

fn assert_current(path: &str, content: &str) -> Result<()> {
    if std::env::var_os("LIFEBOAT_TEST_REWRITE").is_some() {
        std::fs::write(repository(path), content)?;
    }
    let current = std::fs::read_to_string(repository(path))? == content;
    assert!(current, "{path} is stale; rewrite it with `LIFEBOAT_TEST_REWRITE=1 tests/run generated`");
    Ok(())
}

#[tokio::test]
async fn the_committed_openapi_document_is_the_served_one() -> Result<()> {
    let server = TestServer::start().await?;
    assert_current("openapi/lifeboat.json", &format!("{:#}\n", server.get("/openapi.json").await?.ok()?))
}

fn committed_document() -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(repository("openapi/lifeboat.json"))?)?)
}

#[test]
fn every_reference_of_the_document_leads_to_a_schema() -> Result<()> {
    let document = committed_document()?;
    let text = document.to_string();
    let targets = text.split(r##""$ref":"#"##).skip(1).filter_map(|rest| rest.split('"').next());
    let missing: BTreeSet<_> = targets.filter(|target| document.pointer(target).is_none()).collect();
    assert!(missing.is_empty(), "{missing:?}");
    Ok(())
}

/// A validator applies each part of an `allOf` by itself, so one that refuses unknown fields refuses the others'.
#[test]
fn no_action_is_described_in_parts_that_refuse_one_another() -> Result<()> {
    let document = committed_document()?;
    let actions = list(&document["components"]["schemas"]["Action"], "oneOf");
    let kinds: Vec<_> = actions.iter().map(|action| &action["properties"]["kind"]["enum"][0]).collect();
    assert_eq!(json!(kinds), json!(Action::KINDS));
    Ok(())
}

const ERRORS_PREFACE: &str = "\
# Errors

<!-- Generated from protocol/src/error.rs by `LIFEBOAT_TEST_REWRITE=1 tests/run generated`. -->

Every error has a stable `code`. Outside an observation it is `application/problem+json`, whose `detail` names the cause.
`retryable` says whether the same request or task may succeed later, unchanged. The dialects keep their own error shapes.
";

#[test]
fn the_errors_page_lists_every_code() -> Result<()> {
    let mut page = ERRORS_PREFACE.to_owned();
    for (audience, heading, meaning) in [
        (
            Audience::Agent,
            "An agent can act on it",
            "It is the `error` of an observation, sent with status 200, and the conversation goes on. The status below is for routes with\nno observation, such as `files`.",
        ),
        (Audience::Caller, "The request was refused", "Nothing changed."),
        (
            Audience::Person,
            "Only a person can mend it",
            "It reaches the waiting callers, and never a model. A conversation that it stops logs one `error`, and can be resumed.",
        ),
    ] {
        writeln!(
            page,
            "\n## {heading}\n\n{meaning}\n\n| Code | Status | Retryable | Meaning | Remedy |\n|---|---|---|---|---|"
        )?;
        for code in Code::ALL.iter().map(|code| code.meaning()).filter(|code| code.audience == audience) {
            let retryable = if code.retryable { "yes" } else { "no" };
            writeln!(
                page,
                "| `{}` | {} | {retryable} | {} | {} |",
                code.name, code.http_status, code.message, code.remedy
            )?;
        }
    }
    assert_current("docs/errors.md", &page)
}

/// The value of a constant that is a product of numbers and of the file's other constants. A duration is in seconds.
fn value_of(source: &str, name: &str) -> Result<f64> {
    let pattern = Regex::new(&format!(r"const {name}(?:: \w+)? = (?:Duration::from_(secs|millis)\()?([^;)]+)"))?;
    let found = pattern.captures(source).with_context(|| format!("there is no constant {name}"))?;
    let term = |term: &str| match term.split_once("<<") {
        Some((number, shift)) => Ok(number.trim().parse::<f64>()? * 2f64.powi(shift.trim().parse()?)),
        None => term.trim().replace('_', "").parse().or_else(|_| value_of(source, term.trim())),
    };
    let product: f64 = found[2].split('*').map(term).product::<Result<_>>()?;
    Ok(if found.get(1).is_some_and(|unit| unit.as_str() == "millis") { product / 1000.0 } else { product })
}

fn with_commas(number: f64) -> String {
    match number {
        ..1000.0 => number.to_string(),
        _ => format!("{},{:03}", with_commas((number / 1000.0).trunc()), number % 1000.0),
    }
}

#[test]
fn the_limits_page_has_the_figures_of_the_code() -> Result<()> {
    let page = std::fs::read_to_string(repository("docs/limits.md"))?;
    let mut current = page.clone();
    let figures = Regex::new(r"\d[\d,.]*( \w+)?(<!--(\S+) (\w+)-->)")?;
    for found in figures.captures_iter(&page) {
        let unit = found.get(1).map_or("", |unit| unit.as_str());
        let scale = match unit.trim() {
            "" | "bytes" | "s" => 1.0,
            "ms" => 0.001,
            "minutes" => 60.0,
            "days" => 86_400.0,
            "KiB" => 1024.0,
            "MiB" => 1024.0 * 1024.0,
            "GiB" => 1024.0 * 1024.0 * 1024.0,
            other => panic!("{other} is no unit"),
        };
        let value = value_of(&std::fs::read_to_string(repository(&found[3]))?, &found[4])?;
        current = current.replace(&found[0], &format!("{}{unit}{}", with_commas(value / scale), &found[2]));
    }
    assert!(figures.is_match(&page));
    assert_current("docs/limits.md", &current)
}
