//! `/execute`: one process, as Python's `subprocess.run` starts it.

use std::collections::BTreeMap;

use lifeboat_protocol::{
    Action, Status,
    action::{Exec, InvalidBytes},
    limits::{MAX_OUTPUT_BYTES, TIMEOUT_SECONDS},
};
use serde::{Deserialize, Serialize};

use super::{
    Client,
    exception::{Answer, Exception},
};
use crate::{
    dialect::steps::{CUT_OFF_EXIT_CODE, remarks, succeeded},
    http::Json,
};

#[derive(Serialize, Deserialize)]
pub struct Request {
    command: Command,
    #[serde(default)]
    shell: bool,
    timeout: Option<f64>,
    #[serde(default)]
    check: bool,
    #[serde(default)]
    error_msg: String,
    /// The whole environment.
    env: Option<BTreeMap<String, String>>,
    cwd: Option<String>,
    #[serde(default)]
    merge_output_streams: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "must be a string or a list of strings")]
enum Command {
    Word(String),
    Words(Vec<String>),
}

#[derive(Serialize)]
pub struct Reply {
    stdout: String,
    stderr: String,
    exit_code: i32,
}

pub async fn execute(client: Client, Json(request): Json<Request>) -> Answer<Json<Reply>> {
    let mut steps = client.steps("execute", &request).await?;
    let words = match request.command {
        Command::Word(word) => vec![word],
        Command::Words(words) => words,
    };
    let shell = if request.shell { &["/bin/sh", "-c"][..] } else { &[] };
    let exec = Exec {
        argv: shell.iter().map(|&word| word.to_owned()).chain(words.iter().cloned()).collect(),
        cwd: request.cwd,
        clear_env: request.env.is_some(),
        env: request.env.unwrap_or_default(),
        timeout: request.timeout.map(|timeout| timeout.min(TIMEOUT_SECONDS)),
        merge_output: request.merge_output_streams,
        max_output_bytes: Some(MAX_OUTPUT_BYTES),
        invalid_bytes: InvalidBytes::Escape,
        ..Exec::default()
    };
    let outcome = steps.seen("exec", Action::Exec(exec)).await?;
    let (notice, command) = (steps.notice, words.join(" "));
    if outcome.status == Status::Failed {
        succeeded(&outcome).map_err(|error| error.code.because(format!("{notice}{error}")))?;
    }
    if outcome.status == Status::TimedOut {
        let seconds = request.timeout.unwrap_or_default();
        return Err(Exception::timeout(format!("{notice}timeout after {seconds:?} seconds: {command:?} was killed")));
    }
    let exit_code = outcome.signal.map(|signal| -signal).or(outcome.exit_code).unwrap_or(CUT_OFF_EXIT_CODE);
    let stdout = notice + &remarks(&outcome) + outcome.stdout.as_deref().unwrap_or_default();
    let stderr = outcome.stderr.clone().unwrap_or_default();
    if request.check && exit_code != 0 {
        return Err(Exception::non_zero(&request.error_msg, &command, exit_code, &(stdout + &stderr)));
    }
    Ok(Json(Reply { stdout, stderr, exit_code }))
}
