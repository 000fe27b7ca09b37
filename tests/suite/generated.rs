//! Files that are generated from the code and committed, so that a change shows in review.

use std::{collections::BTreeSet, fmt::Write};

use lifeboat_protocol::{Action, Code, error::Audience};
use lifeboat_tests::{Result, TestServer, Value, json, list, repository};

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
