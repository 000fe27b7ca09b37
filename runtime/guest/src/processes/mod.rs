//! Processes that callers reach by their pids. They belong to the runtime, and outlive the link and the server.

mod child;
mod output;

use std::{
    fs, mem,
    path::{Path, PathBuf},
    time::Instant,
};

use lifeboat_protocol::{
    Action, ActionId, Code, Observation, Result, Scope, Status, action::ProcessStart, message::Start,
};
use rustix::process::Signal;

use self::child::Child;
pub use self::output::{Outputs, Reader};
use crate::{
    context::{Context, Stopped},
    poll::{Wants, seconds},
    task::{Event, Task},
};

const MOST_RUNNING: usize = 256;
/// Those that have ended are remembered up to this many, with this much output between them.
const MOST_ENDED: (usize, u64) = (64, 1024 * 1024);
/// Input is answered once no more than this waits for the process.
const BACKLOG_BYTES: usize = 256 * 1024;

pub struct Processes {
    /// Holds an empty file for each that is running, so that the next guest knows which were lost.
    marks: PathBuf,
    /// Oldest first.
    children: Vec<Child>,
    marked: Vec<u32>,
    waiters: Vec<Waiter>,
}

struct Waiter {
    id: ActionId,
    pid: u32,
    until: Until,
}

enum Until {
    End { deadline: Option<Instant> },
    InputTaken,
}

/// The latest pids that earlier guests left marked. Older marks are removed.
fn lost_pids(marks: &Path) -> impl Iterator<Item = u32> {
    let mut found = Vec::from_iter(fs::read_dir(marks).into_iter().flatten().flatten());
    found.sort_by_cached_key(|mark| mark.metadata().and_then(|facts| facts.modified()).ok());
    found.drain(..found.len().saturating_sub(MOST_RUNNING)).for_each(|old| _ = fs::remove_file(old.path()));
    found.into_iter().filter_map(|mark| mark.file_name().to_str()?.parse().ok())
}

impl Processes {
    pub fn open(cx: &mut Context) -> Self {
        let marks = cx.state_dir.join("processes");
        _ = fs::create_dir(&marks);
        cx.outputs = Outputs { lost: lost_pids(&marks).collect(), ..Outputs::default() };
        Self { marks, children: Vec::new(), marked: Vec::new(), waiters: Vec::new() }
    }

