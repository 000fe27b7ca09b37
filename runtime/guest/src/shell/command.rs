//! One command, from its `run` until somebody has been told of its end, and the actions that wait on it meanwhile.
//!
//! Each piece of output goes to exactly one observation. Stopping escalates: SIGINT, then SIGKILL for the foreground
//! processes, then SIGKILL for the shell, whose state comes back from its last save.

use std::{
    io, mem,
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    ActionId, Code, Error, Observation, Remark, Result, Status,
    action::Run,
    message::{self, Attendance, Drawn, Plan, Start, Typing},
    observation::{ShellFacts, Stream},
    secret::HIDDEN,
};
use rustix::process::Pid;

use super::{
    activity::{self, Listening, Work},
    installer::{Installers, Response},
    job_endings::JobEndingFilter,
    screen::Screen,
    scrollback::Scrollback,
    session::Session,
    state::LeftRunning,
    typing::TypedLine,
    waiter::{AtDeadline, Waiter},
};
use crate::{
    context::{Context, Stopped},
    journal::Record,
    output::{Masker, Mode},
    poll::{Ready, Wants},
    procfs::{self, Process},
    recorder::{Format, Recorder},
    stream::Outbox,
};

/// A running command is looked at this soon, then half as often each time, down to the slowest rate that still finds
/// a prompt within 2 s. Its end is not found by looking.
const FIRST_LOOK: Duration = Duration::from_millis(20);
const SLOWEST_LOOK: Duration = Duration::from_millis(250);
/// Time to clean up after SIGINT.
const KILL_AFTER: Duration = Duration::from_secs(1);
const KILL_SHELL_AFTER: Duration = Duration::from_secs(3);
/// Typed text that the command has not read.
const TYPED_BYTES: usize = 4 * 1024 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The shell has not been given it.
    Queued,
    Checking,
    Running,
    Ended {
        exit_code: i32,
        oom_killed: bool,
    },
}

struct Stop {
    since: Instant,
    interrupted_group: Pid,
    /// What to run in the command's place.
    rerun: Option<String>,
}

pub struct Command {
    pub id: ActionId,
    pub text: String,
    pub check_syntax: bool,
    pub describe_shell: bool,
    pub stage: Stage,
    /// A signal may have been sent to the shell, and may arrive after the command's end.
    pub signalled: bool,
    /// Somebody was told that it was left running.
    pub was_left: bool,
    plan: Plan,
    waiters: Vec<Waiter>,
    recorder: Recorder,
    job_endings: Option<JobEndingFilter>,
    /// Of a watched command.
    scrollback: Option<Scrollback>,
    /// While a watched command is in the shell.
    screen: Option<Box<Screen>>,
    /// Where the output that no observation has had starts in the log.
    offset: u64,
    typed: Outbox,
    typed_line: TypedLine,
    /// For the next observation.
    remarks: Vec<Remark>,
    masker: Masker,
    attempts: u32,
    installers: Option<Installers>,
    stop: Option<Stop>,
    began_ticks: u64,
    last_output: Instant,
    look_every: Duration,
    look_at: Instant,
    asked_again: bool,
    /// The counters at the last look, and since when they have stood still with somebody listening.
    still: Option<(Work, Instant)>,
}

impl Command {
    pub fn new(start: &Start, run: &Run, cx: &mut Context) -> Result<Self> {
        let format = Format {
            streams: &[Stream::Output],
            mode: Mode::Terminal,
            invalid_bytes: run.invalid_bytes,
            max_output_bytes: run.max_output_bytes,
        };
        let now = Instant::now();
        let masker = cx.sandbox.masker.for_scope(start.scope);
        let has_mask = run.command.contains(HIDDEN) && masker.hides_anything();
        Ok(Self {
            id: start.id,
            text: run.command.clone(),
            check_syntax: run.check_syntax,
            describe_shell: run.describe_shell,
            stage: Stage::Queued,
            signalled: false,
            was_left: false,
            plan: start.plan.clone(),
            waiters: vec![Waiter::new(start)?],
            recorder: Recorder::new(start, format, cx),
            job_endings: None,
            scrollback: run.watch.then(Scrollback::default),
            screen: None,
            offset: 0,
            typed: Outbox::default(),
            typed_line: TypedLine::default(),
            remarks: has_mask.then_some(Remark::MaskInCommand).into_iter().collect(),
            masker,
            attempts: 1,
            installers: Installers::of(&start.plan),
            stop: None,
            began_ticks: 0,
            last_output: now,
            look_every: FIRST_LOOK,
            look_at: now,
            asked_again: false,
            still: None,
        })
    }

