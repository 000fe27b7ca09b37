//! A guest: the real journal and the real frames, around actions that only take time, change a file, and perhaps leave
//! a process running.
//!
//! Like a container's standard input, its input outlasts a connection, and waits while the guest is frozen.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    pin::Pin,
    sync::{Arc, atomic::AtomicU64},
    task::{Context, Poll},
};

use bytes::Bytes;
use lifeboat_guest::journal::{Claim, Journal, Role};
use lifeboat_history::wire::{self, Activity, Request};
use lifeboat_protocol::{
    ActionId, Code, Observation, Status,
    frame::{self, Decoder, Frame},
    message::{FromGuest, Hello, PipeId, PipeTarget, REVISION, Readiness, Start, ToGuest, VERSION, Vitals, Welcome},
};
use lifeboat_runtime::engine::{Connection, ContainerState};
use tokio::{io::AsyncWrite, sync::mpsc};
use tokio_util::io::StreamReader;

use crate::{
    containers::Name,
    disk::FakeDisk,
    expected,
    scanner::Scanner,
    world::{Millis, Shared, World},
};

pub type GuestId = u64;

#[derive(Default)]
pub struct Guests {
    pub alive: BTreeMap<GuestId, Guest>,
    /// Numbers guests and connections.
    made: u64,
    journal_ids: Arc<AtomicU64>,
}

pub struct Guest {
    pub container: String,
    role: Role,
    journal: Journal<FakeDisk>,
    /// By SIGSTOP.
    pub is_frozen: bool,
    inputs: VecDeque<Input>,
    decoder: Decoder,
    pub wire: Option<Wire>,
    /// Another number each time that it starts over.
    life: u64,
    has_begun_work: bool,
    scanners: Vec<Scanner>,
    /// Each by the action that left it running.
    pub processes: Vec<ActionId>,
    /// What actions and processes would have done, had a scanner not frozen them.
    postponed: Vec<Input>,
}

enum Input {
    Bytes(Vec<u8>),
    ActionEnded(ActionId),
    /// The process that this action left running writes, or ends.
    ProcessWoke(ActionId),
    ScannerWoke(PipeId),
}

/// The guest's end of a connection. Bytes arrive in the order in which they were sent.
pub struct Wire {
    number: u64,
    to_server: mpsc::UnboundedSender<Bytes>,
    last_arrival: Millis,
}

/// The server's end, before it has a way to reach the world.
pub struct Attachment {
    guest: GuestId,
    wire: u64,
    from_guest: mpsc::UnboundedReceiver<Bytes>,
}

struct Writer {
    shared: Shared,
    guest: GuestId,
    wire: u64,
}

impl Attachment {
    pub fn into_connection(self, shared: Shared) -> Connection {
        let Self { guest, wire, mut from_guest } = self;
        let bytes = futures::stream::poll_fn(move |context| {
            from_guest.poll_recv(context).map(|bytes| bytes.map(io::Result::Ok))
        });
        Connection { reader: Box::pin(StreamReader::new(bytes)), writer: Box::pin(Writer { shared, guest, wire }) }
    }
}

