//! `lifeboat shell`: a terminal for a person.

use anyhow::ensure;
use lifeboat_protocol::{Code, api::TerminalEnd};

use super::{
    client::Client,
    outcome::NOT_FINISHED,
    relay::Relay,
    terminal::{self, RawMode, tell},
};

#[derive(clap::Args)]
pub struct Shell {
    /// A runtime or a conversation [default: the default runtime]
    id: Option<String>,
}

impl Shell {
    pub async fn run(self, client: &Client) -> anyhow::Result<u8> {
        ensure!(!client.json, "a terminal has no JSON form; use `lifeboat run --json`");
        let sandbox = client.sandbox(self.id.as_deref()).await?;
        // Ctrl-D would be lost if it came while a command runs.
        let mut relay = Relay::typing_at_end("\nexit\n");
        loop {
            let (cols, rows) = terminal::size();
            let path = format!("/api/runtimes/{}/terminal?cols={cols}&rows={rows}", sandbox.runtime_id());
            let socket = client.socket(&path).await?;
            let raw = RawMode::enter();
            let end = relay.run(socket).await?;
            let has_person = raw.map(drop).is_some();
            let (cause, may_reopen) = match end {
                Some(TerminalEnd::Exit { exit_code }) => {
                    return Ok(exit_code.and_then(|code| code.try_into().ok()).unwrap_or(NOT_FINISHED));
                }
                Some(TerminalEnd::Error { code, detail, .. }) => {
                    (detail, matches!(code, Code::TerminalLost | Code::ShuttingDown))
                }
                Some(TerminalEnd::Ended) | None => ("the server went away".to_owned(), true),
            };
            // A script must not go on in a shell that lacks what its earlier lines did.
            ensure!(may_reopen && has_person, "the shell was lost: {cause}");
            terminal::print_to_stderr("\n");
            tell(&format!("the shell was lost ({cause}); opening another, with the same files"));
        }
    }
}
