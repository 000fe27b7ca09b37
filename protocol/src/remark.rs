//! What an outcome has to say besides its status and its output. Code decides by the fact; words are made for a reader.

use serde::{Deserialize, Serialize};

use crate::secret::HIDDEN;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Remark {
    /// An `input` came after its command's end.
    NotTyped,
    /// The command goes on, and `poll`, `input` and `interrupt` reach it.
    LeftRunning {
        at_prompt: bool,
    },
    /// Where the output of a command that goes on is written.
    LoggedTo {
        path: String,
    },
    /// From the timeout profile of a command that goes on.
    Advice {
        text: String,
    },
    AnsweredInstaller {
        question: String,
    },
    /// An install was stopped at its question, and this was run in its place.
    RanAgain {
        command: String,
    },
    ShellEnded,
    /// The shell's saved state or its start-up file ended it, or hung it.
    BareShell,
    /// The shell's state could not be saved, so this one lacks it.
    ShellStateLost,
    /// The command holds the mask of a secret, and not its value.
    MaskInCommand,
    /// Masks in the text were written as the secrets that the file had there.
    SecretsKept,
    /// The first lines on which the old text of an `edit` occurs. The error has the words.
    NotUnique {
        lines: Vec<u64>,
    },
    CannotUndo {
        reason: String,
    },
    /// The interpreter ended during this cell, or with `before_cell` since the last one.
    InterpreterEnded {
        how: String,
        before_cell: bool,
    },
    JobWillNotRestart,
    /// The start of what `job_output` asked for is no longer kept.
    OutputDropped {
        bytes: u64,
    },
    /// The outcome could not be handed over whole, so only its status and the end of its output are known.
    OutcomeTooLarge,
    /// It may be replayed, and the count of its starts under an earlier server was lost with the journal.
    StartsUncounted,
    SecretNotLookedUp {
        name: String,
        reason: String,
        last_value_used: bool,
    },
    McpServerRestarted,
    McpSessionRenewed,
    /// Its cookies, local storage and tabs were put back.
    BrowserRestarted,
    /// The history lacks the latest changes to files.
    Unsaved {
        reason: String,
    },
    /// Words that no code decides by.
    Note {
        text: String,
    },
}

impl Remark {
    /// For any reader, such as a model with tools of its own: no action is named. `None` where the status or the error
    /// says as much.
    pub fn sentence(&self) -> Option<String> {
        Some(match self {
            Self::LeftRunning { .. } | Self::NotUnique { .. } => return None,
            Self::NotTyped => "The command had already ended, so the text was not typed.".into(),
            Self::LoggedTo { path } => format!("Its whole output is in {path}."),
            Self::Advice { text } | Self::Note { text } => text.clone(),
            Self::AnsweredInstaller { question } => format!("Answered `y` to the installer's question: {question}"),
            Self::RanAgain { command } => {
                format!("The command was blocked on a prompt, so it was stopped and run again as: {command}")
            }
            Self::ShellEnded => {
                "The shell ended. The next command gets a new one, in the state from before this command.".into()
            }
            Self::BareShell => {
                "The shell did not start from its saved state or `~/.bashrc`, so a bare one was started.".into()
            }
            Self::ShellStateLost => {
                "This is a new shell. The last one's variables, functions and options could not be saved.".into()
            }
            Self::MaskInCommand => {
                format!("`{HIDDEN}` in the command was taken as it is, not as a secret. Use the secret's variable.")
            }
            Self::SecretsKept => format!("Where the text had `{HIDDEN}`, the file keeps its secret."),
            Self::CannotUndo { reason } => {
                format!("The old contents could not be kept, so this cannot be undone: {reason}")
            }
            Self::InterpreterEnded { how, before_cell: true } => {
                format!("The last interpreter {how}. Its variables are gone; this is a fresh one.")
            }
            Self::InterpreterEnded { how, before_cell: false } => {
                format!("The interpreter {how}. Its variables are gone; the next cell gets a fresh one.")
            }
            Self::Unsaved { reason } => {
                format!("The latest changes to files are unsaved, and may be lost with the container: {reason}")
            }
            Self::JobWillNotRestart => {
                "The job will not restart, since its request holds a secret. Use the secret's variable instead.".into()
            }
            Self::OutputDropped { bytes } => format!("The {bytes} bytes before this output are no longer kept."),
            Self::OutcomeTooLarge => {
                "The outcome was too large to hand over, so most of the output is left out.".into()
            }
            Self::StartsUncounted => {
                "The record of its earlier starts was lost, so it may have run more often than `attempts` says.".into()
            }
            Self::SecretNotLookedUp { name, reason, last_value_used } => {
                let instead = if *last_value_used { "its last value was used" } else { "it is not set" };
                format!("The secret {name} could not be looked up ({reason}), so {instead}.")
            }
            Self::BrowserRestarted => "The browser was started again with its cookies, and its tabs were loaded anew. \
                                       What was typed into them, and the numbers of their elements, are gone."
                .into(),
            Self::McpServerRestarted => "The MCP server was started anew, because its secrets changed.".into(),
            Self::McpSessionRenewed => {
                "The session with the MCP server had ended, so this is a new one, without the last one's state.".into()
            }
        })
    }

