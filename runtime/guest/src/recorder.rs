//! Follows one command's output: into its logs at once, onto the live stream soon, and into observations when asked.

use std::{
    fs::File,
    path::PathBuf,
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    Action, ActionId, Observation, Scope,
    action::InvalidBytes,
    message::{FromGuest, Start},
    observation::{Live, Stream},
};
use regex::Regex;

use crate::{
    context::Context,
    journal::Role,
    logs::{LOG_BYTES, Logs},
    output::{Capture, LiveChunk, Log, LongText, Mode, Taken},
    poll::{Ready, Wants, seconds},
};

/// Quick enough to look live; and a short command's output leaves in the same write as its answer.
const LIVE_DELAY: Duration = Duration::from_millis(25);
/// A log asks for room in steps of this. The first needs no asking.
const GRANT_BYTES: u64 = 1024 * 1024;
/// A few lines, for a progress report.
const LATEST_BYTES: usize = 512;

pub struct Recorder {
    scope: Scope,
    tracks: Vec<Track>,
    /// A fallback guest's log of all streams together.
    fallback_log: Option<(PathBuf, Capture)>,
    /// The action that live news is sent for. `None` while nobody waits.
    reporting: Option<Reporting>,
    live_at: Option<Instant>,
    latest_stream: Stream,
    oom_kills_before: u64,
}

struct Reporting {
    id: ActionId,
    began: Instant,
    progress_every: Duration,
    progress_at: Option<Instant>,
}

struct Track {
    stream: Stream,
    capture: Capture,
    /// Writes the log, where `capture` lets secrets through.
    masked_capture: Option<Capture>,
    path: PathBuf,
    /// Made at the first output: many commands have none.
    log: Option<File>,
    bytes: u64,
    granted_bytes: u64,
    full: bool,
    /// Nobody is told of the log, so it goes with the answer.
    is_private: bool,
    published: bool,
}

pub struct Format {
    pub streams: &'static [Stream],
    pub mode: Mode,
    pub invalid_bytes: InvalidBytes,
    pub max_output_bytes: Option<usize>,
}

impl Recorder {
    pub fn new(start: &Start, format: Format, cx: &mut Context) -> Self {
        let masker = cx.sandbox.masker.for_scope(start.scope);
        let shows_secrets =
            matches!(&start.action, Action::Exec(exec) if exec.show_conversation_secrets && start.scope.is_none());
        let output_masker = if shows_secrets { masker.for_runtimes_own_secrets() } else { masker.clone() };
        let capture = |masker| Capture::new(format.mode, format.invalid_bytes, format.max_output_bytes, masker);
        // A harness runs its grader this way, and an agent may be at work afterwards.
        let is_private = cx.sandbox.as_docker && matches!(start.action, Action::Exec(_));
        let fallback_path = (cx.role == Role::Fallback && !is_private).then(|| cx.logs.fallback_path(start.id));
        let fallback_log = fallback_path.and_then(|path| {
            let mut capture = capture(&masker);
            capture.set_log(Log::new(cx.logs.create(&path).ok()?, 0, LOG_BYTES));
            Logs::publish(&path);
            Some((path, capture))
        });
        let track = |&stream| Track {
            stream,
            capture: capture(&output_masker).with_spool(cx.spools.new_spool()),
            masked_capture: shows_secrets.then(|| capture(&masker)),
            path: cx.logs.path(start.id, stream),
            log: None,
            bytes: 0,
            granted_bytes: 0,
            full: false,
            is_private,
            published: false,
        };
        let mut recorder = Self {
            scope: start.scope,
            tracks: format.streams.iter().map(track).collect(),
            fallback_log,
            reporting: None,
            live_at: None,
            latest_stream: Stream::Output,
            oom_kills_before: cx.oom_kills.count(),
        };
        recorder.report_to(start);
        recorder
    }

    /// Sends live news under this action's id from now on.
    pub fn report_to(&mut self, start: &Start) {
        let began = Instant::now();
        let progress_every = seconds(start.plan.progress_seconds);
        let progress_at = (!progress_every.is_zero()).then(|| began + progress_every);
        self.reporting = Some(Reporting { id: start.id, began, progress_every, progress_at });
    }

