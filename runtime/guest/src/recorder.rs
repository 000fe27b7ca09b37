//! Follows one command's output: into its logs at once, onto the live stream soon, and into observations when asked.

use std::{
    fs::{self, File},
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
    cli::Role,
    context::Context,
    logs::{self, LOG_BYTES, Logs},
    output::{Capture, Log, Masker, Mode, Taken},
    sys,
    task::{Ready, Wants, seconds},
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
    /// A fallback's copy of all streams, in the working directory.
    mirror: Option<Capture>,
    /// The action that live news is sent for. `None` while nobody waits.
    audience: Option<Audience>,
    live_at: Option<Instant>,
    last_heard: Stream,
    oom_kills_before: u64,
}

struct Audience {
    id: ActionId,
    began: Instant,
    progress_every: Duration,
    progress_at: Option<Instant>,
}

struct Track {
    stream: Stream,
    capture: Capture,
    path: PathBuf,
    /// Made at the first output: many commands have none.
    log: Option<File>,
    bytes: u64,
    granted_bytes: u64,
    full: bool,
    published: bool,
}

pub struct Format {
    pub streams: &'static [Stream],
    pub mode: Mode,
    pub invalid_bytes: InvalidBytes,
    pub max_output_bytes: Option<usize>,
}

impl Recorder {
    pub fn new(start: &Start, format: Format, cx: &Context) -> Self {
        let narrow = Masker::default();
        let masker = match &start.action {
            Action::Exec(exec) if exec.show_conversation_secrets && start.scope.is_none() => {
                narrow.set(cx.sandbox.secrets(None).values());
                &narrow
            }
            _ => &cx.sandbox.masker,
        };
        let capture = || Capture::new(format.mode, format.invalid_bytes, format.max_output_bytes, masker);
        let track = |&stream| Track {
            stream,
            capture: capture(),
            path: cx.logs.path(start.id, stream),
            log: None,
            bytes: 0,
            granted_bytes: 0,
            full: false,
            published: false,
        };
        let mirror = (cx.role == Role::Fallback).then(|| fallback_log(start.id, cx)).flatten().map(|file| {
            let mut mirror = capture();
            mirror.set_log(Log::new(file, 0, LOG_BYTES));
            mirror
        });
        let mut recorder = Self {
            scope: start.scope,
            tracks: format.streams.iter().map(track).collect(),
            mirror,
            audience: None,
            live_at: None,
            last_heard: Stream::Output,
            oom_kills_before: cx.oom_kills.count(),
        };
        recorder.report_to(start);
        recorder
    }

    /// Sends live news under this action's id from now on.
    pub fn report_to(&mut self, start: &Start) {
        let (began, progress_every) = (Instant::now(), seconds(start.plan.progress_seconds));
        let progress_at = (!progress_every.is_zero()).then(|| began + progress_every);
        self.audience = Some(Audience { id: start.id, began, progress_every, progress_at });
    }