impl AsyncWrite for Writer {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let id = self.guest;
        let input = Input::Bytes(bytes.to_vec());
        self.shared.lock().send_over(id, self.wire, move |world| world.give_guest(id, input));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl World {
    pub fn start_guest(&mut self, container: &str, role: Role) -> GuestId {
        let folder = self.engine.containers[container].state_folder.clone();
        let disk = FakeDisk::new(folder, self.engine.boot, self.guests.journal_ids.clone());
        self.guests.made += 1;
        let guest = Guest {
            container: container.to_owned(),
            role,
            journal: Journal::open(disk, role),
            is_frozen: false,
            inputs: VecDeque::new(),
            decoder: Decoder::default(),
            wire: None,
            life: self.guests.made,
            has_begun_work: false,
            scanners: Vec::new(),
            processes: Vec::new(),
            postponed: Vec::new(),
        };
        self.guests.alive.insert(self.guests.made, guest);
        self.guests.made
    }

    pub fn attach_guest(&mut self, id: GuestId) -> Attachment {
        let (to_server, from_guest) = mpsc::unbounded_channel();
        self.guests.made += 1;
        let number = self.guests.made;
        self.guest(id).wire = Some(Wire { number, to_server, last_arrival: 0 });
        Attachment { guest: id, wire: number, from_guest }
    }

    /// A fallback guest ends with its connection.
    pub fn end_unconnected_fallbacks(&mut self) {
        let is_connected = |guest: &Guest| guest.wire.as_ref().is_some_and(|wire| !wire.to_server.is_closed());
        self.guests.alive.retain(|_, guest| guest.role == Role::Primary || is_connected(guest));
    }

    /// Lets a guest deal with what has been waiting for it, if it can run.
    pub fn run_guest(&mut self, id: GuestId) {
        self.end_unconnected_fallbacks();
        let Some(guest) = self.guests.alive.get(&id).filter(|guest| !guest.is_frozen) else { return };
        if self.engine.containers[&guest.container].state != ContainerState::Running {
            return;
        }
        while let Some(input) = self.guest(id).inputs.pop_front() {
            let guest = self.guest(id);
            let is_still = guest.scanners.iter().any(|scanner| scanner.freezes);
            match input {
                Input::ActionEnded(_) | Input::ProcessWoke(_) if is_still => guest.postponed.push(input),
                Input::ActionEnded(action) => self.complete(id, action),
                Input::ProcessWoke(action) => self.run_process(id, action),
                Input::ScannerWoke(pipe) => self.with_scanner(id, pipe, |scanner| scanner.is_resting = false),
                Input::Bytes(bytes) => {
                    let mut rest = &bytes[..];
                    while let Some(frame) = self.guest(id).decoder.next(&mut rest) {
                        match frame {
                            Ok(Frame::Message(message)) => self.handle(id, message),
                            Ok(Frame::Data(pipe, data)) => self.with_scanner(id, pipe, |it| it.receive(&data)),
                            Err(_) => {}
                        }
                    }
                }
            }
        }
    }

    /// Of a guest that dies, or starts over.
    pub fn end_processes(&mut self, id: GuestId) {
        let processes = self.working_processes(id).into_iter().map(|action| self.work.number_of(action));
        let guest = self.guests.alive.get_mut(&id).expect("a guest is there until its processes have ended");
        guest.processes.clear();
        let runtime = self.engine.containers[&guest.container].runtime;
        self.engine.sandbox(runtime).expected.note_end_of_guest(processes, self.now);
    }

    /// Each by its action.
    fn working_processes(&self, id: GuestId) -> Vec<ActionId> {
        let guest = &self.guests.alive[&id];
        let running = guest.journal.running();
        let commands = running.iter().filter(|action| self.work.job(**action).writes.is_some());
        commands.chain(&guest.processes).copied().collect()
    }

    fn guest(&mut self, id: GuestId) -> &mut Guest {
        self.guests.alive.get_mut(&id).expect("only a living guest acts")
    }

    fn wire(&mut self, id: GuestId, number: u64) -> Option<&mut Wire> {
        self.guests.alive.get_mut(&id)?.wire.as_mut().filter(|wire| wire.number == number)
    }

    /// What is on its way is lost if the connection breaks.
    fn send_over(&mut self, id: GuestId, number: u64, arrive: impl FnOnce(&mut Self) + Send + 'static) {
        let now = self.now;
        let earliest = now + self.chance.between(0..=2);
        let Some(wire) = self.wire(id, number) else { return };
        wire.last_arrival = wire.last_arrival.max(earliest);
        let delay = wire.last_arrival - now;
        self.after(delay, move |world| {
            if world.wire(id, number).is_some() {
                arrive(world);
            }
        });
    }

    fn give_guest(&mut self, id: GuestId, input: Input) {
        if let Some(guest) = self.guests.alive.get_mut(&id) {
            guest.inputs.push_back(input);
            self.run_guest(id);
        }
    }

    fn tell_server(&mut self, id: GuestId, message: &FromGuest) {
        let mut bytes = Vec::with_capacity(256);
        frame::encode_message(message, &mut bytes);
        self.send_to_server(id, bytes);
    }

    fn send_to_server(&mut self, id: GuestId, bytes: Vec<u8>) {
        let Some(number) = self.guest(id).wire.as_ref().map(|wire| wire.number) else { return };
        self.send_over(id, number, move |world| {
            _ = world.wire(id, number).map(|wire| wire.to_server.send(bytes.into()))
        });
    }

    fn handle(&mut self, id: GuestId, message: ToGuest) {
        match message {
            ToGuest::Hello(hello) => self.greet(id, &hello),
            ToGuest::Start(_) if !self.guest(id).has_begun_work => {}
            ToGuest::Ping => self.pong(id),
            ToGuest::Start(start) => self.start(id, &start),
            ToGuest::Cancel(action) if self.guest(id).journal.running().contains(&action) => {
                let cancelled = Observation::failed(action, Code::Cancelled.because("cancelled"));
                self.finish(id, Observation { status: Status::Interrupted, ..cancelled });
            }
            ToGuest::Acknowledge(action) => self.guest(id).journal.acknowledge(action),
            ToGuest::OpenPipe { pipe, target: PipeTarget::Scanner { freeze }, .. } => {
                self.open_scanner(id, pipe, freeze);
            }
            ToGuest::PipeCredit { pipe, bytes } => self.with_scanner(id, pipe, |scanner| scanner.credit += bytes),
            ToGuest::ClosePipe(pipe) => self.close_scanners(id, |scanner| scanner.pipe == pipe),
            ToGuest::OpenPipe { pipe, .. } => {
                self.tell_server(id, &FromGuest::PipeOpened { pipe, size: Some(0), mode: None });
                self.tell_server(id, &FromGuest::PipeClosed { pipe, error: None, exit_code: None });
            }
            _ => {}
        }
    }

    fn open_scanner(&mut self, id: GuestId, pipe: PipeId, freezes: bool) {
        let describe = |action| wire::Process { command: self.work.name_of(action), folder: "/".into() };
        let processes = self.working_processes(id).into_iter().map(describe).collect();
        let activity = Activity { processes, has_interpreter: false, is_broken: self.fault_of(id).is_some() };
        let files = self.engine.containers[&self.guests.alive[&id].container].files.clone();
        self.guest(id).scanners.push(Scanner::new(pipe, freezes, files, activity));
        self.log(format_args!("guest{id} opens a scanner{}", if freezes { ", and freezes" } else { "" }));
        self.tell_server(id, &FromGuest::PipeOpened { pipe, size: None, mode: None });
    }

    fn close_scanners(&mut self, id: GuestId, is_closed: impl Fn(&Scanner) -> bool) {
        let guest = self.guest(id);
        guest.scanners.retain(|scanner| !is_closed(scanner));
        guest.inputs.extend(guest.postponed.drain(..));
    }

    /// Makes the change, and lets the scanner answer what it can.
    fn with_scanner(&mut self, id: GuestId, pipe: PipeId, change: impl FnOnce(&mut Scanner)) {
        let scanners = &mut self.guest(id).scanners;
        let Some(mut scanner) = scanners.extract_if(.., |scanner| scanner.pipe == pipe).next() else { return };
        change(&mut scanner);
        while !scanner.is_resting
            && let Some(request) = scanner.next_request()
        {
            // So that a fault can leave half a restore.
            if matches!(request, Request::Edit(_)) && self.chance.percent(25) {
                scanner.is_resting = true;
                self.after(1, move |world| world.give_guest(id, Input::ScannerWoke(pipe)));
                self.invite_fault();
            }
            if matches!(request, Request::Finish) {
                self.log(format_args!("guest{id} has restored files"));
                self.invite_fault();
            }
            scanner.answer(request, self.tick());
        }
        let output = scanner.take_output();
        if !output.is_empty() {
            let mut bytes = Vec::new();
            frame::encode_data(pipe, &output, &mut bytes);
            self.send_to_server(id, bytes);
        }
        if let Some(bytes) = scanner.take_owed() {
            self.tell_server(id, &FromGuest::PipeCredit { pipe, bytes });
        }
        self.guest(id).scanners.push(scanner);
    }

    fn fault_of(&self, id: GuestId) -> Option<lifeboat_protocol::Error> {
        let guest = &self.guests.alive[&id];
        let is_broken = guest.has_begun_work && self.engine.containers[&guest.container].files.is_broken();
        is_broken.then(|| Code::SpawnFailed.because("there is no shell"))
    }

    fn start_over(&mut self, id: GuestId) {
        if !self.guest(id).journal.running().is_empty() {
            self.violate(format_args!("guest{id} was told to start over while an action was running"));
        }
        self.end_processes(id);
        self.guests.made += 1;
        self.guest(id).life = self.guests.made;
        self.guest(id).has_begun_work = false;
        let runtime = self.engine.containers[&self.guests.alive[&id].container].runtime;
        self.engine.sandbox(runtime).guests_started += 1;
    }

    fn begin_guest_work(&mut self, id: GuestId) {
        self.guest(id).has_begun_work = true;
        let guest = &self.guests.alive[&id];
        let Some(container) = self.engine.containers.get_mut(&guest.container) else { return };
        if guest.role == Role::Primary && container.name != Name::Bare {
            container.has_worked |= !container.files.is_broken();
            let files = container.files.clone();
            let runtime = container.runtime;
            self.engine.sandbox(runtime).expected.note_moment(&files, self.now);
        }
    }

    fn greet(&mut self, id: GuestId, &Hello { nonce, readiness, .. }: &Hello) {
        if readiness == Readiness::Outdated {
            self.start_over(id);
        }
        self.close_scanners(id, |_| true);
        let guest = self.guest(id);
        if !guest.has_begun_work && (readiness == Readiness::Ready || guest.role == Role::Fallback) {
            self.begin_guest_work(id);
        }
        let fault = self.fault_of(id);
        let guest = self.guest(id);
        let is_waiting = !guest.has_begun_work;
        let claimed = guest.journal.review();
        let epoch = guest.journal.epoch();
        let welcome = Welcome {
            version: VERSION,
            revision: REVISION,
            nonce,
            life: guest.life.to_string(),
            is_waiting,
            epoch: epoch.clone(),
            claimed: claimed.clone(),
            fault,
            claim_log: Some(guest.journal.claim_log().summary()),
            ..Welcome::default()
        };
        let names: Vec<_> = claimed.iter().map(|action| self.work.name_of(*action)).collect();
        self.log(format_args!("guest{id} is greeted, {readiness:?}: {epoch} has claimed [{}]", names.join(" ")));
        self.tell_server(id, &FromGuest::Welcome(welcome));
        if !is_waiting {
            self.send_outcomes(id, claimed);
        }
    }

    fn pong(&mut self, id: GuestId) {
        let foreign = self.guest(id).journal.foreign_claims();
        self.send_outcomes(id, foreign);
        let fault = self.fault_of(id);
        let journal = &self.guest(id).journal;
        let vitals = Vitals {
            busy: !journal.running().is_empty(),
            fault,
            claims: Some(journal.claim_log().count()),
            ..Vitals::default()
        };
        self.tell_server(id, &FromGuest::Pong(vitals));
    }

    fn send_outcomes(&mut self, id: GuestId, actions: Vec<ActionId>) {
        for action in actions {
            if let Some(outcome) = self.guest(id).journal.outcome(action, |_, _| {}) {
                self.tell_server(id, &FromGuest::Finished(Box::new(outcome)));
            }
        }
    }

    fn start(&mut self, id: GuestId, start: &Start) {
        let action = start.id;
        let name = self.work.name_of(action);
        match self.guest(id).journal.claim(action, start.attempt, start.scope) {
            Claim::Taken => return self.log(format_args!("guest{id} has {name} already")),
            Claim::Refused(outcome) => {
                self.log(format_args!("guest{id} refuses {name}"));
                return self.tell_server(id, &FromGuest::Finished(outcome));
            }
            Claim::Unrecorded(epoch) => {
                self.log(format_args!("guest{id} cannot record {name}, and begins {epoch}"));
                // The real guest writes this to its link before the action starts, so only a broken link loses it.
                self.tell_server(id, &FromGuest::Epoch(epoch));
            }
            Claim::Recorded => {}
        }
        self.log(format_args!("guest{id} starts {name}, attempt {}", start.attempt));
        let container = self.guest(id).container.clone();
        self.note_start(action, &container);
        let duration = self.chance.duration(60, 4000);
        self.after(duration, move |world| world.give_guest(id, Input::ActionEnded(action)));
    }

    fn complete(&mut self, id: GuestId, action: ActionId) {
        if !self.guest(id).journal.running().contains(&action) {
            return;
        }
        let container = self.guest(id).container.clone();
        let job = self.work.number_of(action);
        self.work.jobs[job].ended_at = Some(self.now);
        if let Some(file) = self.work.jobs[job].writes {
            self.change_file(&container, file, expected::Writer::Action(job));
            if self.work.projects[self.work.jobs[job].project].spec.keep_working_dir == Some(false) {
                self.invite_fault();
            }
            if self.guest(id).role == Role::Primary && !self.faults.are_over() && self.chance.percent(5) {
                self.log(format_args!("action{job} leaves a process running"));
                self.guest(id).processes.push(action);
                self.wake_process_later(id, action);
            }
        }
        self.finish(id, Observation::new(action, Status::Completed));
    }

    fn wake_process_later(&mut self, id: GuestId, action: ActionId) {
        let pause = self.chance.duration(400, 8000);
        self.after(pause, move |world| world.give_guest(id, Input::ProcessWoke(action)));
    }

    fn run_process(&mut self, id: GuestId, action: ActionId) {
        let Some(at) = self.guest(id).processes.iter().position(|process| *process == action) else { return };
        if let Some(file) = self.work.job(action).writes.filter(|_| self.chance.percent(60)) {
            let container = self.guest(id).container.clone();
            self.change_file(&container, file, expected::Writer::Process(self.work.number_of(action)));
            self.wake_process_later(id, action);
        } else {
            self.guest(id).processes.remove(at);
            self.log(format_args!("the process of {} ends", self.work.name_of(action)));
        }
    }

    fn finish(&mut self, id: GuestId, mut outcome: Observation) {
        self.guest(id).journal.finish(&mut outcome);
        let name = self.work.name_of(outcome.action_id);
        self.log(format_args!("guest{id} ends {name}: {:?}", outcome.status));
        self.tell_server(id, &FromGuest::Finished(Box::new(outcome)));
    }
}