    pub fn report_to_nobody(&mut self) {
        self.reporting = None;
        self.live_at = None;
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8], logs: &mut Logs) {
        let Some(track) = self.tracks.iter_mut().find(|track| track.stream == stream) else { return };
        track.make_room(bytes.len() as u64, logs);
        let fallback_log = self.fallback_log.iter_mut().map(|(_, capture)| capture);
        track.captures().chain(fallback_log).for_each(|capture| capture.push(bytes));
        self.latest_stream = stream;
        if self.reporting.is_some() {
            self.live_at.get_or_insert_with(|| Instant::now() + LIVE_DELAY);
        }
    }

    pub fn wants(&self, wants: &mut Wants<'_>) {
        wants.wake_at(self.live_at);
        wants.wake_at(self.reporting.as_ref().and_then(|reporting| reporting.progress_at));
    }

    /// Sends the live output and the progress report that are due.
    pub fn wake(&mut self, ready: &Ready, deadline: Option<Instant>, cx: &mut Context) {
        if ready.reached(self.live_at) {
            self.send_live(cx);
        }
        let Some(reporting) = self.reporting.as_mut().filter(|reporting| ready.reached(reporting.progress_at)) else {
            return;
        };
        reporting.progress_at = Some(ready.now + reporting.progress_every);
        let since_start = |time: Instant| time.saturating_duration_since(reporting.began).as_millis() as f64 / 1000.0;
        let progress = Live::Progress {
            action_id: reporting.id,
            elapsed_seconds: since_start(ready.now),
            deadline_seconds: deadline.map(since_start),
            latest_output: self.latest_output(),
        };
        if cx.link.has_room_for_live_output() {
            cx.link.send(&FromGuest::Live(self.scope, progress));
        }
    }

    fn send_live(&mut self, cx: &mut Context) {
        let Some(reporting) = &self.reporting else { return };
        self.live_at = (!cx.link.has_room_for_live_output()).then(|| Instant::now() + LIVE_DELAY);
        for track in self.tracks.iter_mut().filter(|_| self.live_at.is_none()) {
            if let Some(LiveChunk { text, skipped_bytes }) = track.capture.live() {
                let output = Live::Output { action_id: reporting.id, stream: track.stream, text, skipped_bytes };
                cx.link.send(&FromGuest::Live(self.scope, output));
            }
        }
    }

    /// The end of the output that no observation has had yet.
    pub fn latest_output(&self) -> String {
        let track = self.tracks.iter().find(|track| track.stream == self.latest_stream);
        track.map(|track| track.capture.recent(LATEST_BYTES)).unwrap_or_default()
    }

    pub fn set_max_output_bytes(&mut self, max_output_bytes: Option<usize>) {
        self.tracks.iter_mut().for_each(|track| track.capture.set_max_output_bytes(max_output_bytes));
    }

    /// Moves the output since the last observation into this one.
    pub fn take(&mut self, observation: &mut Observation, cx: &mut Context) {
        self.send_live(cx);
        let taken = self.tracks.iter_mut().rev().filter_map(|track| {
            let taken = track.capture.take();
            track.fill(observation, taken)
        });
        let long_texts = taken.collect();
        cx.spools.keep(observation, long_texts);
    }

    /// The same, up to the first match in the first stream. Does nothing if no pattern matches.
    pub fn take_until(&mut self, patterns: &[Regex], observation: &mut Observation, cx: &mut Context) -> bool {
        let Some(track) = self.tracks.first_mut() else { return false };
        let Some((index, taken)) = track.capture.take_until(patterns) else { return false };
        let long_text = track.fill(observation, taken);
        cx.spools.keep(observation, long_text.into_iter().collect());
        observation.matched = patterns.get(index).map(Regex::to_string);
        self.send_live(cx);
        true
    }

    /// The path of the first stream's log, which is then kept.
    pub fn publish(&mut self, logs: &mut Logs) -> Option<String> {
        let track = self.tracks.first_mut()?;
        track.make_room(0, logs);
        track.publish()
    }

    /// The length of the first stream's log.
    pub fn logged_bytes(&self) -> u64 {
        self.tracks.first().and_then(Track::logged_bytes).unwrap_or(0)
    }

    /// No more output follows. Call it before the last `take`.
    pub fn end(&mut self) {
        let fallback_log = self.fallback_log.iter_mut().map(|(_, capture)| capture);
        self.tracks.iter_mut().flat_map(Track::captures).chain(fallback_log).for_each(Capture::finish);
    }

    /// The cgroup only counts kills. One is blamed on a command that succeeded only if no other was running.
    pub fn oom_killed(&self, exit_code: i32, cx: &Context) -> bool {
        (exit_code != 0 || cx.journal.running().len() <= 1) && cx.oom_kills.count() > self.oom_kills_before
    }

    pub fn close(self, logs: &mut Logs) {
        for track in self.tracks.into_iter().filter(|track| track.log.is_some()) {
            logs.close(track.path, track.granted_bytes, track.published);
        }
        if let Some((path, _)) = self.fallback_log {
            logs.close(path, 0, true);
        }
    }
}

impl Track {
    fn make_room(&mut self, bytes: u64, logs: &mut Logs) {
        if self.log.is_none() && !self.full {
            self.log = logs.create(&self.path).ok();
            self.full = self.log.is_none();
            self.log_from(0, LOG_BYTES);
        }
        self.bytes += bytes;
        if !self.full && self.bytes > self.granted_bytes + GRANT_BYTES && self.granted_bytes < LOG_BYTES {
            if logs.grant(GRANT_BYTES) {
                self.granted_bytes += GRANT_BYTES;
            } else {
                self.full = true;
                self.log_from(self.logged_bytes().unwrap_or(0), 0);
            }
        }
    }

    fn log_from(&mut self, offset: u64, max_bytes: u64) {
        if let Some(Ok(file)) = self.log.as_ref().map(File::try_clone) {
            self.masked_capture.as_mut().unwrap_or(&mut self.capture).set_log(Log::new(file, offset, max_bytes));
        }
    }

    fn logged_bytes(&self) -> Option<u64> {
        Some(self.log.as_ref()?.metadata().ok()?.len())
    }

    fn publish(&mut self) -> Option<String> {
        self.published = !self.is_private;
        self.published.then(|| Logs::publish(&self.path)).flatten()
    }

    /// Returns the long form of the text, if it has one.
    fn fill(&mut self, observation: &mut Observation, taken: Taken) -> Option<(Stream, LongText)> {
        if taken.truncated {
            observation.truncated = true;
            observation.log_path = self.publish();
        }
        *observation.text_mut(self.stream) = taken.text;
        taken.long.map(|text| (self.stream, text))
    }

    fn captures(&mut self) -> impl Iterator<Item = &mut Capture> {
        std::iter::once(&mut self.capture).chain(&mut self.masked_capture)
    }
}
