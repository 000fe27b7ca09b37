//! The `python` action: one interpreter a scope, which runs cells in the order of their arrival.
//!
//! Variables are never lost in silence: the cell under way, or else the next one, says that they are gone.

mod interpreter;

use std::{
    collections::VecDeque,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    Action, ActionId, Code, Observation, Scope, Status,
    action::{InvalidBytes, Python},
    message::{FromGuest, Start},
    observation::{Image, Stream},
};

use self::interpreter::{Interpreter, Reply};
use crate::{
    context::{Context, Stopped},
    output::Mode,
    process::Exit,
    recorder::{Format, Recorder},
    task::{Event, Ready, Task, Wants, seconds},
};

/// A cell that is to stop gets this many interrupts, this far apart, before its interpreter is killed.
const INTERRUPTS: u32 = 3;
const INTERRUPT_PAUSE: Duration = Duration::from_secs(1);
/// Holds an empty file for each live interpreter, so that the next guest knows what it has lost.
const MARKS: &str = "python";

/// Whether an earlier guest had interpreters. Only the first call can tell.
pub fn take_lost(state_dir: &Path) -> bool {
    let marks = fs::read_dir(state_dir.join(MARKS)).into_iter().flatten().flatten();
    marks.filter(|mark| fs::remove_file(mark.path()).is_ok()).count() > 0
}

pub struct Session {
    scope: Scope,
    mark: PathBuf,
    interpreter: Option<Interpreter>,
    cell: Option<Cell>,
    queue: VecDeque<Start>,
    /// For the next cell.
    notes: Vec<String>,
}

struct Cell {
    id: ActionId,
    /// Until the interpreter is ready for it.
    unsent: Option<Python>,
    recorder: Recorder,
    /// The timeout, and after that the next step in stopping.
    deadline: Option<Instant>,
    stopped: Option<Stopped>,
    interrupts: u32,
    installs: bool,
}

impl Session {
    pub fn new(scope: Scope, cx: &Context) -> Self {
        let mark = cx.state_dir.join(MARKS).join(scope.map_or_else(|| "runtime".into(), |id| id.to_string()));
        Self { scope, mark, interpreter: None, cell: None, queue: VecDeque::new(), notes: Vec::new() }
    }

    /// Starts the next cell if none is under way, and sends it once the interpreter is ready.
    fn advance(&mut self, cx: &mut Context) {
        while self.cell.is_none()
            && let Some(start) = self.queue.pop_front()
        {
            let Action::Python(python) = &start.action else { continue };
            if self.interpreter.is_none() {
                match Interpreter::start(self.scope, &cx.sandbox) {
                    Ok(interpreter) => self.interpreter = Some(interpreter),
                    Err(error) => {
                        cx.fail(start.id, error);
                        continue;
                    }
                }
                _ = fs::create_dir(cx.state_dir.join(MARKS));
                _ = fs::write(&self.mark, "");
            }
            self.cell = Some(Cell::new(&start, python, cx));
        }
        if let (Some(cell), Some(interpreter)) = (&mut self.cell, &mut self.interpreter)
            && let Some(python) = cell.unsent.take_if(|_| interpreter.ready)
        {
            interpreter.send(&python, self.scope, &cx.sandbox);
        }
    }

    fn wake(&mut self, ready: &Ready, cx: &mut Context) {
        let Some(interpreter) = &mut self.interpreter else { return };
        // What a thread prints between cells belongs to none of them.
        let reply = interpreter.wake(ready, |bytes| self.cell.iter_mut().for_each(|cell| cell.record(bytes, cx)));
        let Some(cell) = &mut self.cell else { return };
        if let Some(reply) = reply {
            return self.answer(reply, cx);
        }
        cell.recorder.wake(ready, cell.deadline.filter(|_| cell.stopped.is_none()), cx);
        if ready.reached(cell.deadline) {
            self.stop(Stopped::TimedOut, cx);
        }
    }

    fn stop(&mut self, why: Stopped, cx: &mut Context) {
        let (Some(cell), Some(interpreter)) = (&mut self.cell, &self.interpreter) else { return };
        cell.stopped.get_or_insert(why);
        if cell.unsent.is_some() {
            return self.finish(Observation::default(), "", cx);
        }
        cell.interrupts += 1;
        cell.deadline = (cell.interrupts <= INTERRUPTS).then(|| Instant::now() + INTERRUPT_PAUSE);
        if cell.deadline.is_some() { interpreter.interrupt() } else { interpreter.kill() }
    }

    fn cancel(&mut self, id: ActionId, cx: &mut Context) {
        if let Some(at) = self.queue.iter().position(|start| start.id == id) {
            self.queue.remove(at);
            cx.finish(Stopped::Cancelled.observation(id));
        } else if self.cell.as_ref().is_some_and(|cell| cell.id == id && cell.stopped.is_none()) {
            self.stop(Stopped::Cancelled, cx);
        }
    }

