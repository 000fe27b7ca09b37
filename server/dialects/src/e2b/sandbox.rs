//! A runtime, seen as an E2B sandbox. What only E2B needs is in its labels, so nothing can fall out of step.

use std::{collections::BTreeMap, sync::Arc};

use lifeboat_core::{Core, steps::Steps};
use lifeboat_http::{App, site};
use lifeboat_protocol::{
    Action, Code, Result, RuntimeId,
    action::ProcessList,
    observation::{Loss, Recovery},
    state::{AtDeadline, Deadline, RuntimeStatus},
};
use lifeboat_runtime::Runtime;
use serde::{Deserialize, Serialize};

pub const USUAL_USER: &str = "user";
pub const USUAL_HOME: &str = "/home/user";
pub const USUAL_TIMEOUT: u32 = 300;
pub const MAKE_ACCOUNT: &str = include_str!("account.sh");
const SETTINGS_LABEL: &str = "e2b";
const METADATA_PREFIX: &str = "e2b.";

/// What a template says besides its image. It is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Profile {
    pub user: String,
    /// The user's home if absent.
    pub cwd: Option<String>,
    pub start_command: Option<String>,
    pub ready_command: Option<String>,
}

/// It is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub template: String,
    pub profile: Profile,
    pub at_timeout: AtDeadline,
    pub resumes_by_itself: bool,
    pub has_public_ports: bool,
}

#[derive(Clone)]
pub struct Sandbox {
    pub runtime: Runtime,
    pub settings: Settings,
}

impl Default for Profile {
    fn default() -> Self {
        Self { user: USUAL_USER.into(), cwd: None, start_command: None, ready_command: None }
    }
}

impl Settings {
    pub fn in_labels(labels: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(labels.get(SETTINGS_LABEL)?).ok()
    }

    pub fn labels(&self, metadata: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let of_metadata = metadata.iter().map(|(name, value)| (format!("{METADATA_PREFIX}{name}"), value.clone()));
        of_metadata.chain([(SETTINGS_LABEL.into(), serde_json::json!(self).to_string())]).collect()
    }

    pub fn deadline(&self, seconds: u32) -> Deadline {
        Deadline { seconds: seconds.into(), then: self.at_timeout }
    }
}

/// Of a sandbox's id, which may go on with the name that opens its ports.
pub fn runtime_id(id: &str) -> Result<RuntimeId> {
    let shortened = || site::split_open_name(id)?.0.parse().ok();
    id.parse().ok().or_else(shortened).ok_or_else(|| Code::NotFound.because(format!("there is no sandbox {id:.100}")))
}

impl Sandbox {
    pub fn of(runtime: Runtime) -> Option<Self> {
        Some(Self { settings: Settings::in_labels(&runtime.record().spec.labels)?, runtime })
    }

    pub fn find(core: &Core, id: RuntimeId) -> Result<Self> {
        Self::of(core.runtimes.get(id)?).ok_or_else(|| Code::NotFound.because(format!("runtime {id} is not E2B's")))
    }

    pub fn all(core: &Core) -> impl Iterator<Item = Self> + use<> {
        core.runtimes.established().filter_map(Self::of)
    }

    /// The SDK makes a port's host of it, and adds nothing else that could admit a visitor.
    pub fn id(&self, app: &App) -> String {
        let id = self.runtime.id();
        match self.settings.has_public_ports {
            true => site::with_open_name(id, app.keys.open_name(id)),
            false => id.0.simple().to_string(),
        }
    }

    pub fn metadata(&self) -> BTreeMap<String, String> {
        let record = self.runtime.record();
        let own = |(name, value): (&String, &String)| Some((name.strip_prefix(METADATA_PREFIX)?.into(), value.clone()));
        record.spec.labels.iter().filter_map(own).collect()
    }

    pub fn is_paused(&self) -> bool {
        self.runtime.record().status == RuntimeStatus::Stopped
    }

    pub fn check_running(&self) -> Result<()> {
        self.runtime.check_exists()?;
        if self.is_paused() { Err(Code::NotFound.because("it is paused; connect to resume it")) } else { Ok(()) }
    }

    /// The notices of lost files that its caller has yet to be given, which hold for a copy too. They stay untold.
    pub async fn untold_losses(&self, core: &Arc<Core>) -> Result<Vec<Recovery>> {
        if self.is_paused() {
            return Ok(Vec::new());
        }
        let mut steps = Steps::new(core.clone(), self.runtime.clone(), None);
        let seen = steps.seen("look", Action::ProcessList(ProcessList {})).await?;
        let is_of_files = |loss: &Loss| !matches!(loss, Loss::Processes | Loss::ShellState);
        Ok(seen.recoveries.iter().filter(|notice| notice.lost.iter().any(is_of_files)).cloned().collect())
    }

    /// The deadline comes first, so that no failure leaves it running for ever.
    pub async fn resume(&self, core: &Core, timeout: u32) -> Result<()> {
        core.runtimes.set_deadline(&self.runtime, Some(self.settings.deadline(timeout))).await?;
        let woken = self.runtime.wake().await;
        if woken.is_err() && self.is_paused() {
            core.runtimes.set_deadline(&self.runtime, None).await?;
        }
        woken
    }
}
