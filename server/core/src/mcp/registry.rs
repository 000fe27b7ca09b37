//! Which servers a runtime or a conversation has. They are stored sealed.

use std::sync::Arc;

use lifeboat_protocol::{Code, Result, RuntimeId, Scope, message::Secrets};
use lifeboat_runtime::Runtime;
use lifeboat_store::{Store, Write};
use uuid::Uuid;

use super::{
    config::{Server, Servers, Transport},
    session::not_started,
    variables::{self, Variables},
};
use crate::{
    secrets,
    vault::{Sealed, Vault},
};

const DOCUMENT: &str = "mcp_servers";

pub struct Registry {
    pub store: Arc<Store>,
    pub vault: Arc<Vault>,
    pub secrets: Arc<secrets::Secrets>,
}

#[derive(Clone)]
pub struct Launch {
    pub server: Server,
    secrets: Secrets,
}

impl Launch {
    /// Whether a session that was begun with the other serves for this one.
    pub fn is_like(&self, other: &Self) -> bool {
        match self.server.transport {
            Transport::Stdio { .. } => self.server == other.server && self.secrets == other.secrets,
            Transport::Http(_) | Transport::Sse(_) => self.with_secrets().ok() == other.with_secrets().ok(),
        }
    }

    pub fn with_secrets(&self) -> Result<Transport> {
        Variables { server: &self.server, values: &self.secrets }.fill_in()
    }

    /// With every variable filled in. A server in the sandbox may also name those that it has there.
    pub async fn transport(&self, runtime: &Runtime, scope: Scope) -> Result<Transport> {
        if !variables::needs_environment(&self.server, &self.secrets) {
            return self.with_secrets();
        }
        let mut values = variables::environment(runtime, scope).await.map_err(not_started)?;
        values.extend(self.secrets.clone());
        Variables { server: &self.server, values: &values }.fill_in()
    }
}

impl Registry {
    /// The write that makes these the servers of a runtime or a conversation.
    pub fn document(&self, owner: Uuid, servers: &Servers) -> Result<Write> {
        Write::document(DOCUMENT, owner, Some(owner), &self.vault.seal_json(servers)?)
    }

    pub async fn has_list(&self, owner: Uuid) -> Result<bool> {
        Ok(self.store.document::<Sealed<Servers>>(DOCUMENT, &owner.to_string()).await?.is_some())
    }

    pub async fn own_servers(&self, owner: Uuid) -> Result<Servers> {
        let sealed: Option<Sealed<Servers>> = self.store.document(DOCUMENT, &owner.to_string()).await?;
        let opened = sealed.map_or(Ok(Servers::default()), |sealed| self.vault.open_json(&sealed));
        opened.map_err(|error| error.code.because(format!("the list of MCP servers cannot be read: {error}")))
    }

    /// Those that the scope can call.
    pub async fn servers(&self, runtime: RuntimeId, scope: Scope) -> Result<Servers> {
        let mut servers = self.own_servers(runtime.0).await?;
        if let Some(conversation) = scope {
            servers.0.extend(self.own_servers(conversation.0).await?.0);
        }
        Ok(servers)
    }

    pub async fn launch(&self, runtime: RuntimeId, scope: Scope, name: &str) -> Result<Launch> {
        let mut servers = self.servers(runtime, scope).await?.0;
        let Some(server) = servers.remove(name) else {
            let known = Vec::from_iter(servers.into_keys()).join(", ");
            let known = if known.is_empty() { "none is registered".into() } else { format!("there are: {known}") };
            return Err(Code::McpUnknownServer.because(format!("there is no MCP server `{name}`; {known}")));
        };
        Ok(Launch { server, secrets: self.secrets.values(runtime, scope) })
    }
}
