//! How a model provider can fail.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureClass {
    /// An allowance is used up, and will refill.
    RateLimit,
    /// An outage, an overload or a broken connection.
    Transient,
    /// The prompt is too large; a condensed one may fit.
    ContextLength,
    /// The credit or the budget is spent.
    Quota,
    /// The key is wrong, or may not use this model.
    Auth,
    /// The same request would be refused again.
    BadRequest,
    /// A filter refused the prompt or the reply.
    ContentPolicy,
}

impl FailureClass {
    /// Whether waiting helps.
    pub fn passes(self) -> bool {
        matches!(self, Self::RateLimit | Self::Transient)
    }
}
