//! The `python` action. A scope has interpreters by name, each of which runs cells in the order of their arrival.
//!
//! Variables are never lost in silence: the cell under way, or else the next one, says that they are gone. A new
//! interpreter starts in the folder that the last one was in; if it cannot, its first cell is not run.

mod interpreter;

use std::{
    collections::VecDeque,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    Action, ActionId, Code, Observation, Remark, Result, Scope, Status,
    action::{DEFAULT_INTERPRETER, InvalidBytes, Python},
    message::Start,
    observation::{self, Stream},
};

use self::interpreter::{Interpreter, Reply};
use crate::{
    context::{Context, Stopped},
    output::{Masker, Mode},
    poll::{Ready, Wants, seconds},
    process::Exit,
    recorder::{Format, Recorder},
    saved::{self, LastFolder, SavedFolder},
    task::{Event, Resting, Task},
};

/// Of one scope.
pub const INTERPRETERS: usize = 64;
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

pub struct Cells {
    scope: Scope,
    mark: PathBuf,
    folder: SavedFolder,
    definitions: PathBuf,
    interpreter: Option<Interpreter>,
    cell: Option<Cell>,
    queue: VecDeque<Start>,
    /// For the next cell.
    remarks: Vec<Remark>,
}

struct Cell {
    id: ActionId,
    /// Until the interpreter is ready for it.
    unsent: Option<Python>,
    recorder: Recorder,
    is_notebooks: bool,
    /// The timeout, and after that the next step in stopping.
    deadline: Option<Instant>,
    stopped: Option<Stopped>,
    interrupts: u32,
}

impl Cells {
    pub fn new(scope: Scope, name: &str, cx: &Context) -> Self {
        let suffix = if name == DEFAULT_INTERPRETER { String::new() } else { format!("-{name}") };
        let mark = cx.state_dir.join(MARKS).join(saved::scope_name(scope) + &suffix);
        let file = |kind| saved::scope_dir(&cx.state_dir, scope).join(format!(".python-{kind}{suffix}"));
        let folder = SavedFolder::open(file("folder"));
        Self {
            scope,
            mark,
            folder,
            definitions: file("definitions"),
            interpreter: None,
            cell: None,
            queue: VecDeque::new(),
            remarks: Vec::new(),
        }
    }

    /// Starts the next cell if none is under way, and sends it once the interpreter is ready.
    fn advance(&mut self, cx: &mut Context) {
        while self.cell.is_none()
            && let Some(start) = self.queue.pop_front()
        {
            let Action::Python(python) = &start.action else { continue };
            self.folder.recall(start.plan.last_folder.as_deref());
            let is_in_place = if self.interpreter.is_some() { Ok(true) } else { self.start_interpreter(cx) };
            match is_in_place {
                Err(error) => cx.fail(start.id, error),
                Ok(false) if python.cwd.is_none() => self.refuse_in_wrong_folder(start.id, cx),
                Ok(_) => self.cell = Some(Cell::new(&start, python, cx)),
            }
        }
        if let (Some(cell), Some(interpreter)) = (&mut self.cell, &mut self.interpreter)
            && let Some(python) = cell.unsent.take_if(|_| interpreter.ready)
        {
            interpreter.send(&python, self.scope, &cx.sandbox);
        }
    }

    /// False if it could not start in the folder that the next cell is meant for.
    fn start_interpreter(&mut self, cx: &mut Context) -> Result<bool> {
        let wanted = match &self.folder.last {
            LastFolder::None => Some(cx.sandbox.working_dir_of(self.scope).to_owned()),
            LastFolder::Known(folder) => Some(PathBuf::from(folder)),
            LastFolder::Unknown => None,
        };
        let undo_dir = crate::file_action::undo_dir(&cx.sandbox.user(None)?, cx);
        let default_folder = cx.sandbox.default_folder(self.scope).to_owned();
        let mut start_in = |folder: PathBuf| Interpreter::start(self.scope, &folder, &undo_dir, &mut cx.sandbox);
        let is_refused =
            |started: &Result<_>| started.as_ref().is_err_and(|error| error.code == Code::PermissionDenied);
        let in_place =
            wanted.filter(|folder| folder.is_dir()).map(&mut start_in).filter(|started| !is_refused(started));
        let is_in_place = in_place.is_some();
        let interpreter = self.interpreter.insert(in_place.unwrap_or_else(|| start_in(default_folder))?);
        interpreter.earlier_definitions = fs::read_to_string(&self.definitions).ok().filter(|text| !text.is_empty());
        _ = fs::create_dir(cx.state_dir.join(MARKS));
        _ = fs::write(&self.mark, "");
        Ok(is_in_place)
    }

    fn refuse_in_wrong_folder(&mut self, id: ActionId, cx: &mut Context) {
        let cwd = cx.sandbox.default_folder(self.scope).display().to_string();
        let mut observation = Observation::failed(id, self.folder.last.lost("interpreter", &cwd));
        observation.cwd = Some(cwd.clone());
        self.remarks.drain(..).for_each(|remark| observation.remark(remark));
        cx.finish(observation);
        self.folder.set(&cwd);
    }

