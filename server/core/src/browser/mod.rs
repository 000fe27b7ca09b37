//! The `browser` action. Chromium runs in the sandbox, one for each scope, and is driven from here.
//!
//! It ends with its link. Its cookies, local storage and tabs are stored sealed before each outcome, and the next action
//! starts it again with them. An action that a failure cuts off is `interrupted`, and is never taken again.

mod chromium;
mod devtools;
mod page;

use std::{collections::HashMap, sync::Arc, time::Duration};

use lifeboat_protocol::{
    Action, Code, Error, Observation, Remark, Result, RuntimeId, Scope, Status, action::Browser, browser::BrowserStep,
    limits::DEFAULT_OUTPUT_BYTES, text::head_and_tail,
};
use lifeboat_runtime::{PendingOutcome, Runtime, Submission};
use lifeboat_store::{Store, Write};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;

use self::{
    chromium::{Chromium, Memory},
    devtools::failed,
};
use crate::{
    conversation::Conversations,
    files,
    secrets::Secrets,
    target::Target,
    vault::{Sealed, Vault},
};

const START: &str = include_str!("start.sh");
const DOCUMENT: &str = "browser";
const DEFAULT_SECONDS: f64 = 60.0;
const START_WAIT: Duration = Duration::from_secs(60);
/// Above this, local storage is not stored.
const MEMORY_BYTES: usize = 4 << 20;
pub const NO_CHROMIUM: &str = "the sandbox's image has no Chromium";

/// Locked for the whole of an action.
type Slot = Arc<tokio::sync::Mutex<Option<Chromium>>>;

pub(crate) struct Browsers {
    store: Arc<Store>,
    vault: Arc<Vault>,
    secrets: Arc<Secrets>,
    conversations: Arc<Conversations>,
    slots: Mutex<HashMap<(RuntimeId, Scope), Slot>>,
}

pub async fn is_installed(target: &Target) -> Result<bool> {
    match files::script_output(target, START, &["where"], lifeboat_protocol::limits::PATH_BYTES).await {
        Err(error) if crate::editor::is_for_the_model(&error) => Ok(false),
        printed => Ok(!printed?.is_empty()),
    }
}

fn in_doubt(cause: impl std::fmt::Display) -> Error {
    Code::CutOff.because(format!(
        "the browser was cut off, and may or may not have done this. It was not tried again: look at the page before \
         you repeat it. The cause: {cause}"
    ))
}

fn end_with(observation: &mut Observation, error: Error) {
    let is_cut = matches!(error.code, Code::CutOff | Code::Cancelled | Code::RuntimeDisconnected);
    observation.status = if is_cut { Status::Interrupted } else { Status::Failed };
    observation.error = Some(error.into());
}

impl Browsers {
    pub fn new(store: Arc<Store>, vault: Arc<Vault>, secrets: Arc<Secrets>, conversations: Arc<Conversations>) -> Self {
        Self { store, vault, secrets, conversations, slots: Mutex::default() }
    }

    /// Ends the browser of a conversation, or with no scope those of a runtime and all its conversations.
    pub fn close(&self, runtime: RuntimeId, scope: Scope) {
        self.slots.lock().retain(|(of, own), _| *of != runtime || scope.is_some() && scope != *own);
    }

    /// As [`Runtime::submit`].
    pub fn submit(self: &Arc<Self>, runtime: &Runtime, submission: Submission) -> PendingOutcome {
        let browsers = self.clone();
        let on = runtime.clone();
        let Submission { id, scope, action, .. } = submission.clone();
        runtime.run_server_action(submission, |cancelled| async move {
            let mut observation = Observation::new(id, Status::Completed);
            let ended = cancelled.run_until_cancelled(browsers.perform(&on, scope, &action, &mut observation)).await;
            if let Err(error) = ended.unwrap_or_else(|| Err(Code::Cancelled.because("the action was cancelled"))) {
                end_with(&mut observation, error);
            }
            let masker = browsers.secrets.output_masker(on.id(), scope);
            let texts = observation.error.iter_mut().map(|error| &mut error.message).chain([&mut observation.output]);
            texts.for_each(|text| masker.mask(text));
            observation.result.iter_mut().for_each(|result| masker.mask_json(result));
            let output = head_and_tail(observation.output, DEFAULT_OUTPUT_BYTES);
            Observation { output: output.text, truncated: output.truncated, ..observation }
        })
    }

    /// For an action that an earlier server accepted.
    pub fn take_over(self: &Arc<Self>, runtime: &Runtime, submission: Submission) -> PendingOutcome {
        if submission.action.nature().is_safe_to_repeat() {
            return self.submit(runtime, submission);
        }
        let mut outcome = Observation::new(submission.id, Status::Interrupted);
        end_with(&mut outcome, in_doubt("Lifeboat stopped"));
        runtime.run_server_action(submission, |_| async { outcome })
    }

