//! Holds what a stream's caller was told against its log, and against what happened in its sandbox.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use lifeboat_tests::{Context, Result, Value, eventually_some, list, text};

use crate::{
    Tally,
    stream::{OUTSIDE_WAS_LOST, Stream, line_of},
};

pub async fn check(stream: &Stream, tally: &mut Tally) -> Result<()> {
    let answers = stream.answers.take();
    let rolled_back = stream.rolled_back.take();
    let wiped = stream.wiped.take();
    let written = times_written(stream, answers.len()).await?;
    let log = stream.sandbox.log().await?;
    let outcomes = logged_outcomes(&log)?;
    ensure!(outcomes.keys().all(|line| *line < answers.len()), "the log has a line that was never sent");

    // Whether the loss of the file outside the workspace would come as no surprise to the caller.
    let mut was_warned = false;
    for (line, (answer, times)) in answers.iter().zip(written).enumerate() {
        let is_rolled_back = rolled_back.iter().any(|lines| lines.contains(&line));
        let logged = outcomes.get(&line).copied();
        if !is_rolled_back {
            let logged = logged.with_context(|| format!("line {line} is not in the log"))?;
            let agrees = if answer.is_null() { logged["status"] == "interrupted" } else { answer == logged };
            ensure!(agrees, "line {line}: the caller got {answer}, the log has {logged}");
        }
        ensure!(times <= 1, "line {line} was written {times} times; the caller got {answer}");
        let told: Vec<_> = logged.into_iter().chain([answer]).filter(|outcome| !outcome.is_null()).collect();
        let wipe = wiped.iter().find(|lines| lines.contains(&line));
        let is_named_as_lost = wipe.is_some_and(|lines| {
            let until_next_completed = answers.iter().skip(lines.end() + 1).position(|it| it["status"] == "completed");
            let last = until_next_completed.map_or(answers.len(), |more| lines.end() + 1 + more);
            outcomes.range(line..=last).any(|(_, outcome)| names_loss(outcome, "workspace"))
                || answers.iter().take(last + 1).skip(line).any(|answer| names_loss(answer, "workspace"))
        });
        let is_lost = times == 0 && answer["status"] == "completed" && is_named_as_lost;
        *tally.entry("actions that were unsaved at a wipe, and named as lost".into()).or_default() +=
            usize::from(is_lost);
        for outcome in told.iter().filter(|_| !is_lost) {
            let was_wiped = wiped.iter().any(|lines| *lines.start() <= line);
            ensure!(
                was_wiped || !names_loss(outcome, "workspace"),
                "the workspace was never removed, yet the outcome is {outcome}"
            );
            check_outcome(outcome, times).with_context(|| format!("line {line}"))?;
        }

        let warns = is_rolled_back || told.iter().any(|outcome| names_loss(outcome, "files_outside_workspace"));
        let found_loss = ["output", "stdout"].iter().any(|field| text(answer, field).contains(OUTSIDE_WAS_LOST));
        ensure!(!found_loss || warns || was_warned, "line {line} found a file lost that no notice named: {answer}");
        // An action that ended before a loss may carry its notice.
        was_warned = warns || (was_warned && answer["status"] != "completed");

        let status = told.last().map_or("interrupted", |outcome| text(outcome, "status"));
        *tally.entry(format!("actions {status}")).or_default() += 1;
        *tally.entry("actions that a backup did not hold".into()).or_default() += usize::from(logged.is_none());
    }
    for recovery in of_kind(&log, "recovery") {
        ensure!(recovery["cause"] != "oom", "the guest ran out of memory: {recovery}");
        *tally.entry(format!("recoveries by {}", text(recovery, "method"))).or_default() += 1;
    }
    *tally.entry("recoveries exhausted".into()).or_default() += of_kind(&log, "error").count();
    Ok(())
}

fn check_outcome(outcome: &Value, times_written: usize) -> Result<()> {
    match (text(outcome, "status"), times_written) {
        ("completed", 1) if outcome["exit_code"] == 0 => Ok(()),
        ("interrupted", _) => Ok(()),
        _ => bail!("it was written {times_written} times, and its outcome is {outcome}"),
    }
}

fn names_loss(outcome: &Value, loss: &str) -> bool {
    list(outcome, "recoveries").iter().any(|notice| list(notice, "lost").iter().any(|lost| lost == loss))
}

fn of_kind<'a>(log: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    log.iter().filter(move |event| event["kind"] == kind)
}

async fn times_written(stream: &Stream, lines: usize) -> Result<Vec<usize>> {
    let file = eventually_some("the lines can be read", async || {
        Ok(Some(stream.sandbox.download("lines").await?).filter(|reply| reply.status == 200))
    });
    let mut written = vec![0; lines];
    for line in file.await?.text().lines() {
        let number: usize = line.parse().with_context(|| format!("a torn line: {line:?}"))?;
        *written.get_mut(number).with_context(|| format!("line {number} was never asked for"))? += 1;
    }
    Ok(written)
}

/// By line. It fails unless the log has no gap, each line at most once, and one outcome for each action.
fn logged_outcomes(log: &[Value]) -> Result<BTreeMap<usize, &Value>> {
    ensure!(log.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "the log has a gap");
    let mut by_action = BTreeMap::new();
    for outcome in of_kind(log, "observation").map(|event| &event["observation"]) {
        ensure!(by_action.insert(text(outcome, "action_id"), outcome).is_none(), "a second outcome: {outcome}");
    }
    let mut by_line = BTreeMap::new();
    for event in of_kind(log, "action") {
        let line = line_of(&event["action"]).with_context(|| format!("an action that was never sent: {event}"))?;
        let outcome =
            by_action.remove(text(event, "action_id")).with_context(|| format!("line {line} has no outcome"))?;
        ensure!(by_line.insert(line, outcome).is_none(), "line {line} is in the log twice");
    }
    ensure!(by_action.is_empty(), "outcomes of no action: {by_action:?}");
    Ok(by_line)
}
