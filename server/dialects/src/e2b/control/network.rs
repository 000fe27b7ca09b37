//! E2B's network rules as a policy. A policy only allows, so the one thing that can be denied is everything else.

use std::collections::BTreeMap;

use axum::response::NoContent;
use lifeboat_core::egress::Changer;
use lifeboat_http::{Caller, Json, Path, Reply};
use lifeboat_protocol::{
    Code, Result,
    state::{Credential, Network, NetworkPolicy},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::find;
use crate::e2b::errors::refuse_unknown;

const ALL_TRAFFIC: &str = "0.0.0.0/0";
/// E2B's "everything" never includes the private addresses around the server.
const INTERNET: &str = "@public";

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = e2b::Network)]
#[serde(default, rename_all = "camelCase")]
pub struct Rules {
    allow_out: Vec<String>,
    /// Only `0.0.0.0/0`.
    deny_out: Vec<String>,
    /// By host.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    rules: BTreeMap<String, Vec<Rule>>,
    /// Only at creation. If false, a request to a port needs the `trafficAccessToken`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_public_traffic: Option<bool>,
    #[serde(rename = "allow_internet_access", skip_serializing_if = "Option::is_none")]
    pub allow_internet_access: Option<bool>,
    #[serde(flatten)]
    #[schema(ignore)]
    unknown: BTreeMap<String, Value>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = e2b::NetworkRule)]
#[serde(deny_unknown_fields)]
struct Rule {
    #[serde(default)]
    transform: Transform,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = e2b::NetworkTransform)]
#[serde(default, deny_unknown_fields)]
struct Transform {
    headers: BTreeMap<String, String>,
}

impl Rules {
    pub fn shown(network: &Network) -> Option<Self> {
        let entries = network.policy()?.allow.iter();
        let allow_out = entries.map(|entry| if entry == INTERNET { ALL_TRAFFIC } else { entry }.to_owned()).collect();
        Some(Self { allow_out, deny_out: vec![ALL_TRAFFIC.into()], ..Self::default() })
    }

    /// `None` if they restrict nothing.
    pub fn policy(&self) -> Result<Option<NetworkPolicy>> {
        refuse_unknown(&self.unknown)?;
        let is_everything = |entry: &str| matches!(entry.trim(), ALL_TRAFFIC | "::/0" | "*");
        let denies_all =
            self.deny_out.iter().any(|entry| is_everything(entry)) || self.allow_internet_access == Some(false);
        if let Some(entry) = self.deny_out.first().filter(|_| !denies_all) {
            let rule =
                format!("denyOut: `{entry:.100}` cannot be denied alone; deny {ALL_TRAFFIC}, and list what is allowed");
            return Err(Code::Unsupported.because(rule));
        }
        let credentials = self.credentials()?;
        let listed = self.allow_out.iter().map(|entry| if is_everything(entry) { INTERNET } else { entry });
        let allow = listed.chain((!denies_all).then_some(INTERNET)).map(str::to_owned).collect();
        Ok((denies_all || !credentials.is_empty()).then_some(NetworkPolicy { allow, credentials }))
    }

    fn credentials(&self) -> Result<Vec<Credential>> {
        let mut credentials = Vec::new();
        for (host, rules) in &self.rules {
            for (header, value) in rules.iter().flat_map(|rule| &rule.transform.headers) {
                if value.contains("${e2b.") {
                    return Err(Code::Unsupported.because("rules: `${e2b.…}` is not filled in; give the value itself"));
                }
                credentials.push(Credential {
                    origin: host.clone(),
                    header: header.clone(),
                    value: Some(value.clone()),
                });
            }
        }
        Ok(credentials)
    }
}

pub async fn replace(caller: Caller, Path(id): Path<String>, Json(rules): Json<Rules>) -> Reply<NoContent> {
    let sandbox = find(&caller, &id)?;
    let policy =
        match (rules.policy()?, sandbox.runtime.record().spec.network.policy()) {
            (None, None) => return Ok(NoContent),
            (None, Some(_)) => NetworkPolicy { allow: vec![INTERNET.into()], credentials: Vec::new() },
            (Some(policy), Some(_)) => policy,
            (Some(_), None) => {
                return Err(Code::Conflict.because(format!(
                "a sandbox that was made with no rules cannot be given any; to restrict one later, create it with \
                 {ALL_TRAFFIC} in both `allowOut` and `denyOut`"
            )).into());
            }
        };
    caller.core().runtimes.set_network(&sandbox.runtime, policy, Changer::ServerKey).await?;
    Ok(NoContent)
}