    async fn perform(&self, runtime: &Runtime, scope: Scope, action: &Action, outcome: &mut Observation) -> Result<()> {
        let Action::Browser(request) = action else { return Err(Code::Internal.because("not a browser action")) };
        let conversation = match scope {
            Some(id) => Some(self.conversations.get(id).await?),
            None => None,
        };
        let target = Target { runtime: runtime.clone(), conversation };
        let slot = self.slots.lock().entry((runtime.id(), scope)).or_default().clone();
        let mut slot = slot.lock().await;
        let remembered = self.store.document::<Sealed<Memory>>(DOCUMENT, &target.owner().to_string()).await?;
        let remembered = remembered.map(|sealed| self.vault.open_json(&sealed)).transpose()?;
        // Also so that a container which died unnoticed cuts nothing off.
        while let Err(error) = runtime.confirm_alive().await {
            if error.code != Code::EngineUnavailable {
                return Err(error);
            }
        }
        let browser = match slot.take().filter(|browser| browser.devtools.is_open()) {
            Some(browser) => slot.insert(browser),
            None => slot.insert(start(&target, remembered.as_ref(), outcome).await?),
        };
        let seconds = request.timeout.unwrap_or(DEFAULT_SECONDS);
        let work = async {
            let taken = take_steps(browser, &target, request, outcome).await;
            outcome.images.extend(if request.screenshot { Some(browser.screenshot().await?) } else { None });
            Ok::<_, Error>((taken, browser.memory().await?))
        };
        let ended = timeout(Duration::from_secs_f64(seconds), work).await;
        outcome.result = Some(json!(browser.tabs()));
        outcome.output.extend(browser.devtools.take_news().into_iter().map(|news| format!("\n[{news}]")));
        let (taken, memory) = match ended {
            Ok(Ok(ended)) => ended,
            Ok(Err(error)) if error.code == Code::CutOff => {
                // So that this outcome carries the recovery's notice.
                let _ = runtime.wake().await;
                return Err(in_doubt("the link to the sandbox broke"));
            }
            Ok(Err(error)) => return Err(error),
            Err(_) => {
                *slot = None;
                // Or else the next browser would hang on it too.
                let mut memory = remembered.clone().unwrap_or_default();
                memory.urls.get_mut(memory.current).into_iter().for_each(|url| *url = "about:blank".into());
                (Err(failed(format!("the page did not answer within {seconds} s, so it was closed"))), memory)
            }
        };
        if remembered.as_ref() != Some(&memory) {
            self.remember(&target, memory, outcome).await?;
        }
        taken
    }

    async fn remember(&self, target: &Target, mut memory: Memory, outcome: &mut Observation) -> Result<()> {
        if json!(memory).to_string().len() > MEMORY_BYTES {
            memory.storage.origins.clear();
            let text =
                format!("The pages' local storage is over {MEMORY_BYTES} bytes, and would not outlive a failure.");
            outcome.remark(Remark::Note { text });
        }
        let write = Write::document(DOCUMENT, target.owner(), Some(target.owner()), &self.vault.seal_json(&memory)?)?;
        target.commit(&self.store, write).await
    }
}

async fn start(target: &Target, remembered: Option<&Memory>, outcome: &mut Observation) -> Result<Chromium> {
    if !is_installed(target).await? {
        return Err(failed(format!("{NO_CHROMIUM}; on Debian, `apt-get install chromium` adds it")));
    }
    let pipe = target.runtime.open_pipe(target.scope(), files::script_process(START, &[])).await?;
    let started = timeout(START_WAIT, Chromium::start(pipe, remembered.unwrap_or(&Memory::default()))).await;
    let mut browser =
        started.map_err(|_| failed(format!("Chromium did not start within {} s", START_WAIT.as_secs())))??;
    if remembered.is_some() {
        outcome.remark(Remark::BrowserRestarted);
        // A page that hangs is for the action's own timeout to find.
        let _ = timeout(Duration::from_secs(15), async { browser.page().await?.settle().await }).await;
    }
    Ok(browser)
}

/// After a step that fails, only those that look at the page are taken.
async fn take_steps(
    browser: &mut Chromium,
    target: &Target,
    request: &Browser,
    outcome: &mut Observation,
) -> Result<()> {
    let base = target.runtime.record().layout.working_dir.clone();
    let state = target.conversation.as_ref().map(|conversation| conversation.snapshot().state);
    let working_dir = state.map(|state| state.absolute_working_dir(&base)).unwrap_or(base);
    let mut ending = Ok(());
    for step in &request.steps {
        if ending.is_err() && (!step.only_looks() || matches!(step, BrowserStep::Wait { .. })) {
            continue;
        }
        let taken = async {
            if let BrowserStep::Upload { paths, .. } = step {
                require_files(target, &working_dir, paths).await?;
            }
            browser.take(step, &working_dir).await
        };
        match taken.await {
            Ok(words) if words.is_empty() => {}
            Ok(words) => outcome.output += &format!("{}{words}", if outcome.output.is_empty() { "" } else { "\n" }),
            Err(error) => ending = ending.and(Err(error)),
        }
    }
    ending
}

/// Chromium would upload a missing file as an empty one.
async fn require_files(target: &Target, working_dir: &str, paths: &[String]) -> Result<()> {
    let script = r#"cd -- "$1"; shift; for path; do [ -r "$path" ] || { printf %s "$path"; break; }; done"#;
    let arguments = Vec::from_iter(std::iter::once(working_dir).chain(paths.iter().map(String::as_str)));
    let missing = files::script_output(target, script, &arguments, lifeboat_protocol::limits::PATH_BYTES).await?;
    match missing.is_empty() {
        true => Ok(()),
        false => Err(failed(format!("there is no file {} to upload", String::from_utf8_lossy(&missing)))),
    }
}
