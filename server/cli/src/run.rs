//! `lifeboat run`: a command in a persistent shell, seen through to its end.

use std::time::Duration;

use anyhow::{Context, ensure};
use lifeboat_protocol::{
    Action, ActionId, Observation, Status,
    action::{self, DEFAULT_SHELL, Input, Poll},
    limits::{COMMAND_BYTES, MAX_OUTPUT_BYTES},
    observation::Live,
    quote,
};

use super::{
    client::{Client, Item, Log},
    flags::amount,
    outcome::{Accepted, exit_code, remark_on},
    terminal::{self, Keyboard, Signals, tell},
    transcript::Transcript,
    watch,
};

/// Between looks at a command that waits for a person, and may give up by itself.
const PROMPT_POLL: Duration = Duration::from_secs(10);
const POLL_SECONDS: f64 = 600.0;
/// While the live stream cannot be used, output comes only with each answer.
const POLL_SECONDS_WHILE_BEHIND: f64 = 1.0;
/// A program that has been given this many ends of file and still reads will never stop.
const ENDS_OF_FILE: u32 = 8;

#[derive(clap::Args)]
pub struct Run {
    /// A runtime or a conversation [default: the default runtime]
    #[arg(long = "in", value_name = "ID")]
    sandbox: Option<String>,
    /// The shell's name; different shells work side by side [default: default, or with --watch, watch]
    #[arg(long, value_name = "NAME")]
    shell: Option<String>,
    /// Stop the command after this long. It then gets no input
    #[arg(long, value_name = "SECONDS", value_parser = amount, conflicts_with = "watch")]
    timeout: Option<f64>,
    /// Give it this terminal, and type a retry whenever it has stopped on a provider's limit or outage
    #[arg(long)]
    watch: bool,
    /// One line of shell, or a program and its arguments, or - for a script on stdin
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Run {
    pub async fn run(self, client: &Client, signals: &mut Signals) -> anyhow::Result<u8> {
        let prepared = async {
            let command = command_line(&self.command).await?;
            let conversation = client.conversation(client.sandbox(self.sandbox.as_deref()).await?).await?;
            let log = Log::follow(client, conversation.id, conversation.last_seq).await?;
            Ok((command, conversation, log))
        };
        let (command, conversation, log) = signals.race(prepared).await?;
        if self.watch {
            let shell = self.shell.as_deref().unwrap_or(watch::SHELL);
            return watch::Watched { client, conversation, shell }.start(&command, log, signals).await;
        }
        let mut session = Session {
            client,
            path: conversation.actions(),
            shell: self.shell.as_deref().unwrap_or(DEFAULT_SHELL),
            log,
            transcript: Transcript::new(terminal::stdout_is_terminal()),
            actions: Vec::new(),
            left_running: false,
            keyboard: Keyboard::default(),
            ends_of_file: 0,
        };
        let run = action::Run {
            command,
            timeout: self.timeout,
            shell: Some(session.shell.to_owned()),
            max_output_bytes: Some(MAX_OUTPUT_BYTES),
            ..Default::default()
        };
        let ended = signals.race(session.finish(Action::Run(run))).await;
        if ended.is_err() {
            let _ = signals.race(session.stop()).await;
        }
        ended
    }
}

async fn command_line(words: &[String]) -> anyhow::Result<String> {
    let is_plain = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./=:,+@%".contains(&byte))
    };
    let word = |word: &String| if is_plain(word) { word.clone() } else { quote(word) };
    Ok(match words {
        [only] if only == "-" => terminal::read_text(COMMAND_BYTES).await?,
        [line] => line.clone(),
        _ => words.iter().map(word).collect::<Vec<_>>().join(" "),
    })
}

struct Session<'a> {
    client: &'a Client,
    path: String,
    shell: &'a str,
    log: Log,
    transcript: Transcript,
    /// The `run`, and each action that has waited for it since.
    actions: Vec<ActionId>,
    left_running: bool,
    keyboard: Keyboard,
    ends_of_file: u32,
}

impl Session<'_> {
    async fn finish(&mut self, mut action: Action) -> anyhow::Result<u8> {
        loop {
            let observation = self.perform(action).await?;
            if !self.client.json {
                terminal::write_raw(self.transcript.observe(&observation.output).as_bytes())?;
                remark_on(&observation);
            }
            if let Some(code) = exit_code(&observation) {
                return Ok(code);
            }
            let poll = Poll {
                shell: Some(self.shell.to_owned()),
                timeout: Some(if self.transcript.is_behind { POLL_SECONDS_WHILE_BEHIND } else { POLL_SECONDS }),
                max_output_bytes: Some(MAX_OUTPUT_BYTES),
                ..Poll::default()
            };
            action = match self.answer(&observation).await? {
                Some(text) => Action::Input(Input::typing(text, poll)),
                None => Action::Poll(poll),
            };
        }
    }

    async fn perform(&mut self, action: Action) -> anyhow::Result<Observation> {
        let accepted = Accepted::send(self.client, &self.path, &action).await?;
        self.actions.push(accepted.id);
        let mut outcome = std::pin::pin!(accepted.outcome());
        loop {
            let item = tokio::select! {
                observation = &mut outcome => {
                    let observation = observation?;
                    self.left_running = exit_code(&observation).is_none();
                    return Ok(observation);
                }
                item = self.log.next(), if !self.client.json => item?,
            };
            match item {
                Item::Live(Live::Output { action_id, text, skipped_bytes, .. })
                    if self.actions.contains(&action_id) =>
                {
                    self.transcript.is_behind |= skipped_bytes > 0;
                    terminal::write_raw(self.transcript.stream(&text).as_bytes())?;
                }
                Item::Gap => self.transcript.is_behind = true,
                Item::Live(_) | Item::Event(_) => {}
            }
        }
    }

    /// What stdin has for a command that waits for input.
    async fn answer(&mut self, observation: &Observation) -> anyhow::Result<Option<String>> {
        if observation.status != Status::WaitingForInput {
            return Ok(None);
        }
        let Ok(typed) = tokio::time::timeout(PROMPT_POLL, self.keyboard.text()).await else { return Ok(None) };
        let Some(text) = typed? else {
            self.ends_of_file += 1;
            ensure!(self.ends_of_file <= ENDS_OF_FILE, "the command waits for input, and stdin has ended");
            return Ok(Some("\u{4}".to_owned()));
        };
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    /// A `run` that still waits for its turn is cancelled by its id, so that the command before it is not touched.
    async fn stop(&self) -> anyhow::Result<()> {
        let run = self.actions.first().context("nothing was started")?;
        let stopped = async {
            match self.left_running {
                true => {
                    let in_shell = Poll { shell: Some(self.shell.to_owned()), ..Poll::default() };
                    self.client.command(&self.path, &Action::Interrupt(in_shell)).await
                }
                false => self.client.delete(&format!("{}/{run}", self.path)).await,
            }
        };
        super::client::briefly(stopped).await.inspect_err(|_| tell("the command may still be running"))
    }
}