    /// The shell has been given it, to check or to run.
    pub fn begin(&mut self, stage: Stage, session: &Session) {
        let may_have_jobs = session.last_job.is_some() || self.text.replace("&&", "").replace(">&", "").contains('&');
        self.job_endings = (may_have_jobs && !self.text.contains("jobs")).then(JobEndingFilter::default);
        self.stage = stage;
        self.began_ticks = procfs::ticks_since_boot();
        self.asked_again = false;
        self.look_soon();
    }

    /// Before the shell is given it.
    pub fn attach_screen(&mut self, session: &Session) -> io::Result<()> {
        self.screen = self.scrollback.is_some().then(|| Screen::attach(&session.terminal).map(Box::new)).transpose()?;
        Ok(())
    }

    pub fn show_screen(&mut self, session: &Session, typing: Option<&Typing>) -> Option<message::Screen> {
        let find_reader = || {
            let processes = session.processes(self.began_ticks);
            let foreground = session.foreground().as_raw_pid();
            activity::listener(&processes, foreground, session.terminal.path.as_ref()).map(|(_, reader)| reader.pid)
        };
        Some(self.screen.as_mut()?.look(typing, find_reader))
    }

    pub fn attend(&mut self, Attendance { from, keys, size }: &Attendance) -> Option<Drawn> {
        let ended = self.has_ended();
        let scrollback = self.scrollback.as_ref()?;
        if let (Some(screen), Some(size)) = (&mut self.screen, size) {
            screen.resize(size.cols, size.rows);
        }
        if !keys.is_empty() && !ended && self.typed.len() + keys.len() <= TYPED_BYTES {
            self.signalled = true;
            self.typed.push(keys.clone());
        }
        let redrawn = || self.screen.as_ref().map_or_else(|| scrollback.all(), |screen| screen.picture());
        Some(Drawn {
            bytes: from.and_then(|from| scrollback.since(from)).unwrap_or_else(redrawn),
            next: scrollback.end,
            ended,
        })
    }

