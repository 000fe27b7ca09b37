//! What an agent adds to a conversation's log. Its model's history follows from these events alone.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{
    ConversationId,
    action::is_default,
    provider::{Assistant, Content, Repair, Tool, ToolCall, Usage},
};

/// Points at an event, or at one call in a reply. A fork keeps it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Place {
    pub seq: u64,
    #[schema(value_type = String, format = DateTime)]
    pub timestamp: Timestamp,
    /// Which call, from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub part: u16,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Briefing {
    pub text: String,
    pub tools: Vec<OfferedTool>,
    /// Those of the sandbox's skills that the model gets only when it loads them or a message triggers them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skills: Vec<Skill>,
    /// What was asked for, and the agent does not have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Skill {
    pub name: String,
    pub content: String,
    pub description: Option<String>,
    /// Its file. The paths in it start at that file's folder.
    pub path: Option<String>,
    /// It is a part of the system prompt.
    pub is_always_on: bool,
    /// The system prompt lists it, for the model to load.
    pub is_invocable: bool,
    /// It follows the first message that has one of these.
    pub keywords: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OfferedTool {
    pub kind: ToolKind,
    pub definition: Tool,
}

/// What a tool's name stands for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Terminal,
    FileEditor,
    TaskTracker,
    Glob,
    Grep,
    Think,
    Finish,
    InvokeSkill,
    ApplyPatch,
    ReadFile,
    WriteFile,
    Edit,
    ListDirectory,
    PlanningFileEditor,
    Task,
    Browser(BrowserTool),
    /// With `own_summary`, the argument `summary` is the tool's own, and not a note about the call.
    Mcp {
        server: String,
        tool: String,
        own_summary: bool,
    },
    /// Carried out by a client that follows the events.
    Client {
        own_summary: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BrowserTool {
    Navigate,
    GetState,
    Click,
    Type,
    GetContent,
    Scroll,
    GoBack,
    ListTabs,
    SwitchTab,
    CloseTab,
    GetStorage,
    SetStorage,
}

impl BrowserTool {
    pub const ALL: [Self; 12] = [
        Self::Navigate,
        Self::GetState,
        Self::Click,
        Self::Type,
        Self::GetContent,
        Self::Scroll,
        Self::GoBack,
        Self::ListTabs,
        Self::SwitchTab,
        Self::CloseTab,
        Self::GetStorage,
        Self::SetStorage,
    ];
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UserMessage {
    pub content: Vec<Content>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sender: Option<String>,
    /// The skills that it triggered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skills: Vec<String>,
    /// What the model reads after it: those skills, and the suffix for users' messages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub additions: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelReply {
    pub response_id: String,
    pub message: Assistant,
    /// For each call, its tool; null for a call that cannot be made as it stands.
    pub tools: Vec<Option<ToolKind>>,
    /// The model had read the log up to this `seq`. A message that came while it was thinking follows this reply.
    pub seen: u64,
    /// What had to be left out of the history to get it, and is left out from then on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repairs: Vec<Repair>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ToolResult {
    pub call: Place,
    pub call_id: String,
    pub name: String,
    pub outcome: ToolOutcome,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum ToolOutcome {
    /// The tool answered, perhaps with an error of its own.
    Answered { tool: ToolKind, answer: Answer },
    /// The call was malformed, or was cut short.
    Failed { error: String },
    /// A person, or else a hook, did not allow it.
    Rejected {
        reason: String,
        #[serde(default, skip_serializing_if = "is_default")]
        by_hook: bool,
    },
}

/// When a hook runs. The names are those that hooks read in their input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum HookPoint {
    SessionStart,
    UserPromptSubmit,
    PreToolUse,
    PostToolUse,
    Stop,
    SessionEnd,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HookRun {
    pub point: HookPoint,
    /// The message, the call or the last word that it ran for.
    pub about: Option<Place>,
    pub tool_name: Option<String>,
    pub command: String,
    /// Null if it was not waited for, or did not end by itself.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// It refused the message, the call or the stop.
    pub blocks: bool,
    pub reason: Option<String>,
    /// What it gave the model to read.
    pub context: Option<String>,
    /// Why it gave no verdict.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SubAgentNews {
    pub conversation_id: ConversationId,
    /// Which kind of sub-agent it is.
    pub name: String,
    pub title: Option<String>,
    /// Its calls that wait for confirmation. Empty when it has just been made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: Vec<ToolCall>,
}

/// The model reads `notice`, `content` and `epilogue`, in that order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Answer {
    /// What happened to the container.
    #[serde(skip_serializing_if = "is_default")]
    pub notice: String,
    pub content: Vec<Content>,
    /// How it ended, and what to do next.
    #[serde(skip_serializing_if = "is_default")]
    pub epilogue: String,
    pub is_error: bool,
    /// The tool's own fields, such as `exit_code`.
    #[schema(value_type = Object)]
    pub details: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Condensation {
    pub response_id: String,
    pub summary: String,
    pub forgotten: Vec<Place>,
    /// How many events stay before the summary, the system prompt included.
    pub kept_before: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Spend {
    pub call: ModelCall,
    /// The conversation's so far, this call included.
    pub totals: Totals,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelCall {
    pub usage_id: String,
    pub model: String,
    pub response_id: String,
    pub tokens: Usage,
    /// In US dollars; null where no price is known.
    pub cost: Option<f64>,
    pub seconds: f64,
    pub context_window: Option<u64>,
}

/// By the `usage_id` of each model.
pub type Totals = BTreeMap<String, Total>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Total {
    pub model: String,
    pub cost: f64,
    pub tokens: Usage,
    pub context_window: Option<u64>,
    /// The prompt and the reply of the latest call.
    pub latest_tokens: u64,
}
