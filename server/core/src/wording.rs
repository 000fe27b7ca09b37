//! An outcome in words, for a model or a protocol that has no field for what Lifeboat has to say.
//!
//! Each function gives sentences, and [`bracketed`] sets them apart from what a program printed.

use lifeboat_protocol::{Observation, Remark, Status};

/// What a reader can do about a command that was left running, in terms of the tools that it has.
pub struct Controls {
    pub while_working: &'static str,
    pub at_a_prompt: &'static str,
}

/// A line each.
pub fn bracketed(sentences: impl IntoIterator<Item = String>) -> String {
    sentences.into_iter().map(|sentence| format!("[{sentence}]\n")).collect()
}

/// `text`, and then `lines` from a line of their own.
pub fn followed_by(text: &str, lines: &str) -> String {
    let line_end = if lines.is_empty() || text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    format!("{text}{line_end}{lines}")
}

/// What happened to the action, or was done for it, that neither its status nor its output shows.
pub fn remarks(observation: &Observation) -> Vec<String> {
    let memory = observation.oom_killed.then(|| "A process was killed because the sandbox ran out of memory.".into());
    memory.into_iter().chain(observation.notes.iter().cloned()).collect()
}

/// For a command that was left running: where its output goes, and what its kind of command usually needs.
pub fn advice(observation: &Observation) -> Vec<String> {
    observation.all_remarks().iter().filter(|remark| remark.is_suggestion()).filter_map(Remark::sentence).collect()
}

/// For a protocol that has its own way to give an exit code and a timeout: the failure, if any, and the remarks.
pub fn failure_and_remarks(observation: &Observation) -> String {
    let failure = observation.error.iter().map(|error| format!("The command did not finish: {}.", error.message));
    bracketed(failure.chain(remarks(observation)))
}

/// What is missing from the output, and where to find it.
pub fn omissions(observation: &Observation) -> Vec<String> {
    let cut = observation.truncated.then(|| match &observation.log_path {
        Some(path) if observation.next_offset.is_none() => format!("Some output is left out. All of it is in {path}."),
        _ => "Some output is left out.".to_owned(),
    });
    let more = observation.next_offset.map(|offset| format!("The job's output goes on at offset {offset}."));
    cut.into_iter().chain(more).collect()
}

/// How the action ended. `None` for a success that has no exit code.
pub fn ending(observation: &Observation, controls: &Controls) -> Option<String> {
    if let Some(error) = &observation.error {
        return Some(format!("{} Details: {}", error.code.meaning().message, error.message));
    }
    match observation.status {
        Status::Running if observation.jobs.is_some() => Some("The job is still running.".to_owned()),
        Status::Running => Some(format!("The command is still running. {}", controls.while_working)),
        Status::WaitingForInput => Some(format!("The command is waiting for input. {}", controls.at_a_prompt)),
        Status::TimedOut => Some("It was stopped at its timeout.".to_owned()),
        Status::Completed | Status::Failed | Status::Interrupted => {
            observation.exit_code.map(|code| format!("Exit code {code}."))
        }
    }
}

/// All that follows the output, for a model that is shown nothing but text.
pub fn afterword(observation: &Observation, controls: &Controls) -> String {
    bracketed(remarks(observation).into_iter().chain(omissions(observation)).chain(ending(observation, controls)))
}
