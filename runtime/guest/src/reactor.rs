//! The guest's one loop: sleep until something happens, tell the task that it concerns, send what is to be said.
//!
//! There is one thread, because none can be made at the pids limit. A turn does a bounded amount of work for each
//! task, so a flood delays nothing; with no work there is no wakeup.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    time::Instant,
};

use lifeboat_protocol::{
    Action, ActionId, Code, Error, Result, Scope,
    frame::{Frame, FrameError},
    message::{FromGuest, Hello, Outline, PipeId, PipeTarget, SIDE_DOOR, Start, ToGuest, VERSION, Vitals, Welcome},
    observation::Job,
};
use rustix::process::{getpid, set_child_subreaper};

use crate::{
    cli::{Options, Role},
    context::Context,
    exec::Execution,
    file_action::FileAction,
    jobs::Jobs,
    journal::{self, Claim, Journal},
    link::Link,
    logs::Logs,
    pipes, process,
    procfs::{self, OomKills},
    python::{self, Session},
    sandbox::Sandbox,
    shell::{self, Shell},
    sys::{self, Signals},
    task::{Event, Key, Ready, Task, Wants},
    usage::Meter,
};

pub struct Reactor {
    cx: Context,
    signals: Signals,
    tasks: BTreeMap<Key, Box<dyn Task>>,
    life: String,
    /// Nothing runs before the first `Hello`, which says as whom.
    greeted: bool,
    /// The latest that a `Hello` has named.
    term: u64,
    /// What ended with the previous guest. Every `Welcome` has it, since the first may never arrive.
    ended_jobs: Vec<Job>,
    python_lost: bool,
    meter: Meter,
}

impl Reactor {
    pub fn new(Options { state_dir, socket, role, .. }: Options) -> io::Result<Self> {
        let signals = Signals::catch()?;
        set_child_subreaper(Some(getpid()))?;
        // A full or read-only disk costs the journal, not the guest.
        _ = fs::create_dir_all(&state_dir);
        _ = fs::set_permissions(&state_dir, Permissions::from_mode(0o711));
        let side_door = (role == Role::Primary).then(|| state_dir.join(SIDE_DOOR));
        let cx = Context {
            role,
            journal: Journal::open(&state_dir, role),
            logs: Logs::open(&state_dir),
            sandbox: Sandbox::new(&state_dir),
            oom_kills: OomKills::open(),
            link: socket.as_deref().map_or_else(|| Link::on_stdio(side_door.as_deref()), Link::on_socket)?,
            state_dir,
        };
        let python_lost = role == Role::Primary && python::take_lost(&cx.state_dir);
        let life = journal::random_id();
        Ok(Self {
            cx,
            signals,
            tasks: BTreeMap::new(),
            life,
            greeted: false,
            term: 0,
            ended_jobs: Vec::new(),
            python_lost,
            meter: Meter::open(),
        })
    }

    pub fn run(mut self) {
        while self.turn() && (self.cx.role == Role::Primary || self.cx.link.is_connected()) {
            if !self.cx.link.is_connected() {
                self.close_pipes();
            }
            self.cx.link.flush();
            self.cx.logs.sweep();
            self.tasks.retain(|_, task| !task.is_done());
        }
        procfs::kill_descendants();
    }

    /// False when it is time to stop.
    fn turn(&mut self) -> bool {
        let (own, of_tasks) = self.sleep();
        for (task, ready) in self.tasks.values_mut().zip(of_tasks) {
            if let Some(ready) = ready {
                task.handle(Event::Wake(&ready), &mut self.cx);
            }
        }
        let Some(ready) = own else { return true };
        if ready.has(&self.signals) {
            if self.signals.stop_requested() {
                return false;
            }
            while let Some((pid, exit)) = process::reap() {
                self.tell_all(|| Event::Exited(pid, exit));
            }
        }
        for frame in self.cx.link.receive(&ready) {
            match frame {
                Ok(Frame::Message(message)) => self.obey(message),
                Ok(Frame::Data(pipe, data)) => self.tell(&Key::Pipe(pipe), Event::Data(data)),
                Err(FrameError::Message { error, json }) if self.greeted => self.refuse(&json, &error),
                Err(_) => {}
            }
        }
        true
    }

