//! `lifeboat shell`: a terminal for a person.

use anyhow::{bail, ensure};

use super::{
    client::{Client, text},
    outcome::NOT_FINISHED,
    terminal::{self, RawMode, Relay, tell},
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
        let mut relay = Relay::parting_with("\nexit\n");
        loop {
            let (cols, rows) = terminal::size();
            let path = format!("/api/runtimes/{}/terminal?cols={cols}&rows={rows}", sandbox.runtime_id());
            let (socket, raw) = (client.socket(&path).await?, RawMode::enter());
            let words = relay.run(socket).await?.unwrap_or_default();
            let has_person = raw.map(drop).is_some();
            let cause = words["detail"].as_str().unwrap_or("the server went away");
            match (text(&words, "type"), text(&words, "code")) {
                ("exit", _) => {
                    return Ok(words["exit_code"]
                        .as_u64()
                        .and_then(|code| code.try_into().ok())
                        .unwrap_or(NOT_FINISHED));
                }
                // A script must not go on in a shell that lacks what its earlier lines did.
                (_, "" | "terminal_lost" | "shutting_down") if has_person => {
                    terminal::print_aside("\n");
                    tell(&format!("the shell was lost ({cause}); opening another, with the same files"));
                }
                _ => bail!("the shell was lost: {cause}"),
            }
        }
    }
}
