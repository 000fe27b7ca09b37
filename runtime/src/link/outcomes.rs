//! Outcomes that do not come as one message: those in pieces, and those too long for a frame.

use std::{
    collections::HashMap,
    mem,
    path::{Path, PathBuf},
    sync::Arc,
};

use lifeboat_protocol::{ActionId, Observation, Remark, Status, frame, limits::MAX_OUTPUT_BYTES, observation::Stream};
use parking_lot::Mutex;
use serde::Deserialize;

use super::tails::Tails;
use crate::memory::{LARGE_BYTES, LinkMemory, Reservation, Spool};

/// The long texts of the one outcome that is on its way. They wait on disk.
pub(super) struct Pieces {
    spool_dir: PathBuf,
    texts: Vec<(Stream, Spool)>,
}

impl Pieces {
    fn new(spool_dir: &Path) -> Self {
        Self { spool_dir: spool_dir.to_owned(), texts: Vec::new() }
    }

    /// A piece that is out of place, or past the limit, is dropped. Its text then stays too short to be used.
    pub fn add(&mut self, stream: Stream, offset: usize, piece: &str) {
        if offset == 0 {
            self.texts.retain(|(of, _)| *of != stream);
            self.texts.push((stream, Spool::new(&self.spool_dir)));
        }
        if let Some((_, text)) = self.texts.iter_mut().find(|(of, _)| *of == stream)
            && offset == text.size()
            && offset + piece.len() <= MAX_OUTPUT_BYTES
        {
            // On a full disk it is kept in memory.
            let _ = text.push(piece.as_bytes());
        }
    }

    fn size(&self) -> usize {
        self.texts.iter().map(|(_, text)| text.size()).sum()
    }

    pub fn are_large(&self) -> bool {
        self.size() > LARGE_BYTES
    }

    pub fn take(&mut self) -> Self {
        Self { spool_dir: self.spool_dir.clone(), texts: mem::take(&mut self.texts) }
    }

    /// Puts each text that has arrived whole in place of its shortened form.
    pub fn complete(mut self, observation: &mut Observation, lengths: &[(Stream, usize)]) {
        for &(stream, length) in lengths {
            let whole = self.texts.extract_if(.., |(of, text)| *of == stream && text.size() == length).next();
            match whole.and_then(|(_, text)| String::from_utf8(text.into_bytes().ok()?).ok()) {
                Some(text) => *observation.text_mut(stream) = text,
                None => observation.truncated = true,
            }
        }
    }
}

/// The memory that one link's large outcomes hold, each until it is acknowledged or its action is sent again.
pub(super) struct LargeOutcomes {
    memory: Arc<LinkMemory>,
    held: Mutex<HashMap<ActionId, Reservation>>,
}

impl LargeOutcomes {
    pub fn new(memory: Arc<LinkMemory>) -> Arc<Self> {
        Arc::new(Self { memory, held: Mutex::default() })
    }

    pub fn pieces(&self) -> Pieces {
        Pieces::new(&self.memory.spool_dir)
    }

    /// Waits until there is memory for the outcome.
    pub async fn complete(
        self: Arc<Self>,
        pieces: Pieces,
        mut observation: Box<Observation>,
        lengths: Vec<(Stream, usize)>,
    ) -> Box<Observation> {
        let reservation = self.memory.outcomes.reserve(pieces.size()).await;
        self.held.lock().insert(observation.action_id, reservation);
        pieces.complete(&mut observation, &lengths);
        observation
    }

    pub fn release(&self, id: ActionId) {
        self.held.lock().remove(&id);
    }
}

/// The fields of a `Finished` that come before its output.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Head {
    Finished { action_id: ActionId, status: Status, exit_code: Option<i32> },
}

/// What is known of an outcome whose frame was too long. `None` if the frame held something else.
pub(super) fn of_long_frame(head: &[u8], tails: &Tails) -> Option<Observation> {
    let Head::Finished { action_id, status, exit_code } = frame::parse_head(head, "output")?;
    let mut observation = Observation { exit_code, ..Observation::new(action_id, status) };
    tails.fill(&mut observation);
    observation.truncated = true;
    observation.remark(Remark::OutcomeTooLarge);
    Some(observation)
}

#[cfg(test)]
mod tests {
    use lifeboat_protocol::{
        frame::{Decoder, FrameError},
        message::FromGuest,
    };

    use super::*;

    #[test]
    fn an_outcome_that_is_too_long_for_a_frame_still_ends_its_action() {
        let id = ActionId(uuid::Uuid::now_v7());
        let sent = Observation {
            exit_code: Some(3),
            stdout: Some("\0".repeat(1000)),
            ..Observation::new(id, Status::Completed)
        };
        let mut wire = Vec::new();
        frame::encode_message(&FromGuest::Finished(Box::new(sent)), &mut wire);
        let frame = Decoder::with_limit(1000).next::<FromGuest>(&mut &wire[..]);
        let Some(Err(FrameError::TooLong { head, .. })) = frame else { panic!("{frame:?}") };
        let known = of_long_frame(&head, &Tails::default()).unwrap();
        assert_eq!((known.action_id, known.status, known.exit_code), (id, Status::Completed, Some(3)));
        assert!(known.truncated && known.has_remark(&Remark::OutcomeTooLarge));
    }

    #[test]
    fn a_text_that_lacks_a_piece_is_given_in_its_shortened_form() {
        let mut pieces = Pieces::new(&std::env::temp_dir());
        pieces.add(Stream::Stdout, 0, "of an earlier outcome");
        pieces.add(Stream::Stdout, 0, "ab");
        pieces.add(Stream::Stdout, 2, "cd");
        pieces.add(Stream::Stderr, 0, "ab");
        pieces.add(Stream::Stderr, 4, "ef");
        let mut observation = Observation { stderr: Some("a…f".into()), ..Observation::default() };
        pieces.complete(&mut observation, &[(Stream::Stdout, 4), (Stream::Stderr, 6)]);
        let expected = Observation {
            stdout: Some("abcd".into()),
            stderr: Some("a…f".into()),
            truncated: true,
            ..Observation::default()
        };
        assert_eq!(observation, expected);
    }
}
