//! A named, persistent shell. It outlives its process: the next command gets a new one, in the last saved state.
//!
//!   Starting -> Idle -> Busy -> (Settling ->) Saving -> Idle
//!
//! Each arrow out of a phase other than `Idle` is a report from the shell. A command is handed over only in `Idle`,
//! and is answered once what it changed is saved. A plain command changes nothing, and goes straight to `Idle`.

mod activity;
mod command;
mod conceal;
mod facts;
mod installer;
mod job_endings;
mod screen;
mod script;
mod scrollback;
mod session;
mod state;
mod typing;
mod waiter;

use std::time::{Duration, Instant};

use lifeboat_protocol::{
    Action, ActionId, Code, Error, Observation, Remark, Result, Scope, Status,
    message::{self, Attendance, Drawn, FromGuest, Secrets, Start, Typing, Vitals},
    quote,
};
use rustix::process::Pid;

use self::{
    command::{Command, Stage},
    conceal::{KnownSecrets, conceal, reveal},
    script::Report,
    session::Session,
    state::SavedShell,
};
pub use self::{
    script::Flavor,
    state::{any_state_lost, conceal_saved_states},
};
use crate::{
    context::Context,
    journal::{self, LogPosition, Role},
    poll::{Ready, Wants},
    process::{Exit, spawn_failed},
    sandbox::no_shell,
    saved::LastFolder,
    stream,
    task::{Event, Resting, Task},
};

/// Nothing that a command starts should wait for a person. Programs look at these last, so any choice of the user's wins.
const UNATTENDED: [(&str, &str); 4] =
    [("PAGER", "cat"), ("EDITOR", "true"), ("DEBIAN_FRONTEND", "noninteractive"), ("PYTHON_BASIC_REPL", "1")];
/// Those that an interactive bash reads on Debian and on Alpine. Elsewhere `~/.bashrc` reads the system's.
pub const READ_START_UP_FILES: &str = r#"if [ "${BASH-}" ]; then
    if [ -r /etc/bash.bashrc ]; then . /etc/bash.bashrc; elif [ -r /etc/bash/bashrc ]; then . /etc/bash/bashrc; fi
    if [ -r ~/.bashrc ]; then . ~/.bashrc; fi
fi
"#;
/// For a shell to start or to save while a command waits: ample for a `.bashrc` that sets up conda on a busy host.
pub const SETUP_TIME: Duration = Duration::from_secs(20);
/// How long a command's answer waits for each step of a save. It then leaves, and the save goes on.
const SAVE_TIME: Duration = Duration::from_secs(2);
/// How soon a shell that a late signal may have hit is asked again.
const SETTLE_RETRY: Duration = Duration::from_millis(50);
/// How many ended processes of a shell are remembered, for `close_shell` to end their jobs too.
const FORMER_SHELLS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting(Setup),
    Idle,
    Busy,
    /// Waits until no signal is on its way, since one would make the shell drop a line.
    Settling {
        retry_at: Instant,
    },
    Saving,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Setup {
    /// The saved state, else the start-up files.
    Usual,
    /// Nothing, because the usual setup ended the shell or hung it.
    Bare,
}

pub struct Shell {
    scope: Scope,
    saved: SavedShell,
    session: Option<Session>,
    /// Its earlier processes, whose background jobs may live on.
    former: Vec<Pid>,
    phase: Phase,
    phase_began: Instant,
    command: Option<Command>,
    /// As it is on disk: this guest's command, or with none, an earlier guest's.
    recorded_left: Option<state::LeftRunning>,
    cwd: Option<String>,
    /// The process is a new one, and is not where the last one was. So its first command must not run.
    folder_lost: bool,
    last_status: i32,
    /// Every name and value that the shell may have seen.
    known_secrets: KnownSecrets,
}

