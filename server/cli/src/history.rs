//! `lifeboat history`, `diff` and `rewind`.

use std::str::FromStr;

use anyhow::bail;
use lifeboat_protocol::{
    ActionId,
    api::{self, ChangeKind, ConversationRewind, ConversationRewound, FileChange, Rewound, StepInfo},
};
use reqwest::Method;
use serde_json::json;

use super::{
    client::{Client, Kind},
    events::local,
    project,
    terminal::{self, one_line},
};

/// A step's number, or the action that it follows.
#[derive(Clone, Copy, PartialEq)]
pub enum Point {
    Step(u64),
    After(ActionId),
}

impl FromStr for Point {
    type Err = &'static str;

    fn from_str(given: &str) -> Result<Self, Self::Err> {
        let given = given.trim();
        let point = given.parse().map(Self::Step).or_else(|_| given.parse().map(Self::After));
        point.map_err(|_| "expected a step's number, as `lifeboat history` lists them, or an action's id")
    }
}

impl Point {
    pub fn action_id(self) -> Option<ActionId> {
        if let Self::After(id) = self { Some(id) } else { None }
    }

    pub fn step(self) -> Option<u64> {
        if let Self::Step(number) = self { Some(number) } else { None }
    }

    fn as_query(self, for_step: &'static str, for_action: &'static str) -> (&'static str, String) {
        match self {
            Self::Step(number) => (for_step, number.to_string()),
            Self::After(id) => (for_action, id.to_string()),
        }
    }
}

#[derive(clap::Args)]
pub struct Steps {
    /// A runtime or a conversation [default: the default runtime]
    id: Option<String>,
}

impl Steps {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let runtime = client.sandbox(self.id.as_deref()).await?.runtime_id();
        let steps: Vec<StepInfo> = client.list(&format!("/api/runtimes/{runtime}/history"), &[]).await?;
        if client.json {
            return steps.iter().try_for_each(|step| terminal::print_json(&json!(step)));
        }
        let rows = steps.iter().map(|step| vec![step.step.to_string(), local(step.at, "%F %T"), describe(step)]);
        let headings = ["STEP", "TIME", "AFTER"].map(str::to_owned).to_vec();
        terminal::print_table(&std::iter::once(headings).chain(rows).collect::<Vec<_>>())
    }
}

fn describe(step: &StepInfo) -> String {
    let mut words = match (step.rewound_to, step.actions.first()) {
        (Some(earlier), _) => format!("a rewind to step {earlier}"),
        (None, Some(action)) => action.summary.clone(),
        (None, None) if step.step == 1 => "the start".to_owned(),
        (None, None) => "other work".to_owned(),
    };
    if step.actions.len() > 1 {
        words += &format!(", and {} more that changed nothing", step.actions.len() - 1);
    }
    if step.before_message {
        words += " (before a message)";
    }
    if step.inexact {
        words += " (files were changing)";
    }
    step.omission.iter().fold(words, |words, omission| format!("{words} ({omission})"))
}

#[derive(clap::Args)]
pub struct Diff {
    /// A runtime or a conversation [default: the newest conversation on this folder, else the default runtime]
    id: Option<String>,
    /// Only the changes of this step or action; with --since, those up to it
    #[arg(long, value_name = "STEP")]
    step: Option<Point>,
    /// The changes after this step or action [default: a conversation's start, or a runtime's oldest step]
    #[arg(long, value_name = "STEP")]
    since: Option<Point>,
    /// The folder that the patch covers [default: the working directory]
    #[arg(long, value_name = "DIR", conflicts_with = "names")]
    path: Option<String>,
    /// List every changed file of the sandbox, in place of a patch
    #[arg(long)]
    names: bool,
}

impl Diff {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let id = if self.id.is_some() { self.id } else { project::latest_here(client).await? };
        let target = client.sandbox(id.as_deref()).await?;
        let runtime = format!("/api/runtimes/{}", target.runtime_id());
        let span = [
            self.step.map(|it| it.as_query("step", "action_id")),
            self.since.map(|it| it.as_query("since_step", "since")),
        ];
        let span: Vec<_> = span.iter().flatten().map(|(name, value)| (*name, value.as_str())).collect();
        if self.names || client.json {
            for FileChange { path, change } in client.list(&format!("{runtime}/changes"), &span).await? {
                let letter = match change {
                    ChangeKind::Added => 'A',
                    ChangeKind::Modified => 'M',
                    ChangeKind::Removed => 'D',
                };
                client.show(&json!({"path": path, "change": change}), format!("{letter} {path}"))?;
            }
            return Ok(());
        }
        let folder = self.path.as_deref().or(target.json["workspace"]["working_dir"].as_str());
        let is_its_whole_work = target.kind == Kind::Conversation && span.is_empty() && self.path.is_none();
        let request = || {
            let request = match is_its_whole_work {
                true => client.request(Method::GET, &format!("/api/conversations/{}/patch", target.id())),
                false => {
                    client.request(Method::GET, &format!("{runtime}/patch")).query(&span).query(&[("path", folder)])
                }
            };
            request.query(&[("masked", terminal::stdout_is_terminal())])
        };
        let patch = client.with_retries(|| async { Ok(client.send(request()).await?.text().await?) }).await?;
        if terminal::stdout_is_terminal() {
            return terminal::print(&without_binary_data(&patch));
        }
        // `git apply` needs every byte, a carriage return too.
        terminal::write_raw(patch.as_bytes())
    }
}

/// The data of a binary file end at an empty line.
fn without_binary_data(patch: &str) -> String {
    let mut parts = patch.split("\nGIT binary patch\n");
    let first = parts.next();
    let later = parts.map(|part| part.split_once("\n\n").map_or("", |(_, rest)| rest));
    first.into_iter().chain(later).collect::<Vec<_>>().join("\n(not text)\n")
}

#[derive(clap::Args)]
pub struct Rewind {
    /// A runtime or a conversation
    id: String,
    /// The step or action whose files it is to have. No conversation forgets anything
    #[arg(value_name = "STEP", required_unless_present = "seq", conflicts_with = "seq")]
    to: Option<Point>,
    /// The event of the conversation to go back to, as `lifeboat logs --json` numbers them
    #[arg(long)]
    seq: Option<u64>,
    /// With --seq: whether the files go back too [default: true, unless others use the runtime]
    #[arg(long, value_name = "BOOL", requires = "seq")]
    files: Option<bool>,
}

impl Rewind {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let target = client.sandbox(Some(&self.id)).await?;
        let spinner = terminal::spinner("Rewinding");
        let (answer, files) = match (self.to, self.seq) {
            (Some(to), _) => {
                let to = api::Rewind { action_id: to.action_id(), step: to.step() };
                let rewound: Rewound =
                    client.post(&format!("/api/runtimes/{}/rewind", target.runtime_id()), &to).await?;
                (json!(rewound), Some(rewound))
            }
            (None, Some(seq)) if target.kind == Kind::Conversation => {
                let to = ConversationRewind { seq, files: self.files };
                let rewound: ConversationRewound =
                    client.post(&format!("/api/conversations/{}/rewind", target.id()), &to).await?;
                (json!(rewound), rewound.files)
            }
            (None, _) => bail!("--seq needs a conversation, and `{}` is a runtime", one_line(&self.id)),
        };
        drop(spinner);
        let words = files.map(|Rewound { step, previous_step, .. }| {
            format!("The files are as they were at step {step}. `lifeboat rewind {} {previous_step}` brings the later ones back.", self.id)
        });
        client.show(&answer, words.unwrap_or_else(|| "The conversation went back, and the files stayed.".to_owned()))
    }
}
