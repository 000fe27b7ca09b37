//! A history that a provider refuses for an image or a signature would be refused at every later step too. Their rules
//! differ and change, so the refusal decides, and the call is made again without what it blames.

use super::message::{Content, Message};
use crate::{Failure, FailureClass};

const IMAGE_WORDS: [&str; 2] = ["image", "multimodal"];
/// A signature is void with another key, and for newer Claudes once anything before it has changed.
const THOUGHT_WORDS: [&str; 3] = ["signature", "thinking` block", "encrypted"];
const IMAGE_NOTE: &str = "[An image was left out, because the model's provider refused a request that held it.]";

/// Always holds less than `history`, so that repairs come to an end. `None` if there is nothing to leave out.
pub(super) fn without_the_cause(history: &[Message], failure: &Failure) -> Option<Vec<Message>> {
    let reason = failure.reason.to_ascii_lowercase();
    let blames = |words: &[&str]| failure.class == FailureClass::BadRequest && words.iter().any(|w| reason.contains(w));
    if !blames(&IMAGE_WORDS) && !blames(&THOUGHT_WORDS) {
        return None;
    }
    let mut history = history.to_vec();
    // The model has seen those before its last reply, so they go first.
    let seen = history.iter().rposition(|message| matches!(message, Message::Assistant(_))).unwrap_or(0);
    let repaired = (blames(&IMAGE_WORDS) && (drop_images(&mut history[..seen]) || drop_images(&mut history)))
        || (blames(&THOUGHT_WORDS) && drop_thoughts(&mut history));
    repaired.then_some(history)
}

fn drop_images(history: &mut [Message]) -> bool {
    let mut dropped = false;
    for message in history {
        let (Message::User { content } | Message::Tool { content, .. }) = message else { continue };
        for image in content.iter_mut().filter(|part| matches!(part, Content::Image(_))) {
            (*image, dropped) = (Content::Text(IMAGE_NOTE.into()), true);
        }
    }
    dropped
}

fn drop_thoughts(history: &mut [Message]) -> bool {
    let mut dropped = false;
    for message in history {
        if let Message::Assistant(said) = message {
            dropped |= said.thoughts.take().is_some();
        }
    }
    dropped
}
