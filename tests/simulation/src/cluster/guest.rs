//! A guest with the real journal and frames. Each command prints itself, and is written to one of a few files.

use std::sync::{Arc, LazyLock, atomic::AtomicU64};

use axum::extract::ws::WebSocket;
use lifeboat_guest::journal::{Claim, Journal, Role};
use lifeboat_history::wire::Activity;
use lifeboat_protocol::{
    Action, Observation, Status,
    frame::{self, Decoder, Frame},
    message::{
        BRIDGE_READY, FromGuest, Hello, PipeId, PipeTarget, REVISION, Readiness, Start, ToGuest, VERSION, Vitals,
        Welcome,
    },
};
use parking_lot::Mutex;

use crate::{
    disk::FakeDisk,
    scanner::Scanner,
    volumes::{FileSystem, SHELLS, Tick, Volume, WORKSPACE},
};

/// The first byte of each message names its stream.
const STDOUT: u8 = 1;
const FILES: u64 = 8;

static JOURNAL_IDS: LazyLock<Arc<AtomicU64>> = LazyLock::new(Arc::default);

pub struct Guest {
    journal: Journal<FakeDisk>,
    files: FileSystem,
    scanners: Vec<Scanner>,
    has_begun_work: bool,
    now: Tick,
    /// For the server.
    output: Vec<u8>,
}

impl Default for Guest {
    fn default() -> Self {
        let root = Volume::image("the one", 1).to_root(true, false, 2);
        let mut files = FileSystem::new(root, [WORKSPACE, SHELLS].map(|path| Volume::empty(path, 3).shared()));
        files.mount_memory(4);
        let journal = Journal::open(FakeDisk::new(Arc::default(), 0, JOURNAL_IDS.clone()), Role::Primary);
        Self { journal, files, scanners: Vec::new(), has_begun_work: false, now: 5, output: Vec::new() }
    }
}

pub async fn converse(guest: &Mutex<Guest>, mut socket: WebSocket) -> Result<(), axum::Error> {
    socket.send(vec![STDOUT, BRIDGE_READY].into()).await?;
    let mut decoder = Decoder::default();
    while let Some(message) = socket.recv().await {
        let input = message?.into_data();
        let output = guest.lock().answer(&mut decoder, input.get(1..).unwrap_or_default());
        if !output.is_empty() {
            socket.send([&[STDOUT], &output[..]].concat().into()).await?;
        }
    }
    Ok(())
}

impl Guest {
    fn answer(&mut self, decoder: &mut Decoder, mut input: &[u8]) -> Vec<u8> {
        while let Some(frame) = decoder.next(&mut input) {
            self.now += 1;
            match frame {
                Ok(Frame::Message(message)) => self.handle(message),
                Ok(Frame::Data(pipe, data)) => self.with_scanner(pipe, |scanner| scanner.receive(&data)),
                Err(_) => {}
            }
        }
        std::mem::take(&mut self.output)
    }

    fn tell(&mut self, message: &FromGuest) {
        frame::encode_message(message, &mut self.output);
    }

    fn handle(&mut self, message: ToGuest) {
        match message {
            ToGuest::Hello(hello) => self.greet(&hello),
            ToGuest::Ping => {
                let claims = Some(self.journal.claim_log().count());
                self.tell(&FromGuest::Pong(Vitals { claims, ..Vitals::default() }));
            }
            ToGuest::Start(start) => self.run(*start),
            ToGuest::Acknowledge(action) => self.journal.acknowledge(action),
            ToGuest::OpenPipe { pipe, target: PipeTarget::Scanner { freeze }, .. } => {
                self.scanners.push(Scanner::new(pipe, freeze, self.files.clone(), Activity::default()));
                self.tell(&FromGuest::PipeOpened { pipe, size: None, mode: None });
            }
            ToGuest::PipeCredit { pipe, bytes } => self.with_scanner(pipe, |scanner| scanner.credit += bytes),
            ToGuest::ClosePipe(pipe) => self.scanners.retain(|scanner| scanner.pipe != pipe),
            _ => {}
        }
    }

    fn greet(&mut self, hello: &Hello) {
        self.scanners.clear();
        self.has_begun_work |= hello.readiness == Readiness::Ready;
        let claimed = self.journal.review();
        self.tell(&FromGuest::Welcome(Welcome {
            version: VERSION,
            revision: REVISION,
            nonce: hello.nonce,
            life: self.journal.epoch(),
            is_waiting: !self.has_begun_work,
            epoch: self.journal.epoch(),
            claimed: claimed.clone(),
            claim_log: Some(self.journal.claim_log().summary()),
            ..Welcome::default()
        }));
        for action in claimed {
            if let Some(outcome) = self.journal.outcome(action, |_, _| {}) {
                self.tell(&FromGuest::Finished(Box::new(outcome)));
            }
        }
    }

    fn run(&mut self, Start { id, attempt, scope, action, .. }: Start) {
        let (Claim::Recorded, Action::Run(run)) = (self.journal.claim(id, attempt, scope), action) else { return };
        let file = format!("{WORKSPACE}/{}", self.journal.claim_log().count() % FILES);
        self.files.write(&file, Some(run.command.clone().into()), self.now);
        let mut outcome =
            Observation { output: run.command, exit_code: Some(0), ..Observation::new(id, Status::Completed) };
        self.journal.finish(&mut outcome);
        self.tell(&FromGuest::Finished(Box::new(outcome)));
    }

    fn with_scanner(&mut self, pipe: PipeId, change: impl FnOnce(&mut Scanner)) {
        let Some(scanner) = self.scanners.iter_mut().find(|scanner| scanner.pipe == pipe) else { return };
        change(scanner);
        while let Some(request) = scanner.next_request() {
            scanner.answer(request, self.now);
        }
        let (replies, owed) = (scanner.take_output(), scanner.take_owed());
        if !replies.is_empty() {
            frame::encode_data(pipe, &replies, &mut self.output);
        }
        if let Some(bytes) = owed {
            self.tell(&FromGuest::PipeCredit { pipe, bytes });
        }
    }
}
