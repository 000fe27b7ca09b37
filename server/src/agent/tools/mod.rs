//! The agent's tools: what the model is told of them, how its calls are read, and how they are carried out.

mod arguments;
mod definitions;
mod terminal;
mod workbench;

use lifeboat_protocol::agent::Answer;
use lifeboat_provider::Content;

pub use self::{
    arguments::{Invocation, essence, parse, rating, resolve, summary},
    definitions::{for_model, is_built_in, of_mcp_server, offer, plain_name},
    workbench::{Workbench, cancel, has_begun},
};

pub fn text_of(content: &[Content]) -> String {
    let texts = content.iter().filter_map(|part| match part {
        Content::Text(text) => Some(text.as_str()),
        Content::Image(_) => None,
    });
    texts.collect::<Vec<_>>().join("\n")
}

/// An answer's text, as the model reads it.
pub fn words(answer: &Answer) -> String {
    let text = text_of(&answer.content);
    let parts = [answer.notice.as_str(), &text, &answer.epilogue].map(|part| part.trim_end_matches('\n'));
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { "[No output.]".to_owned() } else { parts.join("\n") }
}
