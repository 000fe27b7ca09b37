//! The words of each error code in the reader's language. English is in `protocol`'s table of codes.

use std::{collections::HashMap, sync::LazyLock};

use axum::http::{HeaderMap, HeaderValue, header};
use lifeboat_protocol::Code;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::vary;

static CHINESE: LazyLock<HashMap<&str, Wording<'_>>> =
    LazyLock::new(|| serde_json::from_str(include_str!("errors.zh.json")).expect("a test reads the catalogue"));

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, ToSchema)]
pub enum Language {
    #[default]
    #[serde(rename = "en")]
    English,
    #[serde(rename = "zh")]
    Chinese,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct Wording<'a> {
    pub title: &'a str,
    pub remedy: &'a str,
}

impl Language {
    /// The first of those that `Accept-Language` likes best.
    pub fn of(request: &HeaderMap) -> Self {
        let lines = request.get_all(header::ACCEPT_LANGUAGE).iter().filter_map(|line| line.to_str().ok());
        // One range at a time: the crate's own sorting is not safe with a weight of `nan`.
        let ranges = lines.flat_map(|line| line.split(',')).flat_map(accept_language::parse_with_quality);
        let known = ranges.filter_map(|(range, weight)| match &*range.split(['-', '_']).next()?.to_lowercase() {
            "en" | "*" => Some((Self::English, weight)),
            "zh" => Some((Self::Chinese, weight)),
            _ => None,
        });
        known.fold((Self::default(), 0.0), |best, next| if next.1 > best.1 { next } else { best }).0
    }

    pub fn wording(self, code: Code) -> Wording<'static> {
        let meaning = code.meaning();
        let translated = match self {
            Self::English => None,
            Self::Chinese => CHINESE.get(meaning.name).copied(),
        };
        translated.unwrap_or(Wording { title: meaning.message, remedy: meaning.remedy })
    }

    /// Says of an answer that it is in this language, and would be in another if asked.
    pub fn label(self, response: &mut HeaderMap) {
        let tag = match self {
            Self::English => "en",
            Self::Chinese => "zh",
        };
        response.insert(header::CONTENT_LANGUAGE, HeaderValue::from_static(tag));
        vary::add(response, "accept-language");
    }
}
