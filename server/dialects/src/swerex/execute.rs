//! `/execute`: one process, as Python's `subprocess.run` starts it.

use std::collections::BTreeMap;

use lifeboat_core::{
    steps::{CUT_OFF_EXIT_CODE, succeeded},
    wording,
};
use lifeboat_http::Json;
use lifeboat_protocol::{
    Action, Observation, Status,
    action::{Exec, InvalidBytes},
    limits::{MAX_OUTPUT_BYTES, TIMEOUT_SECONDS},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    client::Client,
    exception::{Answer, Exception},
};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = swerex::Process)]
pub struct Process {
    #[schema(inline)]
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

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "must be a string or a list of strings")]
enum Command {
    Word(String),
    Words(Vec<String>),
}

#[derive(Serialize, ToSchema)]
#[schema(as = swerex::ProcessOutput)]
pub struct ProcessOutput {
    stdout: String,
    stderr: String,
    exit_code: i32,
}

pub async fn execute(client: Client, Json(request): Json<Process>) -> Answer<Json<ProcessOutput>> {
    let mut steps = client.steps("execute", &request).await?;
    let words = match &request.command {
        Command::Word(word) => std::slice::from_ref(word),
        Command::Words(words) => words,
    };
    let shell = if request.shell { &["/bin/sh", "-c"][..] } else { &[] };
    let exec = Exec {
        argv: shell.iter().map(|&word| word.to_owned()).chain(words.iter().cloned()).collect(),
        cwd: request.cwd.clone(),
        clear_env: request.env.is_some(),
        env: request.env.clone().unwrap_or_default(),
        timeout: request.timeout.map(|timeout| timeout.min(TIMEOUT_SECONDS)),
        merge_output: request.merge_output_streams,
        max_output_bytes: Some(MAX_OUTPUT_BYTES),
        invalid_bytes: InvalidBytes::Escape,
        ..Exec::default()
    };
    let outcome = steps.seen("exec", Action::Exec(exec)).await?;
    let answer = describe(&request, &words.join(" "), steps.take_notice(), &outcome);
    steps.answered();
    answer.map(Json)
}

fn describe(request: &Process, command: &str, notice: String, outcome: &Observation) -> Answer<ProcessOutput> {
    if outcome.status == Status::Failed {
        succeeded(outcome).map_err(|error| error.code.because(format!("{notice}{error}")))?;
    }
    if outcome.status == Status::TimedOut {
        let seconds = request.timeout.unwrap_or_default();
        return Err(Exception::timeout(format!("{notice}timeout after {seconds:?} seconds: {command:?} was killed")));
    }
    let exit_code = outcome.signal.map(|signal| -signal).or(outcome.exit_code).unwrap_or(CUT_OFF_EXIT_CODE);
    let mut stdout = outcome.stdout.clone().unwrap_or_default();
    let mut stderr = outcome.stderr.clone().unwrap_or_default();
    // Our words go wherever the program's stderr goes, since callers parse a stdout that is apart.
    let diagnostics = if request.merge_output_streams { &mut stdout } else { &mut stderr };
    diagnostics.insert_str(0, &(notice + &wording::failure_and_remarks(outcome)));
    if request.check && exit_code != 0 {
        return Err(Exception::non_zero(&request.error_msg, command, exit_code, &(stdout + &stderr)));
    }
    Ok(ProcessOutput { stdout, stderr, exit_code })
}
