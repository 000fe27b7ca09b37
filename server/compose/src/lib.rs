//! Reads Compose files as a project. A key that would have no effect here is refused by name.
//!
//!   bytes -> `yaml` (with `variables`) -> `load` (extends, include, `merge`) -> `project` (with `service`, `mounts`)
//!
//! It does no I/O. What it lacks of the client's files and variables, it asks for.

mod dotenv;
mod load;
mod merge;
mod mounts;
mod project;
mod section;
mod service;
mod task;
#[cfg(test)]
mod tests;
mod variables;
mod words;
mod yaml;

use lifeboat_protocol::{
    Code, Error, Result,
    api::{ComposeAnswer, ComposeRequest, Needs},
};

use self::task::Task;

pub struct Reading {
    pub answer: ComposeAnswer,
    /// With `check_builds`: each service that is built, and its Dockerfile's text.
    pub dockerfiles: Vec<(String, String)>,
}

pub fn read(request: &ComposeRequest) -> Result<Reading> {
    let task = Task::new(request)?;
    let read = load::project(&task).and_then(|document| project::plan(document, &task)).and_then(|mut plan| {
        let dockerfiles = if request.check_builds { project::dockerfiles(&mut plan, &task)? } else { Vec::new() };
        Ok(Reading { answer: ComposeAnswer::Plan(Box::new(plan)), dockerfiles })
    });
    // An error may only come of what is still unknown.
    match task.into_needs() {
        needs if needs == Needs::default() => read,
        needs => Ok(Reading { answer: ComposeAnswer::Needs(needs), dockerfiles: Vec::new() }),
    }
}

fn invalid(detail: impl std::fmt::Display) -> Error {
    Code::InvalidRequest.because(detail)
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Code::Unsupported.because(format!("{what} is not supported"))
}

/// Puts the place of an error before it.
fn at(place: &str) -> impl Fn(Error) -> Error {
    move |error| error.code.because(format!("{place}: {error}"))
}