    fn answer(&mut self, Reply { exit_code, ending, cwd, images }: Reply, cx: &mut Context) {
        let images = images.into_iter().map(|data| Image { media_type: "image/png".into(), data }).collect();
        self.finish(Observation { exit_code: Some(exit_code), cwd, images, ..Observation::default() }, &ending, cx);
    }

    fn exited(&mut self, exit: Exit, cx: &mut Context) {
        let how = match exit.signal {
            _ if self.cell.as_ref().is_some_and(|cell| cell.interrupts > INTERRUPTS) => {
                "would not stop, so it was killed".to_owned()
            }
            Some(signal) => format!("was ended by signal {signal}"),
            None => format!("exited with code {}", exit.code),
        };
        let mut observation = Observation { exit_code: Some(exit.code), ..Observation::default() };
        match &self.cell {
            None => {
                self.notes = vec![format!("The last interpreter {how}. Its variables are gone; this is a fresh one.")]
            }
            Some(_) if self.interpreter.as_ref().is_some_and(|interpreter| !interpreter.ready) => {
                let error = Code::PythonUnavailable.because(format!("Python {how} as it started; see the output"));
                self.finish(Observation::failed(ActionId::default(), error), "", cx);
            }
            Some(cell) => {
                let note = format!("The interpreter {how}. Its variables are gone; the next cell gets a fresh one.");
                observation.oom_killed = cell.recorder.oom_killed(exit.code, cx);
                let ending = format!("[{note}]\n");
                self.notes.push(note);
                self.finish(observation, &ending, cx);
            }
        }
        self.forget_interpreter();
    }

    fn close(&mut self, cx: &mut Context) {
        self.interpreter.iter().for_each(Interpreter::kill);
        self.cell.iter_mut().for_each(|cell| cell.stopped = Some(Stopped::Cancelled));
        self.finish(Observation::default(), "", cx);
        self.queue.drain(..).for_each(|start| cx.finish(Stopped::Cancelled.observation(start.id)));
        self.forget_interpreter();
    }

    fn forget_interpreter(&mut self) {
        self.interpreter = None;
        _ = fs::remove_file(&self.mark);
    }

    /// `ending` closes the output, on a line of its own.
    fn finish(&mut self, outcome: Observation, ending: &str, cx: &mut Context) {
        let Some(mut cell) = self.cell.take() else { return };
        self.interpreter.iter().for_each(|interpreter| interpreter.drain(|bytes| cell.record(bytes, cx)));
        if !ending.is_empty() {
            let mid_line = cell.recorder.latest_output().chars().next_back().is_some_and(|last| last != '\n');
            cell.record(if mid_line { format!("\n{ending}") } else { ending.into() }.as_bytes(), cx);
        }
        let mut observation = match cell.stopped {
            Some(why) => Observation { cwd: outcome.cwd, images: outcome.images, ..why.observation(cell.id) },
            None => Observation { action_id: cell.id, attempts: 1, ..outcome },
        };
        observation.notes.append(&mut self.notes);
        cell.recorder.end();
        cell.recorder.take(&mut observation, cx);
        cell.recorder.close(&mut cx.logs);
        if cell.installs && (observation.status, observation.exit_code) == (Status::Completed, Some(0)) {
            cx.link.send(&FromGuest::Installed);
        }
        cx.finish(observation);
    }
}

impl Cell {
    fn new(start: &Start, python: &Python, cx: &Context) -> Self {
        let format = Format {
            streams: &[Stream::Output],
            mode: Mode::Terminal,
            invalid_bytes: InvalidBytes::Replace,
            max_output_bytes: python.max_output_bytes,
        };
        Self {
            id: start.id,
            unsent: Some(python.clone()),
            recorder: Recorder::new(start, format, cx),
            deadline: python.timeout.map(|timeout| Instant::now() + seconds(timeout)),
            stopped: None,
            interrupts: 0,
            installs: start.plan.installs,
        }
    }

    fn record(&mut self, bytes: &[u8], cx: &mut Context) {
        self.recorder.push(Stream::Output, bytes, &mut cx.logs);
    }
}

impl Task for Session {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, _: &Context) {
        self.interpreter.iter().for_each(|interpreter| interpreter.wants(wants));
        if let Some(cell) = &self.cell {
            cell.recorder.wants(wants);
            wants.wake_at(cell.deadline);
        }
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            Event::Wake(ready) => self.wake(ready, cx),
            Event::Start(start) => self.queue.push_back(*start),
            Event::Exited(pid, exit) if self.interpreter.as_ref().is_some_and(|it| it.pid == pid) => {
                self.exited(exit, cx)
            }
            Event::Cancel(id) => self.cancel(id, cx),
            Event::Close => self.close(cx),
            _ => {}
        }
        self.advance(cx);
    }

    fn is_done(&self) -> bool {
        self.interpreter.is_none() && self.notes.is_empty()
    }
}