    /// What is ready for the reactor itself, and for each task in order.
    fn sleep(&self) -> (Option<Ready>, Vec<Option<Ready>>) {
        let mut wants = Wants::default();
        let own = wants.share(|wants| {
            wants.read(&self.signals);
            self.cx.link.wants(wants);
        });
        let shares: Vec<_> = self.tasks.values().map(|task| wants.share(|wants| task.wants(wants, &self.cx))).collect();
        wants.wait();
        let now = Instant::now();
        (wants.ready(own, now), shares.into_iter().map(|share| wants.ready(share, now)).collect())
    }

    fn tell(&mut self, key: &Key, event: Event<'_>) {
        if let Some(task) = self.tasks.get_mut(key) {
            task.handle(event, &mut self.cx);
        }
    }

    fn tell_all(&mut self, event: impl Fn() -> Event<'static>) {
        self.tasks.values_mut().for_each(|task| task.handle(event(), &mut self.cx));
    }

    fn close(&mut self, chosen: impl Fn(&Key) -> bool) {
        for (_, mut task) in self.tasks.extract_if(.., |key, _| chosen(key)) {
            task.handle(Event::Close, &mut self.cx);
        }
    }

    fn close_pipes(&mut self) {
        self.close(|key| matches!(key, Key::Pipe(_)));
    }

    fn obey(&mut self, message: ToGuest) {
        match message {
            ToGuest::Hello(hello) if hello.term < self.term => {}
            ToGuest::Start(start) if start.term < self.term => {}
            ToGuest::Hello(hello) => self.greet(hello),
            _ if !self.greeted => {}
            ToGuest::Ping => self.pong(),
            ToGuest::Start(start) => self.start(start),
            ToGuest::Cancel(id) => self.tell_all(|| Event::Cancel(id)),
            ToGuest::Acknowledge(id) => self.cx.journal.acknowledge(id),
            ToGuest::SetSecrets(scope, secrets) => {
                self.cx.sandbox.set_secrets(scope, secrets);
                self.tell_all(|| Event::SecretsChanged);
            }
            ToGuest::CloseScope(scope) => {
                self.close(|key| key.scope() == Some(scope));
                shell::forget_scope(&self.cx.state_dir, scope);
                self.cx.sandbox.set_working_dir(scope, None);
                if scope.is_some() {
                    self.cx.sandbox.set_secrets(scope, BTreeMap::new());
                }
            }
            ToGuest::OpenPipe { pipe, scope, target } => self.open_pipe(pipe, scope, target),
            ToGuest::Resize(pipe, size) => self.tell(&Key::Pipe(pipe), Event::Resize(size)),
            ToGuest::PipeCredit { pipe, bytes } => self.tell(&Key::Pipe(pipe), Event::Credit(bytes)),
            ToGuest::Look(run, typing) => {
                let mut screen = self.tasks.values_mut().find_map(|task| task.look(run, typing.as_ref()));
                screen.iter_mut().for_each(|screen| self.cx.mask(&mut screen.text));
                self.cx.link.send(&FromGuest::Screen(run, screen));
            }
            ToGuest::Attend { nonce, run, attendance } => {
                let drawn = self.tasks.values_mut().find_map(|task| task.attend(run, &attendance));
                self.cx.link.send(&FromGuest::Drawn(nonce, drawn));
            }
            ToGuest::PipeEof(pipe) => self.tell(&Key::Pipe(pipe), Event::Eof),
            ToGuest::ClosePipe(pipe) => self.close(|key| *key == Key::Pipe(pipe)),
        }
    }

    /// Answers a message that only a later release could obey.
    fn refuse(&mut self, json: &[u8], fault: &serde_json::Error) {
        let error = Code::Unsupported.because(format!(
            "the sandbox's guest is older than the server, and cannot read this request; \
             migrate the runtime to give it a new one ({fault})"
        ));
        match serde_json::from_slice(json) {
            Ok(Outline::Start { id, attempt, term }) => {
                if term >= self.term && self.claim(id, attempt) {
                    self.cx.fail(id, error);
                }
            }
            Ok(Outline::OpenPipe { pipe }) => self.refuse_pipe(pipe, error),
            Err(_) => {
                let name = json.split(|&byte| byte == b'"').nth(1).unwrap_or_default();
                self.cx.link.send(&FromGuest::Unreadable(String::from_utf8_lossy(name).into_owned()));
            }
        }
    }

    fn open_pipe(&mut self, pipe: PipeId, scope: Scope, target: PipeTarget) {
        let others = self.tasks.keys().filter(|key| matches!(key, Key::Pipe(_))).count();
        match pipes::open(pipe, scope, target, others, &mut self.cx) {
            Ok(task) => drop(self.tasks.insert(Key::Pipe(pipe), task)),
            Err(error) => self.refuse_pipe(pipe, error),
        }
    }

