//! An answer, in the shape that the client reads.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[schema(as = v0::Observation)]
pub struct Observed {
    #[serde(flatten)]
    extras: Extras,
    content: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    success: Option<bool>,
}

/// A key that the client does not know crashes it.
#[derive(Serialize, ToSchema)]
#[schema(as = v0::Extras)]
#[serde(tag = "observation", content = "extras", rename_all = "snake_case")]
pub enum Extras {
    Run {
        command: String,
        hidden: bool,
        metadata: Box<Prompt>,
    },
    RunIpython {
        code: String,
        image_urls: Option<Vec<String>>,
    },
    Read {
        path: String,
        impl_source: &'static str,
    },
    Write {
        path: String,
    },
    Edit {
        path: String,
        prev_exist: bool,
        old_content: Option<String>,
        new_content: Option<String>,
        impl_source: &'static str,
        diff: String,
    },
    Browse {
        url: String,
        trigger_by_action: &'static str,
        /// A data URL, or empty.
        screenshot: String,
        open_pages_urls: Vec<String>,
        active_page_index: usize,
        last_browser_action: String,
        error: bool,
        last_browser_action_error: String,
    },
    Error {
        error_id: &'static str,
    },
}

/// What V0's own server reads from its shell's prompt. A model is shown `prefix`, the content and `suffix`.
#[derive(Serialize, ToSchema)]
#[schema(as = v0::Prompt)]
pub struct Prompt {
    /// -1 if the command has not finished, or was not run.
    pub exit_code: i32,
    pub pid: i32,
    pub username: Option<String>,
    pub hostname: Option<String>,
    pub working_dir: Option<String>,
    pub py_interpreter_path: Option<String>,
    pub prefix: &'static str,
    pub suffix: String,
}

impl Observed {
    pub fn new(extras: Extras, content: String, message: String) -> Self {
        Self { extras, content, message, success: None }
    }

    pub fn error(content: impl Into<String>) -> Self {
        let content = content.into();
        Self::new(Extras::Error { error_id: "" }, content.clone(), content)
    }

    pub fn with_exit_code(self, exit_code: Option<i32>) -> Self {
        Self { success: Some(exit_code == Some(0)), ..self }
    }
}
