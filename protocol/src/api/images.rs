//! Images, and their pulls and builds.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::common::ProblemBody;

#[derive(Debug, Serialize, Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ImageName {
    /// Such as `python:3.13`.
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ImageInfo {
    pub name: String,
    /// In bytes.
    pub size: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub created_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PullProgress {
    pub downloaded_bytes: u64,
    /// Of the layers that have begun, so it can grow.
    pub total_bytes: u64,
}

/// One line of a build's answer. The last is `image` or `error`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum BuildLine {
    Log {
        text: String,
    },
    /// The build goes on, and has printed nothing for a while.
    Waiting,
    Image {
        name: String,
    },
    Error {
        problem: ProblemBody,
    },
}
