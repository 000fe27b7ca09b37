//! Which of an agent's calls wait for a person, and what rates them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", deny_unknown_fields)]
pub enum Confirmation {
    #[default]
    #[serde(rename = "NeverConfirm")]
    Never,
    #[serde(rename = "AlwaysConfirm")]
    Always,
    #[serde(rename = "ConfirmRisky")]
    Risky {
        #[serde(default = "high")]
        threshold: Risk,
        #[serde(default = "yes")]
        confirm_unknown: bool,
    },
}

fn high() -> Risk {
    Risk::High
}

pub(super) fn yes() -> bool {
    true
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Risk {
    Low,
    Medium,
    High,
}

/// Any other kind is refused by name: a guard that silently did nothing would be worse than none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind")]
pub enum SecurityAnalyzer {
    /// The model rates its own calls.
    #[serde(rename = "LLMSecurityAnalyzer")]
    Model,
    #[serde(rename = "PatternSecurityAnalyzer")]
    Patterns(Patterns),
    /// It reads shell commands for what is hard to undo.
    #[serde(rename = "PolicyRailSecurityAnalyzer")]
    Rails,
    /// The highest rating of its analyzers.
    #[serde(rename = "EnsembleSecurityAnalyzer")]
    Ensemble {
        #[schema(no_recursion)]
        analyzers: Vec<SecurityAnalyzer>,
        /// One analyzer without a rating leaves the call unrated.
        #[serde(default)]
        propagate_unknown: bool,
    },
}

/// A list that is absent is the usual one. The first two are searched for in a call's arguments, and the others also
/// in what the model said with it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Patterns {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub high_patterns: Option<Vec<Pattern>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub medium_patterns: Option<Vec<Pattern>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub injection_high_patterns: Option<Vec<Pattern>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub injection_medium_patterns: Option<Vec<Pattern>>,
}

/// A regular expression, what it finds, and a name for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = Vec<String>)]
pub struct Pattern(pub [String; 3]);

impl Confirmation {
    /// Whether a call with this rating must wait for a person.
    pub fn holds(self, rating: Option<Risk>) -> bool {
        match self {
            Self::Never => false,
            Self::Always => true,
            Self::Risky { threshold, confirm_unknown } => rating.map_or(confirm_unknown, |risk| risk >= threshold),
        }
    }
}

impl SecurityAnalyzer {
    pub fn asks_the_model(&self) -> bool {
        match self {
            Self::Model => true,
            Self::Patterns(_) | Self::Rails => false,
            Self::Ensemble { analyzers, .. } => analyzers.iter().any(Self::asks_the_model),
        }
    }
}