impl Shell {
    pub fn new(scope: Scope, name: &str, cx: &Context) -> Self {
        let secrets = cx.sandbox.reachable_secrets(scope);
        let saved = SavedShell::open(&cx.state_dir, scope, name, &secrets);
        Self {
            scope,
            recorded_left: (cx.role == Role::Primary).then(|| saved.left()).flatten(),
            saved,
            session: None,
            former: Vec::new(),
            phase: Phase::Idle,
            phase_began: Instant::now(),
            command: None,
            cwd: None,
            folder_lost: false,
            last_status: 0,
            known_secrets: secrets.into_iter().collect(),
        }
    }

    fn accept(&mut self, start: &Start, cx: &mut Context) -> Result<()> {
        match (&start.action, &mut self.command) {
            (Action::CloseShell(_), _) => {
                self.answer_if_ended(cx);
                self.close(cx);
                cx.finish(Observation::new(start.id, Status::Completed));
            }
            (Action::Run(_), Some(command)) if !command.has_ended() => {
                let advice = "use `poll`, `input` or `interrupt`, or another `shell`";
                return Err(Code::ShellBusy.because(format!("action {} is still running here: {advice}", command.id)));
            }
            (Action::Run(run), _) => {
                let command = Command::new(start, run, cx)?;
                self.saved.folder.recall(start.plan.last_folder.as_deref());
                self.answer_if_ended(cx);
                self.drop_command(cx);
                self.command = Some(command);
            }
            (Action::Input(input), Some(command)) => command.join(start, &input.text, self.session.as_ref(), cx)?,
            (Action::Interrupt(_), Some(command)) => {
                command.join(start, "", None, cx)?;
                command.interrupt(self.session.as_ref(), cx);
            }
            (_, Some(command)) => command.join(start, "", None, cx)?,
            (_, None) => self.answer_for_earlier_guest(start.id, cx)?,
        }
        Ok(())
    }

    fn answer_for_earlier_guest(&mut self, id: ActionId, cx: &mut Context) -> Result<()> {
        let left = self.recorded_left.as_ref();
        let left = left.ok_or_else(|| Code::NothingRunning.because("no command is running in this shell"))?;
        let mut observation = match left.exit_code {
            Some(_) => Observation { exit_code: left.exit_code, ..Observation::new(id, Status::Completed) },
            None => journal::cut_off(id),
        };
        cx.logs.fill(LogPosition { command: left.id, offset: left.offset }, &mut observation);
        cx.finish(observation);
        self.drop_command(cx);
        Ok(())
    }

    /// Does whatever the last event has made possible.
    fn advance(&mut self, cx: &mut Context) {
        if self.is_queued() {
            let begun = match self.session {
                None => self.start_session(Setup::Usual, cx),
                Some(_) if self.phase == Phase::Idle => self.hand_over(cx),
                Some(_) => Ok(()),
            };
            begun.unwrap_or_else(|error| self.give_up(&error, cx));
        }
        if self.answer_held_until().is_some_and(|time| Instant::now() < time) {
            return;
        }
        let Some(command) = &mut self.command else { return };
        if command.has_ended() && (command.is_awaited() || !command.was_left) {
            self.answer_if_ended(cx);
            self.drop_command(cx);
        } else if command.was_left && self.recorded_left.as_ref() != Some(&command.left_running()) {
            self.saved.set_left(Some(self.recorded_left.insert(command.left_running())));
        }
    }

    /// Set while the answer to a command that has ended waits for the save.
    fn answer_held_until(&self) -> Option<Instant> {
        let is_saving = self.session.is_some() && matches!(self.phase, Phase::Settling { .. } | Phase::Saving);
        let has_answer = self.command.as_ref().is_some_and(|command| command.has_ended() && command.is_awaited());
        (is_saving && has_answer).then(|| self.phase_began + SAVE_TIME)
    }

    fn answer_if_ended(&mut self, cx: &mut Context) {
        if let Some(command) = self.command.as_mut().filter(|command| command.has_ended()) {
            let facts = command.describe_shell.then(|| facts::gather(self.session.as_ref(), self.scope, cx));
            command.answer_ended(self.cwd.as_deref(), facts, cx);
        }
    }