    fn wake(&mut self, ready: &Ready, cx: &mut Context) {
        let Some(interpreter) = &mut self.interpreter else { return };
        // What a thread prints between cells belongs to none of them.
        let reply = interpreter
            .wake(ready, |stream, bytes| self.cell.iter_mut().for_each(|cell| cell.record(stream, bytes, cx)));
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

    fn answer(&mut self, Reply { exit_code, ending, cwd, images, mut cell, definitions }: Reply, cx: &mut Context) {
        definitions.iter().for_each(|definitions| self.save_definitions(definitions, cx));
        cwd.iter().for_each(|cwd| self.folder.set(cwd));
        cell.iter_mut().for_each(|cell| mask(cell, &cx.sandbox.masker.for_scope(self.scope)));
        let outcome = Observation { exit_code: Some(exit_code), cwd, images, cell, ..Observation::default() };
        self.finish(outcome, &ending, cx);
    }

    /// Code may spell out a secret, and none is stored in the sandbox. Having no definitions beats having old ones.
    fn save_definitions(&self, definitions: &str, cx: &Context) {
        let has_secrets = !cx.sandbox.secrets(self.scope).is_empty();
        if has_secrets || saved::write(&self.definitions, definitions.as_bytes()).is_err() {
            _ = fs::remove_file(&self.definitions);
        }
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
            None => self.remarks = vec![Remark::InterpreterEnded { how, before_cell: true }],
            Some(_) if self.interpreter.as_ref().is_some_and(|interpreter| !interpreter.ready) => {
                let error = Code::PythonUnavailable
                    .because(format!("the image has no Python that works: it {how} as it started"));
                self.finish(Observation::failed(ActionId::default(), error), "", cx);
            }
            Some(cell) => {
                let remark = Remark::InterpreterEnded { how, before_cell: false };
                observation.oom_killed = cell.recorder.oom_killed(exit.code, cx);
                let ending = format!("[{}]\n", remark.sentence().unwrap_or_default());
                self.remarks.push(remark);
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
        self.interpreter
            .iter()
            .for_each(|interpreter| interpreter.drain(|stream, bytes| cell.record(stream, bytes, cx)));
        if !ending.is_empty() {
            let mid_line = cell.recorder.latest_output().chars().next_back().is_some_and(|last| last != '\n');
            cell.record(Stream::Stderr, if mid_line { format!("\n{ending}") } else { ending.into() }.as_bytes(), cx);
        }
        let mut observation = match cell.stopped {
            Some(why) => {
                Observation { cwd: outcome.cwd, images: outcome.images, cell: outcome.cell, ..why.observation(cell.id) }
            }
            None => Observation { action_id: cell.id, attempts: 1, ..outcome },
        };
        self.remarks.drain(..).for_each(|remark| observation.remark(remark));
        cell.recorder.end();
        cell.recorder.take(&mut observation, cx);
        cell.recorder.close(&mut cx.logs);
        cx.finish(observation);
    }
}

impl Cell {
    fn new(start: &Start, python: &Python, cx: &mut Context) -> Self {
        let format = Format {
            streams: if python.notebook { &[Stream::Stdout, Stream::Stderr] } else { &[Stream::Output] },
            mode: if python.notebook { Mode::Verbatim } else { Mode::Terminal },
            invalid_bytes: InvalidBytes::Replace,
            max_output_bytes: python.max_output_bytes,
        };
        Self {
            id: start.id,
            unsent: Some(python.clone()),
            recorder: Recorder::new(start, format, cx),
            is_notebooks: python.notebook,
            deadline: python.timeout.map(|timeout| Instant::now() + seconds(timeout)),
            stopped: None,
            interrupts: 0,
        }
    }

    fn record(&mut self, stream: Stream, bytes: &[u8], cx: &mut Context) {
        self.recorder.push(if self.is_notebooks { stream } else { Stream::Output }, bytes, &mut cx.logs);
    }
}

fn mask(cell: &mut observation::Cell, masker: &Masker) {
    let forms = cell.results.iter_mut().flat_map(|result| result.forms.values_mut());
    let exception = cell.exception.iter_mut().flat_map(|it| [&mut it.value, &mut it.traceback]);
    forms.chain(exception).for_each(|text| _ = masker.mask_in_place(text));
}

impl Task for Cells {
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
            Event::Start(start) if matches!(start.action, Action::CloseInterpreter(_)) => {
                self.close(cx);
                self.remarks.clear();
                self.folder.forget();
                _ = fs::remove_file(&self.definitions);
                cx.finish(Observation::new(start.id, Status::Completed));
            }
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

    fn resting(&self) -> Option<Resting> {
        self.interpreter.as_ref().map(|interpreter| Resting::Interpreter(interpreter.pid))
    }

    fn is_done(&self) -> bool {
        self.interpreter.is_none() && self.remarks.is_empty()
    }
}
