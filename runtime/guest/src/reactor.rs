//! The guest's one loop: sleep until something happens, tell the task that it concerns, send what is to be said.
//!
//! There is one thread, because none can be made at the pids limit. A turn does a bounded amount of work for each
//! task, so a flood delays nothing; with no work there is no wakeup.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    time::Instant,
};

use lifeboat_protocol::{
    Action, ActionId, Code, Error, Result, Scope,
    frame::{self, Frame, FrameError},
    message::{
        FromGuest, Hello, LINK_SOCKET, PartlyRead, PipeId, PipeTarget, REVISION, Readiness, Start, ToGuest, VERSION,
        Vitals, Welcome,
    },
    nature::RunsIn,
    observation::Job,
};
use rustix::process::{getpid, set_child_subreaper};

use crate::{
    cgroup::OomKills,
    cli::Options,
    context::Context,
    delivery::Delivery,
    exec::Execution,
    file_action::FileAction,
    jobs::Jobs,
    journal::{Claim, Journal, RealDisk, Role},
    link::Link,
    logs::Logs,
    payload::Payload,
    pipes,
    poll::{Ready, Wants},
    process,
    processes::Processes,
    procfs,
    python::{self, Cells, INTERPRETERS},
    sandbox::Sandbox,
    saved,
    scrub::Scrubber,
    shell::{self, Shell},
    spools::Spools,
    sys::{self, Signals},
    task::{Event, Key, Task},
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
    /// Of the `Start` that is to follow.
    payload: Option<Payload>,
}

impl Reactor {
    pub fn new(Options { state_dir, socket, role, .. }: Options) -> io::Result<Self> {
        let signals = Signals::catch()?;
        set_child_subreaper(Some(getpid()))?;
        // A full or read-only disk costs the journal, not the guest.
        _ = fs::create_dir_all(&state_dir);
        _ = fs::set_permissions(&state_dir, Permissions::from_mode(0o711));
        let link_socket = (role == Role::Primary).then(|| state_dir.join(LINK_SOCKET));
        let meter = Meter::open(&state_dir);
        let cx = Context {
            proxy: Default::default(),
            outputs: Default::default(),
            role,
            has_begun_work: false,
            journal: Journal::open(RealDisk::new(state_dir.join("journal")), role),
            delivery: Delivery::default(),
            spools: Spools::open(&state_dir),
            logs: Logs::open(&state_dir),
            sandbox: Sandbox::new(&state_dir),
            oom_kills: OomKills::open(),
            link: socket.as_deref().map_or_else(|| Link::on_stdio(link_socket.as_deref()), Link::on_socket)?,
            state_dir,
        };
        let life = sys::random_id();
        Ok(Self {
            cx,
            signals,
            tasks: BTreeMap::new(),
            life,
            greeted: false,
            term: 0,
            ended_jobs: Vec::new(),
            python_lost: false,
            meter,
            payload: None,
        })
    }