    fn is_queued(&self) -> bool {
        self.command.as_ref().is_some_and(|command| command.stage == Stage::Queued)
    }

    fn drop_command(&mut self, cx: &mut Context) {
        if self.recorded_left.take().is_some() {
            self.saved.set_left(None);
        }
        if let Some(command) = self.command.take() {
            command.close(cx);
        }
    }

    fn start_session(&mut self, setup: Setup, cx: &mut Context) -> Result<()> {
        let mut launch = cx.sandbox.launch(self.scope, None, None)?;
        let program = cx.sandbox.shell().ok_or_else(no_shell)?;
        if !cx.sandbox.sets("TERM") {
            launch.add_env([("TERM", "xterm-256color")]);
        }
        launch.add_defaults(UNATTENDED);
        launch.default_to_utf8();
        launch.env.entry("SHELL".into()).or_insert(program.clone().into());
        self.folder_lost = !launch.cwd.is_dir();
        launch.cwd = cx.sandbox.default_folder(self.scope).to_owned();
        let return_to_folder = match &self.saved.folder.last {
            LastFolder::Known(folder) => format!("\\command cd {} || :\n", quote(folder)).into_bytes(),
            LastFolder::None | LastFolder::Unknown => Vec::new(),
        };
        let script = match (setup, self.saved.state(Flavor::of(&program))) {
            (Setup::Bare, _) => return_to_folder,
            (Setup::Usual, Some(state)) => {
                // The state has every variable, and so lacks those that were unset.
                launch.env.retain(|name, _| name == "HOSTNAME");
                [return_to_folder, reveal(state, &cx.sandbox.reachable_secrets(self.scope))].concat()
            }
            (Setup::Usual, None) => [READ_START_UP_FILES.as_bytes(), &return_to_folder].concat(),
        };
        self.session = Some(Session::start(&program, &launch, &script)?);
        self.phase = Phase::Starting(setup);
        self.phase_began = Instant::now();
        if let Some(command) = self.command.as_mut().filter(|_| self.saved.state_lost && setup == Setup::Usual) {
            command.remark(Remark::ShellStateLost);
        }
        Ok(())
    }

    /// A command that was meant for another folder could do any harm in this one.
    fn refuse_in_wrong_folder(&mut self, cx: &mut Context) {
        let (Some(command), Some(cwd)) = (&mut self.command, &self.cwd) else { return };
        command.fail(&self.saved.folder.last.lost("shell", cwd), Some(cwd), cx);
        self.saved.folder.set(cwd);
        self.folder_lost = false;
        self.drop_command(cx);
    }

    fn hand_over(&mut self, cx: &mut Context) -> Result<()> {
        if self.folder_lost {
            self.refuse_in_wrong_folder(cx);
        }
        let (Some(session), Some(command)) = (&mut self.session, &mut self.command) else { return Ok(()) };
        let secrets: Secrets = cx.sandbox.secrets(self.scope);
        if secrets != session.secrets {
            session.say(session.flavor.export(&session.secrets, &secrets));
            session.secrets = secrets;
        }
        command.attach_screen(session).map_err(spawn_failed)?;
        let check = command.check_syntax.then(|| Flavor::syntax_check(&command.text));
        session.load(check.as_ref().unwrap_or(&command.text).as_bytes()).map_err(spawn_failed)?;
        let terminal = session.terminal.path.clone();
        session.ask(|flavor, number| flavor.run(&command.text, &terminal, self.last_status, number));
        session.flush();
        command.begin(if check.is_some() { Stage::Checking } else { Stage::Running }, session);
        self.phase = Phase::Busy;
        Ok(())
    }