    pub fn is_in_shell(&self) -> bool {
        matches!(self.stage, Stage::Checking | Stage::Running)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended { .. })
    }

    pub fn is_awaited(&self) -> bool {
        !self.waiters.is_empty()
    }

    pub fn left_running(&self) -> LeftRunning {
        let exit_code = if let Stage::Ended { exit_code, .. } = self.stage { Some(exit_code) } else { None };
        LeftRunning { id: self.id, offset: self.offset, exit_code }
    }

    pub fn remark(&mut self, remark: Remark) {
        self.remarks.push(remark);
    }

    pub fn join(&mut self, start: &Start, typed: &str, session: Option<&Session>, cx: &mut Context) -> Result<()> {
        if self.typed.len() + typed.len() > TYPED_BYTES {
            return Err(Code::InvalidArgument.because(format!("more than {TYPED_BYTES} typed bytes would be unread")));
        }
        let waiter = Waiter::new(start)?;
        if self.waiters.is_empty() {
            cx.journal.note(start.id, &Record::Follows(self.id, self.offset));
            self.recorder.report_to(start);
            self.recorder.set_max_output_bytes(waiter.max_output_bytes);
        }
        self.waiters.push(waiter);
        if !typed.is_empty() && self.has_ended() {
            self.remark(Remark::NotTyped);
        } else if !typed.is_empty() {
            self.signalled = true;
            let gathers_lines = session.is_none_or(|session| session.terminal.gathers_lines());
            self.typed.push(self.typed_line.keys(typed, gathers_lines));
        }
        self.look_soon();
        Ok(())
    }

    fn look_soon(&mut self) {
        self.look_every = FIRST_LOOK;
        self.look_at = Instant::now() + FIRST_LOOK;
        self.still = None;
    }

    pub fn output(&mut self, bytes: &[u8], cx: &mut Context) {
        self.screen.iter_mut().for_each(|screen| screen.draw(bytes));
        self.scrollback.iter_mut().for_each(|scrollback| scrollback.record(bytes));
        self.installers.iter_mut().for_each(|installers| installers.record(bytes));
        let bytes = self.job_endings.as_mut().map_or(bytes.into(), |filter| filter.filter(bytes));
        self.recorder.push(Stream::Output, &bytes, &mut cx.logs);
        self.last_output = Instant::now();
    }

    fn needs_looks(&self) -> bool {
        self.is_in_shell() && (self.is_awaited() || self.stop.is_some() || !self.asked_again)
    }

    pub fn wants<'a>(&'a self, session: Option<&'a Session>, wants: &mut Wants<'a>) {
        self.recorder.wants(wants);
        wants.wake_at(self.screen.as_ref().and_then(|screen| screen.enter_at));
        wants.wake_at(self.needs_looks().then_some(self.look_at));
        for waiter in &self.waiters {
            wants.wake_at(waiter.deadline);
            wants.wake_at(waiter.idle_at(self.last_output));
            wants.wake_at(waiter.baseline_at());
        }
        if let Some(session) = session.filter(|_| self.stage == Stage::Running && !self.typed.is_empty()) {
            wants.write(&session.terminal.master);
        }
    }

    pub fn wake(&mut self, ready: &Ready, mut session: Option<&mut Session>, cx: &mut Context) {
        self.recorder.wake(ready, self.waiters.first().and_then(|waiter| waiter.deadline), cx);
        if let Some(screen) = self.screen.as_mut().filter(|screen| ready.reached(screen.enter_at)) {
            screen.press_enter();
        }
        if let Some(session) = session.as_deref_mut().filter(|_| self.is_in_shell()) {
            if self.stage == Stage::Running {
                self.typed.flush(&session.terminal.master);
            }
            if self.needs_looks() && ready.reached(self.look_at) {
                self.look(session, cx);
            }
        }
        for mut waiter in mem::take(&mut self.waiters) {
            if self.goes_on_waiting(&mut waiter, ready, session.as_deref(), cx) {
                self.waiters.push(waiter);
            }
        }
        self.after_answers(session.as_deref(), cx);
    }

    fn goes_on_waiting(
        &mut self,
        waiter: &mut Waiter,
        ready: &Ready,
        session: Option<&Session>,
        cx: &mut Context,
    ) -> bool {
        let work = |began| session.map(|session| Work::of(&session.processes(began))).unwrap_or_default();
        let is_due = ready.reached(waiter.deadline);
        let needs_baseline = ready.reached(waiter.baseline_at());
        let idle = ready.reached(waiter.idle_at(self.last_output));
        let mut leave = idle;
        match &mut waiter.at_deadline {
            AtDeadline::Stop if is_due => waiter.wait_for_stop(Stopped::TimedOut),
            AtDeadline::Leave if is_due => leave = true,
            AtDeadline::Adapt(periods) if is_due => {
                let works = periods.baseline != Some(work(self.began_ticks));
                waiter.deadline = periods.begin_next(ready.now).filter(|_| works);
                leave |= waiter.deadline.is_none();
            }
            AtDeadline::Adapt(periods) if needs_baseline => periods.baseline = Some(work(self.began_ticks)),
            AtDeadline::Stop | AtDeadline::Leave | AtDeadline::Adapt(_) => {}
        }
        let mut observation = Observation::new(waiter.id, Status::Running);
        if self.recorder.take_until(&waiter.expect, &mut observation, cx) {
            self.leave(observation, cx);
        } else if leave && waiter.stopped.is_none() {
            self.answer_unfinished(waiter, Observation { idle, ..observation }, cx);
        } else {
            return true;
        }
        false
    }

    fn after_answers(&mut self, session: Option<&Session>, cx: &mut Context) {
        if self.waiters.iter().any(|waiter| waiter.stopped.is_some()) {
            self.interrupt(session, cx);
        }
        if self.waiters.is_empty() {
            self.recorder.report_to_nobody();
        }
    }

    fn look(&mut self, session: &mut Session, cx: &mut Context) {
        self.asked_again |= session.ask_again();
        self.look_every = (self.look_every * 2).min(SLOWEST_LOOK);
        match self.stop.as_ref().map(|stop| stop.since.elapsed()) {
            Some(waited) if waited >= KILL_AFTER => {
                session.kill_group(session.foreground(), self.began_ticks);
                if waited >= KILL_SHELL_AFTER {
                    session.kill_shell();
                }
            }
            Some(_) => {}
            None => self.look_for_prompt(session, cx),
        }
        self.look_at = Instant::now() + self.look_every;
    }

    fn look_for_prompt(&mut self, session: &Session, cx: &mut Context) {
        let may_answer = self.installers.is_some();
        if self.stage != Stage::Running || !(may_answer || self.waiters.iter().any(|waiter| !waiter.ignore_prompts)) {
            return;
        }
        let Some((listening, processes, still_for)) = self.listener(session) else { return };
        let waiters = mem::take(&mut self.waiters);
        let is_prompt = |waiter: &Waiter| still_for >= waiter.stillness_of_a_prompt(listening);
        if waiters.iter().any(is_prompt) && self.answer_installer(&processes, &waiters, session) {
            self.waiters = waiters;
            return;
        }
        for waiter in waiters {
            if is_prompt(&waiter) && !waiter.ignore_prompts {
                self.answer_unfinished(&waiter, Observation::new(waiter.id, Status::WaitingForInput), cx);
            } else {
                self.waiters.push(waiter);
            }
        }
    }

    /// How the terminal is listened to, the command's processes, and for how long they have done nothing else.
    fn listener(&mut self, session: &Session) -> Option<(Listening, Vec<Process>, Duration)> {
        let before = self.still.take();
        let processes = session.processes(self.began_ticks);
        let (listening, _) =
            activity::listener(&processes, session.foreground().as_raw_pid(), session.terminal.path.as_ref())?;
        if listening == Listening::Unknown && !activity::looks_like_prompt(&self.recorder.latest_output()) {
            return None;
        }
        let work = Work::of(&processes);
        let (_, since) = *self.still.insert(before.filter(|(old, _)| *old == work).unwrap_or((work, Instant::now())));
        Some((listening, processes, since.elapsed()))
    }

    /// False if the prompt is the caller's to answer.
    fn answer_installer(&mut self, processes: &[Process], waiters: &[Waiter], session: &Session) -> bool {
        let may_rerun = waiters.iter().any(|waiter| waiter.is_run);
        match self.installers.as_mut().and_then(|installers| installers.respond(processes, may_rerun)) {
            None => return false,
            Some(Response::Rerun(command)) => self.begin_stop(session, Some(command)),
            Some(Response::Confirm(question)) => {
                self.remark(Remark::AnsweredInstaller { question: self.masker.mask(&question).into_owned() });
                self.typed.push("y\n".into());
                self.look_soon();
            }
        }
        true
    }

    fn begin_stop(&mut self, session: &Session, rerun: Option<String>) {
        self.stop = Some(Stop { since: Instant::now(), interrupted_group: session.interrupt(), rerun });
        self.signalled = true;
        self.look_soon();
    }

    pub fn interrupt(&mut self, session: Option<&Session>, cx: &mut Context) {
        match (self.stage, &mut self.stop, session) {
            (Stage::Ended { .. }, ..) => {}
            (_, Some(stop), _) => stop.rerun = None,
            (Stage::Checking | Stage::Running, None, Some(session)) => self.begin_stop(session, None),
            _ => self.end(128 + libc::SIGINT, None, cx),
        }
    }

    pub fn cancel(&mut self, id: ActionId, session: Option<&Session>, cx: &mut Context) {
        let Some(index) = self.waiters.iter().position(|waiter| waiter.id == id) else { return };
        if self.has_ended() {
            return;
        }
        if self.waiters[index].is_run {
            self.waiters[index].wait_for_stop(Stopped::Cancelled);
        } else {
            self.waiters.remove(index);
            cx.finish(Stopped::Cancelled.observation(id));
        }
        self.after_answers(session, cx);
    }

    /// The shell is back from the command, or is gone.
    pub fn returned(&mut self, status: i32, session: &Session, cx: &mut Context) {
        match self.stop.take() {
            Some(stop) => {
                // What ignored SIGINT while its parent obeyed.
                session.kill_group(stop.interrupted_group, self.began_ticks);
                let Some(rerun) = stop.rerun else { return self.end(status, Some(session), cx) };
                self.remark(Remark::RanAgain { command: self.masker.mask(&rerun).into_owned() });
                cx.journal.note(self.id, &Record::Rerun);
                self.text = rerun;
                self.stage = Stage::Queued;
                self.attempts += 1;
            }
            None if self.stage == Stage::Running => self.end(status, Some(session), cx),
            None if status == 0 => {
                self.stage = Stage::Queued;
                self.check_syntax = false;
            }
            None => {
                self.stage = Stage::Ended { exit_code: status, oom_killed: false };
                self.fail(&Code::SyntaxError.because("the command does not parse, and none of it ran"), None, cx);
            }
        }
    }

    fn end(&mut self, exit_code: i32, session: Option<&Session>, cx: &mut Context) {
        let oom_killed = session.is_some() && self.recorder.oom_killed(exit_code, cx);
        self.stage = Stage::Ended { exit_code, oom_killed };
        self.screen = None;
        self.recorder.end();
    }

    /// Tells those who wait that the command has ended.
    pub fn answer_ended(&mut self, cwd: Option<&str>, shell: Option<ShellFacts>, cx: &mut Context) {
        let Stage::Ended { exit_code, oom_killed } = self.stage else { return };
        for waiter in mem::take(&mut self.waiters) {
            let ended = Observation { exit_code: Some(exit_code), ..Observation::new(waiter.id, Status::Completed) };
            let observation = waiter.stopped.map_or(ended, |why| why.observation(waiter.id));
            let mut observation =
                Observation { oom_killed, cwd: cwd.map(Into::into), shell: shell.clone(), ..observation };
            self.take(&waiter, &mut observation, cx);
            self.finish(observation, cx);
        }
    }

    /// Ends every wait with an error. The caller then closes the command.
    pub fn fail(&mut self, error: &Error, cwd: Option<&str>, cx: &mut Context) {
        self.recorder.end();
        for waiter in mem::take(&mut self.waiters) {
            let mut observation = Observation::failed(waiter.id, error.clone());
            if error.code == Code::Cancelled {
                observation.status = Status::Interrupted;
            }
            observation.cwd = cwd.map(Into::into);
            observation.exit_code = self.left_running().exit_code;
            self.take(&waiter, &mut observation, cx);
            self.finish(observation, cx);
        }
    }

    /// Takes the `run` back, if nothing of it has happened.
    pub fn withdraw(&mut self) -> bool {
        let untouched = self.attempts == 1 && self.waiters.iter().any(|waiter| waiter.is_run);
        self.waiters.retain(|waiter| !(untouched && waiter.is_run));
        untouched
    }

    fn take(&mut self, waiter: &Waiter, observation: &mut Observation, cx: &mut Context) {
        self.recorder.set_max_output_bytes(waiter.max_output_bytes);
        self.recorder.take(observation, cx);
    }

    fn answer_unfinished(&mut self, waiter: &Waiter, mut observation: Observation, cx: &mut Context) {
        self.take(waiter, &mut observation, cx);
        self.leave(observation, cx);
    }

    fn leave(&mut self, mut observation: Observation, cx: &mut Context) {
        observation.log_path = self.recorder.publish(&mut cx.logs);
        observation.remark(Remark::LeftRunning { at_prompt: observation.status == Status::WaitingForInput });
        if let Some(path) = observation.log_path.clone() {
            observation.remark(Remark::LoggedTo { path });
        }
        self.plan.advice.iter().for_each(|text| observation.remark(Remark::Advice { text: text.clone() }));
        self.was_left = true;
        self.offset = self.recorder.logged_bytes();
        self.finish(observation, cx);
    }

    fn finish(&mut self, mut observation: Observation, cx: &mut Context) {
        if observation.action_id == self.id {
            observation.attempts = self.attempts;
        }
        self.remarks.drain(..).for_each(|remark| observation.remark(remark));
        cx.finish(observation);
    }

    pub fn close(self, cx: &mut Context) {
        self.recorder.close(&mut cx.logs);
    }
}