    fn refuse_pipe(&mut self, pipe: PipeId, mut error: Error) {
        self.cx.mask(&mut error.detail);
        self.cx.link.send(&FromGuest::PipeClosed { pipe, error: Some(error), exit_code: None });
    }

    fn greet(&mut self, hello: Hello) {
        self.close_pipes();
        let nonce = hello.nonce;
        (self.term, self.cx.link.serves_replicas) = (hello.term, hello.term > 0);
        self.cx.link.discard_unsent();
        self.cx.sandbox.configure(hello);
        self.tell_all(|| Event::SecretsChanged);
        if !self.greeted && self.cx.role == Role::Primary {
            let (jobs, ended) = Jobs::recover(&mut self.cx);
            self.tasks.insert(Key::Jobs, Box::new(jobs));
            self.ended_jobs = ended;
        }
        self.greeted = true;
        let (claimed, outcomes) = self.cx.journal.review(&self.cx.logs);
        let welcome = Welcome {
            version: VERSION,
            nonce,
            life: self.life.clone(),
            epoch: self.cx.journal.epoch(),
            claimed,
            fault: self.cx.sandbox.fault(),
            ended_jobs: self.ended_jobs.clone(),
            shell_state_lost: self.python_lost || shell::any_state_lost(&self.cx.state_dir),
        };
        self.cx.link.send(&FromGuest::Welcome(welcome));
        outcomes.into_iter().for_each(|outcome| self.cx.link.send(&FromGuest::Finished(outcome.into())));
    }

    fn pong(&mut self) {
        for outcome in self.cx.journal.foreign_outcomes(&self.cx.logs) {
            self.cx.link.send(&FromGuest::Finished(outcome.into()));
        }
        let busy = !self.cx.journal.running().is_empty() || self.tasks.values().any(|task| task.is_busy());
        let fault = self.cx.sandbox.fault();
        if busy {
            self.meter.expect_new_processes();
        }
        // A fallback guest is not the ancestor of the sandbox's processes.
        let usage = (self.cx.role == Role::Primary).then(|| self.meter.read());
        self.cx.link.send(&FromGuest::Pong(Vitals { busy, fault, usage }));
        if !busy {
            sys::release_memory();
        }
    }

    /// False if this attempt, or a later one, is already claimed.
    fn claim(&mut self, id: ActionId, attempt: u32) -> bool {
        match self.cx.journal.claim(id, attempt) {
            Claim::Taken => return false,
            Claim::Recorded => {}
            Claim::Unrecorded(epoch) => {
                self.cx.link.send(&FromGuest::Epoch(epoch));
                self.cx.link.flush();
            }
        }
        true
    }

    fn start(&mut self, start: Box<Start>) {
        let id = start.id;
        self.meter.expect_new_processes();
        if self.claim(id, start.attempt)
            && let Err(error) = self.begin(start)
        {
            self.cx.fail(id, error);
        }
    }

    fn begin(&mut self, start: Box<Start>) -> Result<()> {
        let cx = &mut self.cx;
        cx.sandbox.set_working_dir(start.scope, start.plan.working_dir.as_deref());
        if let Some(name) = start.action.shell() {
            let shell = self.tasks.entry(Key::Shell(start.scope, name.into()));
            shell.or_insert_with(|| Box::new(Shell::new(start.scope, name, cx))).handle(Event::Start(start), cx);
            return Ok(());
        }
        // Jobs and interpreters live in the primary guest, out of a fallback's reach.
        if cx.role == Role::Primary && Jobs::serves(&start.action) {
            self.tell(&Key::Jobs, Event::Start(start));
            return Ok(());
        }
        if cx.role == Role::Primary && matches!(start.action, Action::Python(_)) {
            let session = self.tasks.entry(Key::Python(start.scope));
            session.or_insert_with(|| Box::new(Session::new(start.scope, cx))).handle(Event::Start(start), cx);
            return Ok(());
        }
        let task: Box<dyn Task> = match &start.action {
            Action::Exec(exec) => Box::new(Execution::start(&start, exec, cx)?),
            action if FileAction::serves(action) => Box::new(FileAction::start(&start, cx)?),
            action => return Err(Code::Unsupported.because(format!("this guest cannot run `{}`", action.kind()))),
        };
        self.tasks.insert(Key::Action(start.id), task);
        Ok(())
    }
}