    /// The queued command cannot start. If that is the container's fault, the server mends it and sends the `run` again.
    fn give_up(&mut self, error: &Error, cx: &mut Context) {
        let Some(command) = &mut self.command else { return };
        cx.sandbox.doubt_shell();
        if let Some(fault) = cx.sandbox.fault()
            && command.withdraw()
        {
            cx.journal.unclaim(command.id, self.scope);
            cx.link.send(&FromGuest::Pong(Vitals {
                busy: true,
                fault: Some(fault),
                usage: None,
                claims: Some(cx.journal.claim_log().count()),
            }));
        }
        command.fail(error, None, cx);
        self.drop_command(cx);
    }

    fn wake(&mut self, ready: &Ready, cx: &mut Context) {
        if let Some(session) = &mut self.session {
            let report = session.receive(ready);
            if report.is_some() {
                self.drain_terminal(cx);
            } else if ready.has(&session.terminal.master) {
                stream::read(&session.terminal.master, |bytes| record(&mut self.command, bytes, cx));
            }
            match report {
                Some(report) => self.reported(report, cx),
                None => self.follow_up(ready),
            }
        }
        if let Some(command) = self.command.as_mut().filter(|command| !command.has_ended()) {
            command.wake(ready, self.session.as_mut(), cx);
        }
    }

    fn drain_terminal(&mut self, cx: &mut Context) {
        if let Some(session) = &self.session {
            stream::drain(&session.terminal.master, |bytes| record(&mut self.command, bytes, cx));
        }
    }

    fn setup_deadline(&self) -> Option<Instant> {
        (self.is_queued() && self.session.is_some()).then(|| self.phase_began + SETUP_TIME)
    }

    /// Ends a shell that is stuck, and asks again one that is settling.
    fn follow_up(&mut self, ready: &Ready) {
        let is_stuck = ready.reached(self.setup_deadline());
        let Some(session) = &mut self.session else { return };
        if is_stuck {
            self.phase_began = ready.now;
            session.kill_shell();
        } else if let Phase::Settling { retry_at } = &mut self.phase
            && ready.reached(*retry_at)
        {
            session.ask_again();
            *retry_at = ready.now + SETTLE_RETRY;
        }
    }

    fn reported(&mut self, report: Report, cx: &mut Context) {
        let Some(session) = &mut self.session else { return };
        self.phase = match (self.phase, &mut self.command) {
            (Phase::Busy, Some(command)) => {
                let ran = command.stage == Stage::Running;
                let signalled = command.signalled;
                let state = self.saved.state(Flavor::Bash).filter(|_| self.cwd.as_ref() == Some(&report.cwd));
                let is_saved = state.is_some_and(|state| state::is_unchanged_by(state, &command.text));
                command.returned(report.status, session, cx);
                if ran {
                    self.last_status = report.status;
                }
                if signalled {
                    session.ask(Flavor::settle);
                    Phase::Settling { retry_at: Instant::now() + SETTLE_RETRY }
                } else if ran && !is_saved {
                    session.ask(Flavor::save);
                    Phase::Saving
                } else {
                    session.terminal.reset();
                    Phase::Idle
                }
            }
            (Phase::Settling { .. }, _) => {
                session.ask(Flavor::save);
                Phase::Saving
            }
            (Phase::Saving, _) => {
                session.terminal.reset();
                let script = session.dump().and_then(|dump| state::script(&dump, session.flavor, &session.secrets));
                self.saved.save(script.map(|script| conceal(script, &self.known_secrets)));
                Phase::Idle
            }
            (Phase::Starting(_), _) => {
                self.folder_lost = match &self.saved.folder.last {
                    LastFolder::None => self.folder_lost,
                    LastFolder::Known(folder) => *folder != report.cwd,
                    LastFolder::Unknown => true,
                };
                Phase::Idle
            }
            (Phase::Idle | Phase::Busy, _) => Phase::Idle,
        };
        if !self.folder_lost {
            self.saved.folder.set(&report.cwd);
        }
        self.cwd = Some(report.cwd);
        self.phase_began = Instant::now();
    }

