//! A history that a provider refuses for an image or a signature would be refused at every later step too. Their rules
//! differ and change, so the refusal decides, and the call is made again without what it blames.

use std::borrow::Cow;

use super::message::{Content, Message, Repair};
use crate::{Failure, FailureClass};

const IMAGE_WORDS: [&str; 2] = ["image", "multimodal"];
/// A signature is void with another key, and for newer Claudes once anything before it has changed.
const THOUGHT_WORDS: [&str; 3] = ["signature", "thinking` block", "encrypted"];
const IMAGE_NOTE: &str = "[An image was left out, because the model's provider refused a request that held it.]";

/// The first repair that the refusal calls for and that leaves something out, so that repairs come to an end.
pub(super) fn for_refusal(history: &mut Cow<[Message]>, failure: &Failure) -> Option<Repair> {
    let reason = failure.reason.to_ascii_lowercase();
    let blames = |words: &[&str]| failure.class == FailureClass::BadRequest && words.iter().any(|w| reason.contains(w));
    let repairs =
        [(Repair::SeenImages, &IMAGE_WORDS[..]), (Repair::Images, &IMAGE_WORDS), (Repair::Thoughts, &THOUGHT_WORDS)];
    repairs.into_iter().find(|(kind, words)| blames(words) && repair(history.to_mut(), *kind)).map(|(kind, _)| kind)
}

/// Whether there was anything to leave out.
pub fn repair(history: &mut [Message], repair: Repair) -> bool {
    match repair {
        Repair::SeenImages => {
            let seen = history.iter().rposition(|message| matches!(message, Message::Assistant(_))).unwrap_or(0);
            drop_images(&mut history[..seen])
        }
        Repair::Images => drop_images(history),
        Repair::Thoughts => drop_thoughts(history),
    }
}

fn drop_images(history: &mut [Message]) -> bool {
    let mut dropped = false;
    for message in history {
        let (Message::User { content } | Message::Tool { content, .. }) = message else { continue };
        for image in content.iter_mut().filter(|part| matches!(part, Content::Image(_))) {
            *image = Content::Text(IMAGE_NOTE.into());
            dropped = true;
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