    pub fn report_to_nobody(&mut self) {
        (self.audience, self.live_at) = (None, None);
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8], logs: &mut Logs) {
        let Some(track) = self.tracks.iter_mut().find(|track| track.stream == stream) else { return };
        track.make_room(bytes.len() as u64, logs);
        track.capture.push(bytes);
        if let Some(mirror) = &mut self.mirror {
            mirror.push(bytes);
        }
        self.last_heard = stream;
        if self.audience.is_some() {
            self.live_at.get_or_insert_with(|| Instant::now() + LIVE_DELAY);
        }
    }

    pub fn wants(&self, wants: &mut Wants<'_>) {
        wants.wake_at(self.live_at);
        wants.wake_at(self.audience.as_ref().and_then(|audience| audience.progress_at));
    }

    /// Sends the live output and the progress report that are due.
    pub fn wake(&mut self, ready: &Ready, deadline: Option<Instant>, cx: &mut Context) {
        if ready.reached(self.live_at) {
            self.send_live(cx);
        }
        let Some(audience) = self.audience.as_mut().filter(|audience| ready.reached(audience.progress_at)) else {
            return;
        };
        audience.progress_at = Some(ready.now + audience.progress_every);
        let since_start = |time: Instant| time.saturating_duration_since(audience.began).as_millis() as f64 / 1000.0;
        let progress = Live::Progress {
            action_id: audience.id,
            elapsed_seconds: since_start(ready.now),
            deadline_seconds: deadline.map(since_start),
            latest_output: self.latest_output(),
        };
        if cx.link.has_room_for_live_output() {
            cx.link.send(&FromGuest::Live(self.scope, progress));
        }
    }

    fn send_live(&mut self, cx: &mut Context) {
        let Some(audience) = &self.audience else { return };
        self.live_at = (!cx.link.has_room_for_live_output()).then(|| Instant::now() + LIVE_DELAY);
        for track in self.tracks.iter_mut().filter(|_| self.live_at.is_none()) {
            if let Some(chunk) = track.capture.live() {
                let (text, skipped_bytes) = (chunk.text, chunk.skipped_bytes);
                let output = Live::Output { action_id: audience.id, stream: track.stream, text, skipped_bytes };
                cx.link.send(&FromGuest::Live(self.scope, output));
            }
        }
    }

    /// The end of the output that no observation has had yet.
    pub fn latest_output(&self) -> String {
        let track = self.tracks.iter().find(|track| track.stream == self.last_heard);
        track.map(|track| track.capture.recent(LATEST_BYTES)).unwrap_or_default()
    }

    pub fn set_max_output_bytes(&mut self, max_output_bytes: Option<usize>) {
        self.tracks.iter_mut().for_each(|track| track.capture.set_max_output_bytes(max_output_bytes));
    }

    /// Moves the output since the last observation into this one.
    pub fn take(&mut self, observation: &mut Observation, cx: &mut Context) {
        self.send_live(cx);
        for track in self.tracks.iter_mut().rev() {
            let taken = track.capture.take();
            track.fill(observation, taken);
        }
    }

    /// The same, up to the first match in the first stream. Does nothing if no pattern matches.
    pub fn take_until(&mut self, patterns: &[Regex], observation: &mut Observation, cx: &mut Context) -> bool {
        let Some(track) = self.tracks.first_mut() else { return false };
        let Some((index, taken)) = track.capture.take_until(patterns) else { return false };
        track.fill(observation, taken);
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
        self.tracks.iter_mut().map(|track| &mut track.capture).chain(&mut self.mirror).for_each(Capture::finish);
    }

    /// The cgroup only counts kills. One is blamed on a command that succeeded only if no other was running.
    pub fn oom_killed(&self, exit_code: i32, cx: &Context) -> bool {
        (exit_code != 0 || cx.journal.running().len() <= 1) && cx.oom_kills.count() > self.oom_kills_before
    }

    pub fn close(self, logs: &mut Logs) {
        for track in self.tracks.into_iter().filter(|track| track.log.is_some()) {
            logs.close(track.path, track.granted_bytes, track.published);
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
            self.capture.set_log(Log::new(file, offset, max_bytes));
        }
    }

    fn logged_bytes(&self) -> Option<u64> {
        Some(self.log.as_ref()?.metadata().ok()?.len())
    }

    fn publish(&mut self) -> Option<String> {
        self.published = true;
        Logs::publish(&self.path)
    }

    fn fill(&mut self, observation: &mut Observation, taken: Taken) {
        if taken.truncated {
            (observation.truncated, observation.log_path) = (true, self.publish());
        }
        logs::set_text(observation, self.stream, taken.text);
    }
}

/// Made with the user's rights, because the user decides what the path leads to.
fn fallback_log(id: ActionId, cx: &Context) -> Option<File> {
    let (user, dir) = (cx.sandbox.user(None).ok()?, cx.sandbox.working_dir.join("logs"));
    sys::with_file_rights(user.uid, user.gid, || {
        let path = dir.join(format!("backend_fallback_{id}.log"));
        _ = fs::create_dir(&dir);
        _ = fs::remove_file(&path);
        File::create_new(path).ok()
    })
}