    fn running(&self) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(|child| child.end().is_none())
    }

    /// The newest, as Linux gives a pid out again.
    fn find(&self, pid: u32) -> Option<&Child> {
        self.children.iter().rfind(|child| child.pid() == pid)
    }

    fn find_running(&mut self, pid: u32, cx: &Context) -> Result<&mut Child> {
        let found = self.children.iter_mut().rfind(|child| child.pid() == pid && child.end().is_none());
        found.ok_or_else(|| cx.outputs.not_found(pid))
    }

    fn perform(&mut self, start: &Start, cx: &mut Context) -> Result<()> {
        let id = start.id;
        let end_within = |timeout: Option<f64>| Until::End { deadline: timeout.map(|it| Instant::now() + seconds(it)) };
        let (pid, until) = match &start.action {
            Action::ProcessStart(request) => {
                (self.start(start.scope, request, cx)?, end_within(request.wait.or(Some(0.0))))
            }
            Action::ProcessWait(wait) => (wait.pid, end_within(wait.timeout)),
            Action::ProcessInput(input) => {
                self.find_running(input.pid, cx)?.take_input(input)?;
                (input.pid, Until::InputTaken)
            }
            Action::ProcessSignal(request) => {
                let unknown = || Code::InvalidArgument.because(format!("there is no signal {}", request.signal));
                let signal = Signal::from_named_raw(request.signal).ok_or_else(unknown)?;
                self.find_running(request.pid, cx)?.signal(signal, cx);
                (request.pid, end_within(Some(0.0)))
            }
            _ => {
                let processes = Some(self.running().map(Child::describe).collect());
                cx.finish(Observation { processes, ..Observation::new(id, Status::Completed) });
                return Ok(());
            }
        };
        self.waiters.push(Waiter { id, pid, until });
        Ok(())
    }

    fn start(&mut self, scope: Scope, request: &ProcessStart, cx: &mut Context) -> Result<u32> {
        if self.running().count() >= MOST_RUNNING {
            return Err(Code::SpawnFailed.because(format!("{MOST_RUNNING} processes are running; end one first")));
        }
        self.forget_oldest(cx);
        let child = Child::start(scope, request, cx)?;
        let pid = child.pid();
        _ = fs::write(self.marks.join(pid.to_string()), "");
        self.marked.push(pid);
        cx.outputs.by_pid.insert(pid, child.output.clone());
        self.children.push(child);
        Ok(pid)
    }

    fn forget_oldest(&mut self, cx: &mut Context) {
        let mut count = 0;
        let mut bytes = 0;
        for at in (0..self.children.len()).rev() {
            let child = &self.children[at];
            if child.is_spent() {
                count += 1;
                bytes += child.output.borrow().kept_bytes();
                if count > MOST_ENDED.0 || bytes > MOST_ENDED.1 {
                    let pid = self.children.remove(at).pid();
                    if self.find(pid).is_none() {
                        cx.outputs.by_pid.remove(&pid);
                    }
                }
            }
        }
    }

    fn unmark_ended(&mut self) {
        for pid in mem::take(&mut self.marked) {
            match self.find(pid).is_some_and(|child| child.end().is_none()) {
                true => self.marked.push(pid),
                false => _ = fs::remove_file(self.marks.join(pid.to_string())),
            }
        }
    }

    fn answer_waiters(&mut self, cx: &mut Context) {
        for waiter in mem::take(&mut self.waiters) {
            let Some(child) = self.find(waiter.pid) else {
                cx.fail(waiter.id, cx.outputs.not_found(waiter.pid));
                continue;
            };
            let is_due = match waiter.until {
                Until::End { deadline } => deadline.is_some_and(|time| time <= Instant::now()),
                Until::InputTaken => child.backlog() <= BACKLOG_BYTES,
            };
            match is_due || child.end().is_some() {
                true => cx.finish(about(waiter.id, child)),
                false => self.waiters.push(waiter),
            }
        }
    }
}

fn about(id: ActionId, child: &Child) -> Observation {
    let running = Observation { processes: Some(vec![child.describe()]), ..Observation::new(id, Status::Running) };
    match child.end() {
        None => running,
        Some(end) if end.timed_out => Observation { status: Status::TimedOut, ..running },
        Some(end) => Observation {
            status: Status::Completed,
            exit_code: Some(end.exit_code),
            signal: end.signal,
            oom_killed: end.oom_killed,
            ..running
        },
    }
}

impl Task for Processes {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, _: &Context) {
        self.children.iter().for_each(|child| child.wants(wants));
        for waiter in &self.waiters {
            if let Until::End { deadline } = waiter.until {
                wants.wake_at(deadline);
            }
        }
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            Event::Wake(ready) => self.children.iter_mut().for_each(|child| child.wake(ready, cx)),
            Event::Exited(pid, exit) => self.children.iter_mut().for_each(|child| child.exited(pid, exit, cx)),
            Event::Start(start) => self.perform(&start, cx).unwrap_or_else(|error| cx.fail(start.id, error)),
            Event::Cancel(id) => {
                let cancelled = self.waiters.extract_if(.., |waiter| waiter.id == id);
                cancelled.for_each(|_| cx.finish(Stopped::Cancelled.observation(id)));
            }
            _ => {}
        }
        self.unmark_ended();
        self.answer_waiters(cx);
    }

    fn is_done(&self) -> bool {
        false
    }

    fn is_busy(&self) -> bool {
        self.running().next().is_some()
    }
}