    /// It says what to do about a command that was left running, and not what happened.
    pub fn is_suggestion(&self) -> bool {
        matches!(self, Self::LeftRunning { .. } | Self::LoggedTo { .. } | Self::Advice { .. })
    }

    pub(crate) fn note(&self) -> Option<String> {
        self.sentence().filter(|_| !self.is_suggestion())
    }

    /// For a caller who sends actions.
    pub(crate) fn suggestions(&self) -> Vec<String> {
        let Self::LeftRunning { at_prompt } = self else {
            return self.sentence().filter(|_| self.is_suggestion()).into_iter().collect();
        };
        let go_on = if *at_prompt {
            r#"Answer it with {"kind": "input", "text": "y\n"}, or whatever it asks for; "\u0004" ends its input."#
        } else {
            r#"Wait for it with {"kind": "poll", "timeout": 60}."#
        };
        let stop = r#"Stop it with {"kind": "interrupt"}."#;
        let work_meanwhile = r#"To work meanwhile, give `run` another "shell" name."#;
        vec![go_on.into(), stop.into(), work_meanwhile.into()]
    }

    /// Reads the words that release 0.1.0 stored, and that its guests still send. They never change.
    pub(crate) fn of_first_release(notes: &[String], suggestions: &[String]) -> Vec<Self> {
        let mut remarks = Vec::new();
        if let [go_on, _stop, _work_meanwhile, rest @ ..] = suggestions {
            remarks.push(Self::LeftRunning { at_prompt: go_on.starts_with("Answer it") });
            remarks.extend(rest.iter().map(|text| {
                match text.strip_prefix("Its whole output is in ").and_then(|rest| rest.strip_suffix('.')) {
                    Some(path) => Self::LoggedTo { path: path.into() },
                    None => Self::Advice { text: text.clone() },
                }
            }));
        }
        remarks.extend(notes.iter().map(|text| match text.as_str() {
            "The command had already ended, so the text was not typed." => Self::NotTyped,
            _ => Self::Note { text: text.clone() },
        }));
        remarks
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Observation;

    #[test]
    fn an_outcome_of_the_first_release_gives_the_same_facts_and_can_take_more() {
        let stored = json!({
            "action_id": "00000000-0000-0000-0000-000000000001", "status": "running", "exit_code": null, "output": "",
            "truncated": false, "attempts": 1, "recoveries": [], "error": null,
            "suggestions": [
                "Wait for it with {\"kind\": \"poll\", \"timeout\": 60}.",
                "Stop it with {\"kind\": \"interrupt\"}.",
                "To work meanwhile, give `run` another \"shell\" name.",
                "Its whole output is in /logs/1.log.",
                "Be patient.",
            ],
            "notes": ["The command had already ended, so the text was not typed.", "Something else."],
        });
        let mut old: Observation = serde_json::from_value(stored).unwrap();
        old.remark(Remark::ShellEnded);
        let facts = [
            Remark::LeftRunning { at_prompt: false },
            Remark::LoggedTo { path: "/logs/1.log".into() },
            Remark::Advice { text: "Be patient.".into() },
            Remark::NotTyped,
            Remark::Note { text: "Something else.".into() },
            Remark::ShellEnded,
        ];
        assert_eq!(old.all_remarks(), facts);

        let mut new = Observation::new(old.action_id, old.status);
        facts.into_iter().for_each(|remark| new.remark(remark));
        assert_eq!(new, old);
    }
}
