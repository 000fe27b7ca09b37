//! Lists, and their pages.

use std::cmp::Reverse;

use axum::{
    http::{HeaderName, Uri},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use lifeboat_http::{Caller, Json, Operation, Output, Query, Reply, page};
use lifeboat_protocol::{Code, Result};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::describe::{Detail, State};
use crate::e2b::sandbox::Sandbox;

const NEXT_TOKEN: HeaderName = HeaderName::from_static("x-next-token");

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
pub struct Paging {
    limit: Option<u32>,
    /// The `X-Next-Token` of the previous page.
    next_token: Option<String>,
    /// `desc` if absent.
    #[param(inline)]
    order: Option<Order>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    Desc,
}

pub struct Page<T> {
    items: Vec<T>,
    next_token: Option<String>,
}

/// Puts items in the order of their creation.
pub fn place(created_at: Timestamp, id: impl std::fmt::Display) -> String {
    format!("{:020}-{id}", created_at.as_nanosecond())
}

impl Paging {
    /// Each item comes with its `place`.
    pub fn select<T, U>(&self, all: impl Iterator<Item = (String, T)>, show: impl Fn(&T) -> U) -> Result<Page<U>> {
        let limit = page::check_limit(self.limit.unwrap_or(page::DEFAULT_LIMIT))? as usize;
        let is_rising = self.order == Some(Order::Asc);
        let is_next =
            |place: &String| self.next_token.as_ref().is_none_or(|last| place != last && (place > last) == is_rising);
        let mut rest = Vec::from_iter(all.filter(|(place, _)| is_next(place)));
        rest.sort_by_cached_key(|(place, _)| Reverse(place.clone()));
        if is_rising {
            rest.reverse();
        }
        let next_token = (rest.len() > limit).then(|| rest[limit - 1].0.clone());
        Ok(Page { items: rest.iter().take(limit).map(|(_, item)| show(item)).collect(), next_token })
    }
}

impl<T: Serialize> IntoResponse for Page<T> {
    fn into_response(self) -> Response {
        (self.next_token.map(|token| [(NEXT_TOKEN, token)]), Json(self.items)).into_response()
    }
}

impl<T> Output for Page<T>
where
    Vec<T>: ToSchema,
{
    fn describe(operation: &mut Operation) {
        <Json<Vec<T>> as Output>::describe(operation);
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    /// A query string, whose names and values are escaped once more.
    metadata: Option<String>,
    /// `running` or `paused`, with commas between them.
    #[serde(default)]
    state: Vec<String>,
    template: Option<String>,
    #[param(value_type = Option<String>, format = DateTime)]
    started_after: Option<Timestamp>,
}

impl Filter {
    fn metadata(&self) -> Result<Vec<(String, String)>> {
        let invalid = |fault: &dyn std::fmt::Display| Code::InvalidRequest.because(format!("metadata: {fault}"));
        let uri: Uri =
            format!("/?{}", self.metadata.as_deref().unwrap_or_default()).parse().map_err(|it| invalid(&it))?;
        let pairs = axum::extract::Query::<Vec<(String, String)>>::try_from_uri(&uri).map_err(|it| invalid(&it))?;
        let unescape = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(pairs.iter().map(|(name, value)| (unescape(name), unescape(value))).collect())
    }

    fn states(&self) -> Result<Vec<State>> {
        let unknown = |_| Code::InvalidRequest.because("state: must be `running` or `paused`");
        let names = self.state.iter().flat_map(|names| names.split(','));
        names.map(|name| serde_json::from_value(name.into()).map_err(unknown)).collect()
    }
}

pub async fn list(caller: Caller, Query(filter): Query<Filter>, Query(paging): Query<Paging>) -> Reply<Page<Detail>> {
    caller.require_server_key()?;
    let metadata = filter.metadata()?;
    let states = filter.states()?;
    let matching = Sandbox::all(caller.core()).filter(|sandbox| {
        let own = sandbox.metadata();
        metadata.iter().all(|(name, value)| own.get(name) == Some(value))
            && (states.is_empty() || states.contains(&State::of(sandbox)))
            && filter.template.as_ref().is_none_or(|template| *template == sandbox.settings.template)
            && filter.started_after.is_none_or(|time| sandbox.runtime.record().created_at >= time)
    });
    let placed = matching.map(|sandbox| (place(sandbox.runtime.record().created_at, sandbox.runtime.id()), sandbox));
    Ok(paging.select(placed, |sandbox| Detail::of(sandbox, &caller))?)
}