    fn exited(&mut self, exit: Exit, cx: &mut Context) {
        self.drain_terminal(cx);
        let (Some(session), Some(command)) = (self.session.take(), &mut self.command) else { return };
        match (self.phase, command.stage) {
            (Phase::Busy, _) => {
                self.last_status = exit.code;
                command.remark(Remark::ShellEnded);
                command.returned(exit.code, &session, cx);
            }
            (Phase::Starting(Setup::Usual), Stage::Queued) => {
                command.remark(Remark::BareShell);
                self.start_session(Setup::Bare, cx).unwrap_or_else(|error| self.give_up(&error, cx));
            }
            (Phase::Starting(Setup::Bare), Stage::Queued) => {
                let detail = format!("the shell ended with status {} as it started", exit.code);
                self.give_up(&Code::SpawnFailed.because(detail), cx);
            }
            _ => {}
        }
    }

    /// A value that has just become a secret may be in the saved state already.
    fn learn_secrets(&mut self, cx: &Context) {
        self.known_secrets.extend(cx.sandbox.reachable_secrets(self.scope));
        self.saved.conceal(&self.known_secrets);
    }

    fn close(&mut self, cx: &mut Context) {
        self.drain_terminal(cx);
        session::kill_sessions(&std::mem::take(&mut self.former), self.session.take().map(|session| session.pid));
        if let Some(command) = &mut self.command {
            command.fail(&Code::Cancelled.because("the shell was closed"), None, cx);
        }
        self.drop_command(cx);
        self.saved.forget();
        self.cwd = None;
        self.last_status = 0;
    }
}

/// What background jobs print between commands belongs to none of them.
fn record(command: &mut Option<Command>, bytes: &[u8], cx: &mut Context) {
    if let Some(command) = command.as_mut().filter(|command| command.is_in_shell()) {
        command.output(bytes, cx);
    }
}

impl Task for Shell {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, _: &Context) {
        if let Some(session) = &self.session {
            session.wants(wants);
            if let Phase::Settling { retry_at } = self.phase {
                wants.wake_at(retry_at);
            }
        }
        wants.wake_at(self.setup_deadline());
        wants.wake_at(self.answer_held_until());
        if let Some(command) = self.command.as_ref().filter(|command| !command.has_ended()) {
            command.wants(self.session.as_ref(), wants);
        }
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            Event::Wake(ready) => self.wake(ready, cx),
            Event::Start(start) => self.accept(&start, cx).unwrap_or_else(|error| cx.fail(start.id, error)),
            Event::Exited(pid, exit) if self.session.as_ref().is_some_and(|session| session.pid == pid) => {
                self.former.push(pid);
                self.former.drain(..self.former.len().saturating_sub(FORMER_SHELLS));
                self.exited(exit, cx);
            }
            Event::Cancel(id) => self.command.iter_mut().for_each(|it| it.cancel(id, self.session.as_ref(), cx)),
            Event::SecretsChanged => self.learn_secrets(cx),
            Event::Close => self.close(cx),
            Event::Exited(..)
            | Event::StartEntrypoint(_)
            | Event::Data(_)
            | Event::Credit(_)
            | Event::Eof
            | Event::Resize(_) => return,
        }
        self.advance(cx);
    }

    fn is_done(&self) -> bool {
        self.session.is_none() && self.command.is_none() && self.cwd.is_none()
    }

    fn is_busy(&self) -> bool {
        self.command.as_ref().is_some_and(|command| !command.has_ended())
    }

    fn resting(&self) -> Option<Resting> {
        self.session.as_ref().filter(|_| !self.is_busy()).map(|session| Resting::Shell(session.pid))
    }

    fn look(&mut self, run: ActionId, typing: Option<&Typing>) -> Option<message::Screen> {
        let command = self.command.as_mut().filter(|command| command.id == run && !command.has_ended())?;
        Some(self.session.as_ref().and_then(|session| command.show_screen(session, typing)).unwrap_or_default())
    }

    fn attend(&mut self, run: ActionId, attendance: &Attendance) -> Option<Drawn> {
        self.command.as_mut().filter(|command| command.id == run)?.attend(attendance)
    }
}
