//! `lifeboat exec`: one process, with its two streams apart.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::{
    Action, Observation,
    action::{self, InvalidBytes},
    limits::MAX_OUTPUT_BYTES,
    secret::HIDDEN,
    text::original_bytes,
};

use super::{
    client::{Client, briefly},
    flags::{amount, variable},
    outcome::{Accepted, NOT_FINISHED, exit_code, remark_on},
    terminal::{self, Signals},
};

/// As base64, this fits in a request.
const STDIN_BYTES: usize = 50 << 20;

#[derive(clap::Args)]
pub struct Exec {
    /// A runtime or a conversation [default: the default runtime]
    #[arg(long = "in", value_name = "ID")]
    sandbox: Option<String>,
    /// Read all of stdin first, and pass it on
    #[arg(long, short = 'i')]
    stdin: bool,
    /// A variable; a bare NAME takes its value from here. Can be repeated
    #[arg(long, short, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Who runs it [default: the runtime's user]
    #[arg(long, short)]
    user: Option<String>,
    /// Where it starts [default: the working directory]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Kill it after this long
    #[arg(long, value_name = "SECONDS", value_parser = amount)]
    timeout: Option<f64>,
    /// A program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    argv: Vec<String>,
}

impl Exec {
    pub async fn run(self, client: &Client, signals: &mut Signals) -> anyhow::Result<u8> {
        let prepared = async {
            let stdin = if self.stdin { Some(terminal::read_stdin(STDIN_BYTES).await?) } else { None };
            Ok((stdin, client.sandbox(self.sandbox.as_deref()).await?.actions()))
        };
        let (stdin, path) = signals.race(prepared).await?;
        let passes_bytes = !client.json && !terminal::stdout_is_terminal();
        let action = Action::Exec(action::Exec {
            argv: self.argv,
            env: BTreeMap::from_iter(self.env),
            user: self.user,
            cwd: self.cwd,
            timeout: self.timeout,
            stdin_base64: stdin.map(|bytes| BASE64_STANDARD.encode(bytes)),
            max_output_bytes: Some(MAX_OUTPUT_BYTES),
            invalid_bytes: if passes_bytes { InvalidBytes::Keep } else { InvalidBytes::Replace },
            ..Default::default()
        });
        let accepted = signals.race(Accepted::send(client, &path, &action)).await?;
        let observation = match signals.race(accepted.outcome()).await {
            Ok(observation) => observation,
            Err(error) => {
                let _ = signals.race(briefly(accepted.cancel())).await;
                return Err(error);
            }
        };
        let mut is_whole = true;
        if !client.json {
            if passes_bytes {
                is_whole = write_bytes(&observation)?;
            } else {
                terminal::print(observation.stdout.as_deref().unwrap_or_default())?;
            }
            let stderr = original_bytes(observation.stderr.as_deref().unwrap_or_default());
            terminal::print_to_stderr(&String::from_utf8_lossy(&stderr));
            remark_on(&observation);
        }
        Ok(exit_code(&observation).filter(|code| is_whole || *code != 0).unwrap_or(NOT_FINISHED))
    }
}

/// False if they are not all that the program wrote.
fn write_bytes(observation: &Observation) -> anyhow::Result<bool> {
    let stdout = observation.stdout.as_deref().unwrap_or_default();
    terminal::write_raw(&original_bytes(stdout))?;
    if stdout.contains(HIDDEN) {
        terminal::tell(&format!("secrets are shown as {HIDDEN}; `lifeboat cp` fetches a file as it is"));
    }
    Ok(!observation.truncated)
}
