//! `apply_patch`: several files' changes in one call. All of the patch is tried before any file is changed.

mod format;

use std::{collections::HashMap, path::Path};

use lifeboat_core::{
    editor::is_for_the_model,
    steps::{Steps, succeeded},
    wording,
};
use lifeboat_protocol::{
    Action, Code, Result,
    action::{Edit, Move, Read, Remove, Stat, Write},
    agent::Answer,
    observation::EntryKind,
};
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::format::{Change, FilePatch};
use super::{
    context::{CallContext, WHOLE_FILE_BYTES, answer},
    schema,
};

const DESCRIPTION: &str = "\
Add, change, move and delete files with one patch. If a part of it does not fit its file, nothing is changed.
*** Begin Patch
*** Add File: new.txt
+each line after a plus
*** Update File: src/old.py
*** Move to: src/only_if_renamed.py
@@ def a_line_above_the_change():
 about three lines that stay, each after a blank
-a line to remove
+a line to add
*** Delete File: unwanted.txt
*** End Patch";
const MOST_FILES: usize = 200;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    patch: String,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("apply_patch", DESCRIPTION)
}

/// The actions that make a patch's changes, each with what the model is told of it.
#[derive(Default)]
struct Plan {
    actions: Vec<(Action, String)>,
    /// The text that each file will have by then; `None` for one that will be gone.
    files: HashMap<String, Option<String>>,
}

fn unfit(why: impl std::fmt::Display) -> lifeboat_protocol::Error {
    Code::InvalidArgument.because(why)
}

pub async fn perform(context: &CallContext<'_>, Arguments { patch }: Arguments) -> Result<Answer> {
    let mut steps = context.steps("patch");
    let mut done = Vec::new();
    let failure = match apply(context, &mut steps, &patch, &mut done).await {
        Ok(()) => None,
        Err(error) if !is_for_the_model(&error) => return Err(error),
        Err(error) if done.is_empty() && error.code != Code::CutOff => Some(format!("Nothing was changed: {error}")),
        Err(error) => Some(format!("The rest of the patch was not applied: {error}")),
    };
    let is_error = failure.is_some();
    let text = context.shortened(&done.into_iter().chain(failure).collect::<Vec<_>>().join("\n"));
    Ok(Answer { notice: steps.take_notice(), is_error, ..answer(text.clone(), &json!({"message": text})) })
}

/// The files are read by actions, so a repeat after a crash makes the same plan, and finds its changes made.
async fn apply(context: &CallContext<'_>, steps: &mut Steps, patch: &str, done: &mut Vec<String>) -> Result<()> {
    let files = format::parse(patch).map_err(unfit)?;
    if files.len() > MOST_FILES {
        return Err(unfit(format!("a patch may change {MOST_FILES} files at most")));
    }
    let mut plan = Plan::default();
    for file in files {
        plan.add(context, steps, file).await?;
    }
    for (index, (action, words)) in plan.actions.into_iter().enumerate() {
        let changed = steps.seen(&format!("change {index}"), action).await?;
        succeeded(&changed)?;
        done.push(words);
        done.extend(wording::remarks(&changed));
    }
    Ok(())
}

impl Plan {
    async fn add(&mut self, context: &CallContext<'_>, steps: &mut Steps, file: FilePatch<'_>) -> Result<()> {
        let path = context.absolute(Some(file.path));
        match file.change {
            Change::Add(content) => {
                self.require_absent(steps, &path).await?;
                self.files.insert(path.clone(), Some(content.clone()));
                // Written over, a file keeps its mode.
                let replaced = self.actions.pop_if(|(last, _)| matches!(last, Action::Remove(it) if it.path == path));
                let words = format!("Added {path}");
                let write = Write { path, content, create_only: replaced.is_none(), ..Write::default() };
                self.actions.push((Action::Write(write), words));
            }
            Change::Delete => {
                if matches!(self.kind_of(steps, &path).await?, None | Some(EntryKind::Directory)) {
                    return Err(unfit(format!("there is no file {path} to delete")));
                }
                self.files.insert(path.clone(), None);
                let words = format!("Deleted {path}");
                self.actions.push((Action::Remove(Remove { path, ..Remove::default() }), words));
            }
            Change::Update { move_to, hunks } => {
                let old = self.text_of(steps, &path).await?;
                let new = format::apply(&old, &hunks).map_err(|why| unfit(format!("{path}: {why}")))?;
                let to = move_to.map(|to| context.absolute(Some(to))).filter(|to| *to != path);
                if old == new && to.is_none() {
                    return Err(unfit(format!("the patch leaves {path} as it is")));
                }
                self.actions.extend(edit(&path, &old, &new).map(|action| (action, format!("Changed {path}"))));
                if let Some(to) = &to {
                    self.require_absent(steps, to).await?;
                    self.files.insert(path.clone(), None);
                    let moving = Move { path: path.clone(), to: to.clone(), ..Move::default() };
                    self.actions.push((Action::Move(moving), format!("Moved {path} to {to}")));
                }
                self.files.insert(to.unwrap_or(path), Some(new));
            }
        }
        Ok(())
    }

    async fn kind_of(&self, steps: &mut Steps, path: &str) -> Result<Option<EntryKind>> {
        if let Some(planned) = self.files.get(path) {
            return Ok(planned.as_ref().map(|_| EntryKind::File));
        }
        let found =
            steps.seen(&format!("stat {path}"), Action::Stat(Stat { path: path.to_owned(), user: None })).await?;
        Ok(found.stat.as_ref().map(|facts| facts.kind))
    }

    async fn require_absent(&self, steps: &mut Steps, path: &str) -> Result<()> {
        for folder in Path::new(path).ancestors().skip(1).filter_map(Path::to_str) {
            match self.kind_of(steps, folder).await? {
                Some(EntryKind::File) => return Err(unfit(format!("{folder} is a file, so there can be no {path}"))),
                Some(_) => break,
                None => {}
            }
        }
        match self.kind_of(steps, path).await? {
            Some(_) => Err(unfit(format!("{path} exists; update it, or delete it earlier in the patch"))),
            None => Ok(()),
        }
    }

    async fn text_of(&self, steps: &mut Steps, path: &str) -> Result<String> {
        if let Some(planned) = self.files.get(path) {
            return planned.clone().ok_or_else(|| unfit(format!("{path} is deleted or moved earlier in the patch")));
        }
        let read = Read { path: path.to_owned(), max_output_bytes: Some(WHOLE_FILE_BYTES), ..Read::default() };
        let file = steps.seen(&format!("read {path}"), Action::Read(read)).await?;
        succeeded(&file)?;
        match file.truncated {
            true => Err(unfit(format!("{path} is larger than {WHOLE_FILE_BYTES} bytes"))),
            false => Ok(file.output.clone()),
        }
    }
}

/// An `edit` keeps the file's encoding, and fails if the file has changed since it was read.
fn edit(path: &str, old: &str, new: &str) -> Option<Action> {
    let path = path.to_owned();
    let (from, to) = format::difference(old, new);
    (old != new).then(|| match old.is_empty() {
        true => Action::Write(Write { path, content: new.to_owned(), ..Write::default() }),
        false => Action::Edit(Edit { path, old: from.to_owned(), new: to.to_owned(), ..Edit::default() }),
    })
}
