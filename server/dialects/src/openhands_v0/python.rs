//! The `run_ipython` action.

use lifeboat_core::{steps::Steps, wording};
use lifeboat_protocol::{Action, Result, Status, action::Python};
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use super::{
    observation::{Extras, Observed},
    shell,
};

const KERNEL: &str = include_str!("kernel.py");

#[derive(Deserialize, ToSchema)]
#[schema(as = v0::Cell)]
pub struct Cell {
    code: String,
    include_extra: Option<bool>,
}

/// Comes before every cell, since the interpreter may be a new one. A JSON string is also a Python string.
fn prelude(directory: &str) -> String {
    format!(
        "if '__kernel__' not in globals():\n    __kernel__ = {{}}\n    exec(compile({}, '<agent skills>', 'exec'), __kernel__)\n    \
         globals().update(__kernel__['SKILLS'])\n__kernel__['follow_shell']({})",
        json!(KERNEL),
        json!(directory),
    )
}

pub async fn run(steps: &mut Steps, Cell { code, include_extra }: Cell, timeout: f64) -> Result<Observed> {
    let directory = shell::directory(steps).await?;
    let prelude = Python { code: prelude(&directory), ..Python::default() };
    let prepared = steps.unseen("prelude", Action::Python(prelude)).await?;
    if prepared.output.lines().last() == Some("folder_lost") {
        let now = prepared.cwd.as_deref().unwrap_or_default();
        return Ok(Observed::error(format!(
            "This cell was not run: the shell's folder {directory} is gone. Python is in {now}."
        )));
    }
    let cell = Python { code: code.clone(), timeout: Some(timeout), ..Python::default() };
    let outcome = steps.seen("cell", Action::Python(cell)).await?;
    if let Some(error) = outcome.error.as_ref().filter(|_| outcome.status == Status::Failed) {
        return Ok(Observed::error(format!("{}{}", steps.take_notice(), error.message)));
    }
    let printed = match outcome.output.trim_end() {
        _ if outcome.status == Status::TimedOut => &format!("[Execution timed out ({timeout:?} seconds).]"),
        "" if outcome.status == Status::Completed => "[Code executed successfully with no output]",
        printed => printed,
    };
    let mut content =
        format!("{}{}{printed}", steps.take_notice(), wording::failure_and_remarks(&outcome)).trim_end().to_owned();
    if include_extra.unwrap_or(true) {
        if let Some(directory) = &outcome.cwd {
            content += &format!("\n[Jupyter current working directory: {directory}]");
        }
        if let Some(interpreter) = prepared.output.lines().last().filter(|_| prepared.exit_code == Some(0)) {
            content += &format!("\n[Jupyter Python interpreter: {interpreter}]");
        }
    }
    let images: Vec<_> = outcome.images.iter().map(|it| format!("data:{};base64,{}", it.media_type, it.data)).collect();
    let extras = Extras::RunIpython { code, image_urls: (!images.is_empty()).then_some(images) };
    Ok(Observed::new(extras, content, "The cell ran.".into()).with_exit_code(outcome.exit_code))
}