    pub fn run(mut self) {
        while self.turn() && (self.cx.role == Role::Primary || self.cx.link.is_connected()) {
            if !self.cx.link.is_connected() {
                self.close_pipes();
            }
            self.cx.deliver();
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
                Ok(Frame::Message(message)) => self.handle(message),
                Ok(Frame::Data(pipe, data)) => match self.payload.as_mut().filter(|payload| payload.pipe == pipe) {
                    Some(payload) => payload.push(&data),
                    None => self.tell(&Key::Pipe(pipe), Event::Data(data)),
                },
                Err(FrameError::Message { error, json }) if self.greeted => self.refuse_unknown(&json, &error),
                Err(FrameError::TooLong { limit, head }) if self.greeted => self.refuse_too_long(&head, limit),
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
            wants.wake_at(self.cx.delivery.has_work(&self.cx.link).then(Instant::now));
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

    fn handle(&mut self, message: ToGuest) {
        match message {
            // A server without replicas has the term 0, and no other server to be replaced by.
            ToGuest::Hello(hello) if (1..self.term).contains(&hello.term) => {}
            ToGuest::Start(start) if start.term < self.term => {}
            ToGuest::Hello(hello) => self.greet(hello),
            _ if !self.greeted => {}
            // What was on its way before the guest was told to start over.
            ToGuest::Start(_) | ToGuest::SetSecrets(..) if !self.cx.has_begun_work => {}
            ToGuest::Ping => self.pong(),
            ToGuest::Start(start) => self.start(start),
            ToGuest::Cancel(id) => self.tell_all(|| Event::Cancel(id)),
            ToGuest::BeginPayload(pipe) => self.payload = Some(Payload::begin(pipe, &self.cx.spools)),
            ToGuest::Acknowledge(id) => {
                self.cx.spools.forget(id);
                self.cx.journal.acknowledge(id);
            }
            ToGuest::SetSecrets(scope, secrets) => {
                self.cx.sandbox.set_secrets(scope, secrets);
                self.secrets_changed();
            }
            ToGuest::StartEntrypoint(wanted) => self.tell(&Key::Jobs, Event::StartEntrypoint(wanted)),
            ToGuest::CloseScope(scope) => {
                self.close(|key| key.scope() == Some(scope));
                saved::forget_scope(&self.cx.state_dir, scope);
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

    fn secrets_changed(&mut self) {
        self.tell_all(|| Event::SecretsChanged);
        if self.cx.sandbox.masker.hides_anything() {
            shell::conceal_saved_states(&self.cx.state_dir, |scope| self.cx.sandbox.reachable_secrets(scope));
        }
    }

    /// Answers a message that only a later release could carry out.
    fn refuse_unknown(&mut self, json: &[u8], fault: &serde_json::Error) {
        let error = Code::Unsupported.because(format!(
            "the sandbox's guest is older than the server, and cannot read this request; \
             migrate the runtime to give it a new one ({fault})"
        ));
        match serde_json::from_slice(json) {
            Ok(request) => self.refuse(request, error),
            Err(_) => {
                let name = json.split(|&byte| byte == b'"').nth(1).unwrap_or_default();
                self.cx.link.send(&FromGuest::Unreadable(String::from_utf8_lossy(name).into_owned()));
            }
        }
    }

    fn refuse_too_long(&mut self, head: &[u8], limit: usize) {
        if let Some(request) = frame::parse_head(head, "scope") {
            let detail = format!("the request is over {limit} bytes, which is too much for this sandbox's memory");
            self.refuse(request, Code::InvalidArgument.because(detail));
        }
    }

    fn refuse(&mut self, request: PartlyRead, error: Error) {
        match request {
            PartlyRead::Start { id, attempt, term } => {
                if term >= self.term && self.claim(id, attempt, None) {
                    self.cx.fail(id, error);
                }
            }
            PartlyRead::OpenPipe { pipe } => self.refuse_pipe(pipe, error),
        }
    }

    fn open_pipe(&mut self, pipe: PipeId, scope: Scope, target: PipeTarget) {
        let others = self.tasks.keys().filter(|key| matches!(key, Key::Pipe(_))).count();
        let resting: Vec<_> = self.tasks.values().filter_map(|task| task.resting()).collect();
        match pipes::open(pipe, scope, target, others, &resting, &mut self.cx) {
            Ok(task) => drop(self.tasks.insert(Key::Pipe(pipe), task)),
            Err(error) => self.refuse_pipe(pipe, error),
        }
    }

    fn refuse_pipe(&mut self, pipe: PipeId, mut error: Error) {
        self.cx.mask(&mut error.detail);
        self.cx.link.send(&FromGuest::PipeClosed { pipe, error: Some(error), exit_code: None });
    }

    /// Leaves the guest as a new one would be, but for its link and its journal.
    fn start_over(&mut self) {
        procfs::end_descendants();
        // Closing them would make them forget their saved state.
        self.tasks.clear();
        self.life = sys::random_id();
        self.cx.has_begun_work = false;
    }

    fn greet(&mut self, mut hello: Hello) {
        if hello.readiness == Readiness::Outdated {
            self.start_over();
        }
        self.close_pipes();
        let nonce = hello.nonce;
        self.term = hello.term;
        self.cx.link.serves_replicas = hello.term > 0;
        self.cx.link.discard_unsent();
        self.cx.delivery = Delivery::default();
        self.payload = None;
        self.greeted = true;
        let is_waiting =
            !self.cx.has_begun_work && hello.readiness != Readiness::Ready && self.cx.role == Role::Primary;
        let is_spare = hello.readiness == Readiness::Spare;
        let user = hello.user.as_deref().filter(|user| is_spare && !user.is_empty());
        let unknown_user = self.cx.sandbox.user(user).err().filter(|_| is_spare);
        let claimed = self.cx.journal.review();
        if !is_waiting {
            if let Some(authorities) = hello.authorities.take() {
                pipes::egress::set_up(&authorities, &mut hello.env, &mut self.cx);
            }
            self.take_up_work(hello, &claimed);
        }
        let shell = if is_waiting && !is_spare { None } else { self.cx.sandbox.shell() };
        let welcome = Welcome {
            version: VERSION,
            revision: REVISION,
            nonce,
            life: self.life.clone(),
            epoch: self.cx.journal.epoch(),
            claimed,
            claim_log: Some(self.cx.journal.claim_log().summary()),
            fault: if is_waiting { unknown_user } else { self.cx.sandbox.fault() },
            ended_jobs: self.ended_jobs.clone(),
            shell_state_lost: self.python_lost || shell::any_state_lost(&self.cx.state_dir, shell),
            is_waiting,
        };
        self.cx.link.send(&FromGuest::Welcome(welcome));
        self.cx.deliver();
    }

    fn take_up_work(&mut self, mut hello: Hello, claimed: &[ActionId]) {
        let entrypoint = hello.entrypoint.take();
        let is_first = !std::mem::replace(&mut self.cx.has_begun_work, true) && self.cx.role == Role::Primary;
        if is_first {
            // Its saved state may have been restored since the guest's start.
            self.cx.sandbox = Sandbox::new(&self.cx.state_dir);
            self.python_lost = python::take_lost(&self.cx.state_dir);
            self.tasks.insert(Key::Scrubber, Box::new(Scrubber::default()));
        }
        self.cx.sandbox.configure(hello);
        self.secrets_changed();
        self.cx.spools.load(claimed);
        if is_first {
            self.cx.spools.remove_strays();
            let (jobs, ended) = Jobs::recover(entrypoint, &mut self.cx);
            self.tasks.insert(Key::Jobs, Box::new(jobs));
            self.tasks.insert(Key::Processes, Box::new(Processes::open(&mut self.cx)));
            self.ended_jobs = ended;
        } else if let Some(wanted) = entrypoint {
            self.tell(&Key::Jobs, Event::StartEntrypoint(wanted));
        }
        claimed.iter().for_each(|&id| self.cx.delivery.queue(id));
    }

    fn pong(&mut self) {
        let foreign = self.cx.journal.foreign_claims();
        self.cx.spools.load(&foreign);
        foreign.into_iter().for_each(|id| self.cx.delivery.queue(id));
        self.cx.deliver();
        let busy = !self.cx.journal.running().is_empty() || self.tasks.values().any(|task| task.is_busy());
        let fault = self.cx.sandbox.fault();
        if busy {
            self.meter.expect_new_processes();
        }
        // A fallback guest is not the ancestor of the sandbox's processes.
        let usage = (self.cx.role == Role::Primary).then(|| self.meter.read());
        let claims = Some(self.cx.journal.claim_log().count());
        self.cx.link.send(&FromGuest::Pong(Vitals { busy, fault, usage, claims }));
        if !busy {
            sys::release_memory();
        }
    }

    /// False if this attempt, or a later one, is already claimed.
    fn claim(&mut self, id: ActionId, attempt: u32, scope: Scope) -> bool {
        match self.cx.journal.claim(id, attempt, scope) {
            Claim::Taken => return false,
            Claim::Refused(outcome) => {
                self.cx.link.send(&FromGuest::Finished(outcome));
                return false;
            }
            Claim::Recorded => {}
            Claim::Unrecorded(epoch) => {
                self.cx.link.send(&FromGuest::Epoch(epoch));
                self.cx.link.flush();
            }
        }
        // An earlier attempt may have got as far as keeping its output.
        self.cx.spools.forget(id);
        true
    }

    fn start(&mut self, start: Box<Start>) {
        let id = start.id;
        self.meter.expect_new_processes();
        let payload = start.plan.payload_bytes.map(|bytes| Payload::whole(self.payload.take(), bytes)).transpose();
        if self.claim(id, start.attempt, start.scope)
            && let Err(error) = payload.and_then(|payload| self.begin(start, payload))
        {
            self.cx.fail(id, error);
        }
    }

    fn begin(&mut self, start: Box<Start>, payload: Option<File>) -> Result<()> {
        let cx = &mut self.cx;
        let Start { id, scope, .. } = *start;
        cx.sandbox.set_working_dir(scope, start.plan.working_dir.as_deref());
        // Jobs, processes and interpreters live in the primary guest, out of a fallback's reach.
        let is_primary = cx.role == Role::Primary;
        match (start.action.nature().runs_in, &start.action) {
            (RunsIn::Shell, action) => {
                let name = action.shell().unwrap_or_default();
                let shell = self.tasks.entry(Key::Shell(scope, name.into()));
                shell.or_insert_with(|| Box::new(Shell::new(scope, name, cx))).handle(Event::Start(start), cx);
            }
            (RunsIn::Jobs, _) if is_primary => self.tell(&Key::Jobs, Event::Start(start)),
            (RunsIn::Processes, _) if is_primary => self.tell(&Key::Processes, Event::Start(start)),
            (RunsIn::Python, _) if is_primary => self.tell_interpreter(start)?,
            (RunsIn::Exec, Action::Exec(exec)) => {
                self.tasks.insert(Key::Action(id), Box::new(Execution::start(&start, exec, payload, cx)?));
            }
            (RunsIn::Files, _) => {
                self.tasks.insert(Key::Action(id), Box::new(FileAction::start(&start, payload, cx)?));
            }
            (RunsIn::Jobs | RunsIn::Processes | RunsIn::Python | RunsIn::Exec | RunsIn::Server, action) => {
                return Err(Code::Unsupported.because(format!("this guest cannot run `{}`", action.kind())));
            }
        }
        Ok(())
    }

    fn tell_interpreter(&mut self, start: Box<Start>) -> Result<()> {
        let name = start.action.interpreter().unwrap_or_default();
        let key = Key::Python(start.scope, name.into());
        let is_sibling =
            |other: &&Key| matches!(other, Key::Python(scope, _) if *scope == start.scope) && **other != key;
        if matches!(start.action, Action::Python(_)) && self.tasks.keys().filter(is_sibling).count() >= INTERPRETERS {
            return Err(Code::SpawnFailed.because(format!("{INTERPRETERS} interpreters are running; close one first")));
        }
        let cells = self.tasks.entry(key).or_insert_with(|| Box::new(Cells::new(start.scope, name, &self.cx)));
        cells.handle(Event::Start(start), &mut self.cx);
        Ok(())
    }
}
