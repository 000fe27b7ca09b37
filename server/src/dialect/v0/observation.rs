//! An answer, in the shape that the client reads.

use serde::Serialize;
use serde_json::{Value, json};

/// As the client's own limit, so that it finds nothing more to cut.
const CONTENT_CHARS: usize = 30_000;

#[derive(Serialize)]
pub struct Observed {
    pub observation: &'static str,
    pub content: String,
    /// A key that the client does not know crashes it.
    pub extras: Value,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success: Option<bool>,
}

impl Observed {
    pub fn new(observation: &'static str, content: String, extras: Value, message: String) -> Self {
        Self { observation, content, extras, message, success: None }
    }

    pub fn error(content: impl Into<String>) -> Self {
        let content = content.into();
        Self::new("error", content.clone(), json!({"error_id": ""}), content)
    }
}

/// Keeps both ends of a long text.
pub fn shortened(text: String) -> String {
    let head = text.char_indices().nth(CONTENT_CHARS / 2).map(|(at, _)| at);
    let tail = text.char_indices().nth_back(CONTENT_CHARS / 2 - 1).map(|(at, _)| at);
    match head.zip(tail).filter(|(head, tail)| head < tail) {
        Some((head, tail)) => {
            format!("{}\n[... Observation truncated due to length ...]\n{}", &text[..head], &text[tail..])
        }
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_past_the_limit_is_cut_and_by_characters() {
        assert_eq!(shortened("é".repeat(30_000)), "é".repeat(30_000));
        let half = "é".repeat(15_000);
        assert_eq!(
            shortened(format!("{half}x{half}")),
            format!("{half}\n[... Observation truncated due to length ...]\n{half}")
        );
    }
}
