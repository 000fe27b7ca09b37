//! Paged lists.

pub use lifeboat_protocol::api::Page;
use lifeboat_protocol::{Code, Result};
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

pub const DEFAULT_LIMIT: u32 = 100;
pub const MAX_LIMIT: u32 = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The `next_page_id` of the previous page.
    pub page_id: Option<Uuid>,
    /// From 1 to 1000; 100 if absent.
    pub limit: Option<u32>,
}

pub fn check_limit(limit: u32) -> Result<u32> {
    match limit {
        1..=MAX_LIMIT => Ok(limit),
        _ => Err(Code::InvalidRequest.because(format!("limit: must be from 1 to {MAX_LIMIT}"))),
    }
}

impl PageQuery {
    pub fn limit(&self) -> Result<u32> {
        check_limit(self.limit.unwrap_or(DEFAULT_LIMIT))
    }

    /// One page of items that are in the order of their ids.
    pub fn select<T>(&self, all: impl Iterator<Item = T>, id: impl Fn(&T) -> Uuid) -> Result<Page<T>> {
        let rest = all.filter(|item| self.page_id.is_none_or(|after| id(item) > after));
        Ok(Page::of(rest, self.limit()?, &id))
    }
}
