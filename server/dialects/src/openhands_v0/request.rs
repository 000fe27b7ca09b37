//! The body of `/execute_action`.

use lifeboat_protocol::{Code, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{
    browse::{Interaction, Visit},
    files::{Editing, Reading, Writing},
    python::Cell,
    shell::Command,
};

#[derive(Deserialize, ToSchema)]
#[schema(as = v0::Envelope)]
pub struct Envelope {
    #[schema(inline)]
    pub action: Event,
}

#[derive(Deserialize, ToSchema)]
pub struct Event {
    #[serde(flatten)]
    pub action: Requested,
    /// Seconds; 120 if absent.
    pub timeout: Option<f64>,
    /// Only an agent's actions have one.
    pub id: Option<i64>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v0::Action)]
#[serde(tag = "action", content = "args", rename_all = "snake_case")]
pub enum Requested {
    Run(Command),
    RunIpython(Cell),
    Read(Reading),
    Write(Writing),
    Edit(Editing),
    Browse(Visit),
    BrowseInteractive(Interaction),
}

#[derive(Deserialize)]
struct UntypedEnvelope {
    action: UntypedEvent,
}

#[derive(Deserialize)]
struct UntypedEvent {
    action: String,
    #[serde(default)]
    args: Map<String, Value>,
    timeout: Option<f64>,
    id: Option<i64>,
}

impl Envelope {
    /// Unlike the derived reader, which buffers a tagged enum, this names the field at fault.
    pub fn read(body: Value) -> Result<Self> {
        let UntypedEvent { action, args, timeout, id } = parse::<UntypedEnvelope>("the body", body)?.action;
        let args = Value::Object(args);
        let action = match action.as_str() {
            "run" => Requested::Run(parse("args", args)?),
            "run_ipython" => Requested::RunIpython(parse("args", args)?),
            "read" => Requested::Read(parse("args", args)?),
            "write" => Requested::Write(parse("args", args)?),
            "edit" => Requested::Edit(parse("args", args)?),
            "browse" => Requested::Browse(parse("args", args)?),
            "browse_interactive" => Requested::BrowseInteractive(parse("args", args)?),
            other => {
                return Err(Code::Unsupported.because(format!(
                    "the action `{other}` is unknown; expected run, run_ipython, read, write, edit, browse or \
                     browse_interactive (MCP is at /mcp/sse)"
                )));
            }
        };
        Ok(Self { action: Event { action, timeout, id } })
    }
}

pub fn parse<T: DeserializeOwned>(within: &str, value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|fault| Code::InvalidRequest.because(format!("{within}: {fault}")))
}
