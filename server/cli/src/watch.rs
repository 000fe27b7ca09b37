//! `lifeboat run --watch` and `lifeboat attach`: a watched command in the foreground. The watch is the server's, and so
//! goes on if this terminal is closed.

use std::convert::Infallible;

use anyhow::bail;
use lifeboat_protocol::{
    Action, ActionId, Observation,
    action::{Poll, Run},
    event::EventBody,
};

use super::{
    client::{Client, Conversation, Entry, Item, Log, briefly},
    events,
    outcome::{Accepted, NOT_FINISHED, exit_code, remark_on},
    relay::Relay,
    terminal::{self, RawMode, Signalled, Signals, tell},
};

/// Not the default one, which would then be busy for every other command.
pub const SHELL: &str = "watch";

#[derive(clap::Args)]
pub struct Attach {
    /// A runtime or a conversation [default: the default runtime]
    id: Option<String>,
    /// The shell in which it was started
    #[arg(long, value_name = "NAME", default_value = SHELL)]
    shell: String,
}

impl Attach {
    pub async fn run(self, client: &Client) -> anyhow::Result<u8> {
        let conversation = client.conversation(client.sandbox(self.id.as_deref()).await?).await?;
        let log = Log::follow(client, conversation.id, conversation.last_seq).await?;
        let watched = Watched { client, conversation, shell: &self.shell };
        watched.attend(watched.latest().await?, log, false).await
    }
}

pub struct Watched<'a> {
    pub client: &'a Client,
    pub conversation: Conversation,
    pub shell: &'a str,
}

impl Watched<'_> {
    pub async fn start(&self, command: &str, log: Log, signals: &mut Signals) -> anyhow::Result<u8> {
        let watched = async {
            let run =
                Run { command: command.to_owned(), watch: true, shell: Some(self.shell.to_owned()), ..Run::default() };
            let started = self.act(Action::Run(run)).await?;
            let Some(code) = exit_code(&started) else { return self.attend(started.action_id, log, true).await };
            terminal::print(if self.client.json { "" } else { &started.output })?;
            Ok(code)
        };
        let ended = signals.race(watched).await;
        if ended.as_ref().is_err_and(|error| error.is::<Signalled>()) {
            let _ = signals.race(briefly(self.act(Action::Interrupt(self.poll())))).await;
        }
        ended
    }

    /// The last watched command that the shell took.
    async fn latest(&self) -> anyhow::Result<ActionId> {
        let mut after = Some(0);
        let mut started = None;
        let mut latest = None;
        while let Some(seq) = after {
            let entries;
            (entries, after) = Entry::page(self.client, self.conversation.id, seq).await?;
            for body in entries.into_iter().filter_map(|entry| entry.body) {
                match body {
                    EventBody::Action { action_id, action } if action.shell() == Some(self.shell) => {
                        started = matches!(*action, Action::Run(run) if run.watch).then_some(action_id).or(started);
                    }
                    EventBody::Observation { action_id, observation } if exit_code(&observation).is_none() => {
                        latest = started.filter(|run| *run == action_id).or(latest);
                    }
                    _ => {}
                }
            }
        }
        let Some(run) = latest else { bail!("nothing was started with `run --watch` in the shell `{}`", self.shell) };
        Ok(run)
    }

    async fn attend(&self, run: ActionId, mut log: Log, mut replay: bool) -> anyhow::Result<u8> {
        let relayed = async {
            let mut relay = Relay::default();
            let _raw = if self.client.json { None } else { RawMode::enter() };
            relay.is_mute = self.client.json;
            loop {
                let path = format!("/api/runtimes/{}/watched/{run}?replay={replay}", self.conversation.runtime_id);
                if relay.run(self.client.socket(&path).await?).await?.is_some() {
                    return anyhow::Ok(());
                }
                replay = false;
            }
        };
        tokio::select! {
            ended = relayed => ended?,
            Err(error) = self.announce_waits(&mut log) => return Err(error),
        }
        Ok(exit_code(&self.act(Action::Poll(self.poll())).await?).unwrap_or(NOT_FINISHED))
    }

    async fn announce_waits(&self, log: &mut Log) -> anyhow::Result<Infallible> {
        loop {
            let Item::Event(entry) = log.next().await? else { continue };
            let is_ours = |body: &&EventBody| match body {
                EventBody::RuntimeRecoveryScheduled(retry)
                | EventBody::RuntimeRecoveryInjected(retry)
                | EventBody::RuntimeRecoveryExhausted(retry) => retry.shell.as_deref() == Some(self.shell),
                _ => false,
            };
            match entry.body.as_ref().filter(is_ours).and_then(events::headline) {
                Some(_) if self.client.json => terminal::print_json(&entry.json)?,
                Some(news) => tell(&news),
                None => {}
            }
        }
    }

    fn poll(&self) -> Poll {
        Poll { shell: Some(self.shell.to_owned()), ..Poll::default() }
    }

    async fn act(&self, action: Action) -> anyhow::Result<Observation> {
        Accepted::send(self.client, &self.conversation.actions(), &action).await?.outcome().await.inspect(remark_on)
    }
}
