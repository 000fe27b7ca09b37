use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    io::{Read, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    process::{Child, Command},
    rc::Rc,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    ActionId, Code, Observation, Scope, Status,
    frame::{self, Decoder, Frame},
    message::{FromGuest, Hello, Plan, Secrets, Start, ToGuest, VERSION, Vitals, Welcome},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

const DEADLINE: Duration = Duration::from_secs(60);
/// The soft limit that a guest is started with.
pub const DESCRIPTORS: usize = 256;

pub struct Guest {
    dir: Rc<TempDir>,
    process: Child,
    socket: UnixStream,
    decoder: Decoder,
    unread: VecDeque<Frame<FromGuest>>,
    pub env: BTreeMap<String, String>,
    pub secrets: Secrets,
    pub welcome: Welcome,
}

pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(began.elapsed() < DEADLINE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn start(action: Value) -> Start {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let id = format!("{:032x}", NEXT.fetch_add(1, Ordering::Relaxed)).parse().unwrap();
    Start {
        id,
        attempt: 1,
        term: 0,
        scope: None,
        action: serde_json::from_value(action).unwrap(),
        plan: Plan::default(),
    }
}

pub fn run(command: &str) -> Start {
    start(json!({"kind": "run", "command": command}))
}

pub fn outcome(observation: &Observation) -> (Status, Option<i32>, &str) {
    (observation.status, observation.exit_code, &observation.output)
}

pub fn error_code(observation: &Observation) -> Option<Code> {
    observation.error.as_ref().map(|error| error.code)
}

pub fn has_ended(pid: &str) -> bool {
    !Path::new("/proc").join(pid.trim()).exists()
}

fn command(dir: &Path) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args([
        "-c",
        &format!(r#"ulimit -S -n {DESCRIPTORS}; exec "$0" "$@""#),
        env!("CARGO_BIN_EXE_lifeboat-guest"),
    ]);
    command.env_clear().env("HOME", dir).arg("serve").arg("--state").arg(dir.join("state"));
    command
}

fn connect(dir: &Path) -> UnixStream {
    eventually(|| UnixStream::connect(dir.join("socket")).ok())
}

fn listen(dir: &Path) -> Child {
    command(dir).arg("--socket").arg(dir.join("socket")).spawn().unwrap()
}

impl Guest {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let process = listen(dir.path());
        let socket = connect(dir.path());
        Self::greeted(Rc::new(dir), process, socket)
    }

    /// A second guest on the same journal.
    pub fn fallback(&self) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let stdin = OwnedFd::from(theirs.try_clone().unwrap());
        let stdout = OwnedFd::from(theirs);
        let process = command(self.dir.path()).arg("--fallback").stdin(stdin).stdout(stdout).spawn().unwrap();
        Self::greeted(self.dir.clone(), process, ours)
    }

    fn greeted(dir: Rc<TempDir>, process: Child, socket: UnixStream) -> Self {
        let mut guest = Self {
            dir,
            process,
            socket,
            decoder: Decoder::default(),
            unread: VecDeque::new(),
            env: BTreeMap::new(),
            secrets: Secrets::new(),
            welcome: Welcome::default(),
        };
        guest.greet();
        guest
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("work").join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Everything on the state volume, as one text.
    pub fn state(&self) -> String {
        let mut command = Command::new("find");
        command.arg(self.path("../state")).args("-type f ! -name ballast -exec cat {} +".split(' '));
        String::from_utf8_lossy(&command.output().unwrap().stdout).into_owned()
    }

    /// Says hello in a term, and waits for no answer.
    pub fn hello(&mut self, term: u64, nonce: u64) {
        self.send(ToGuest::Hello(Hello {
            authorities: None,
            term,
            version: VERSION,
            nonce,
            working_dir: self.dir.path().join("work").display().to_string(),
            env: self.env.clone(),
            secrets: vec![(None, self.secrets.clone())],
            ..Hello::default()
        }));
    }

    pub fn greet(&mut self) {
        let nonce = self.welcome.nonce + 1;
        self.socket.set_read_timeout(Some(DEADLINE)).unwrap();
        self.hello(0, nonce);
        self.welcome = self.expect(|message| match message {
            FromGuest::Welcome(welcome) if welcome.nonce == nonce => Some(welcome.clone()),
            _ => None,
        });
    }

    pub fn reconnect(&mut self) {
        self.socket = connect(self.dir.path());
        self.unread.clear();
        self.greet();
    }

    /// The most memory that it has had.
    pub fn peak_megabytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        kilobytes.unwrap().parse::<u64>().unwrap() / 1024
    }

    pub fn set_secrets(&mut self, scope: Scope, secrets: &[(&str, &str)]) {
        let secrets: Secrets = secrets.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        if scope.is_none() {
            self.secrets = secrets.clone();
        }
        self.send(ToGuest::SetSecrets(scope, secrets));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn kill_and_restart(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        self.process = listen(self.dir.path());
        self.reconnect();
    }

    pub fn hang_up_and_wait(&mut self) {
        self.socket.shutdown(std::net::Shutdown::Both).unwrap();
        eventually(|| self.process.try_wait().unwrap());
    }

    pub fn send(&mut self, message: ToGuest) {
        let mut wire = Vec::new();
        frame::encode_message(&message, &mut wire);
        self.write(&wire);
    }

    pub fn write(&mut self, wire: &[u8]) {
        self.socket.write_all(wire).unwrap();
    }

    /// The first frame that `pick` takes. The others stay for later.
    pub fn expect_frame<T>(&mut self, pick: impl Fn(&Frame<FromGuest>) -> Option<T>) -> T {
        let mut seen = 0;
        loop {
            while let Some(frame) = self.unread.get(seen) {
                if let Some(picked) = pick(frame) {
                    self.unread.remove(seen);
                    return picked;
                }
                seen += 1;
            }
            let mut buffer = vec![0; 64 * 1024];
            let length = self.socket.read(&mut buffer).unwrap();
            assert_ne!(length, 0, "the guest hung up");
            let mut bytes = &buffer[..length];
            self.unread.extend(std::iter::from_fn(|| self.decoder.next(&mut bytes)).map(Result::unwrap));
        }
    }

    pub fn expect<T>(&mut self, pick: impl Fn(&FromGuest) -> Option<T>) -> T {
        self.expect_frame(|frame| if let Frame::Message(message) = frame { pick(message) } else { None })
    }

    pub fn ping(&mut self) -> Vitals {
        self.send(ToGuest::Ping);
        self.expect(|message| if let FromGuest::Pong(vitals) = message { Some(vitals.clone()) } else { None })
    }

    pub fn begin(&mut self, start: &Start) -> ActionId {
        self.send(ToGuest::Start(Box::new(start.clone())));
        start.id
    }

    /// An outcome that came in pieces is put together, so only one such may be unread.
    pub fn finished(&mut self, id: ActionId) -> Observation {
        let (mut observation, lengths) = self.expect(|message| match message {
            FromGuest::Finished(observation) if observation.action_id == id => Some((*observation.clone(), Vec::new())),
            FromGuest::FinishedInPieces(observation, lengths) if observation.action_id == id => {
                Some((*observation.clone(), lengths.clone()))
            }
            _ => None,
        });
        for (wanted, length) in lengths {
            let whole = observation.text_mut(wanted);
            whole.clear();
            while whole.len() < length {
                *whole += &self.expect(|message| match message {
                    FromGuest::Piece { stream, text, .. } if *stream == wanted => Some(text.clone()),
                    _ => None,
                });
            }
        }
        observation
    }

    /// Waits until the action has printed something.
    pub fn heard_from(&mut self, id: ActionId) -> String {
        use lifeboat_protocol::observation::Live::Output;
        self.expect(|message| match message {
            FromGuest::Live(_, Output { action_id, text, .. }) if *action_id == id => Some(text.clone()),
            _ => None,
        })
    }

    pub fn perform(&mut self, start: &Start) -> Observation {
        self.begin(start);
        let observation = self.finished(start.id);
        self.send(ToGuest::Acknowledge(start.id));
        observation
    }

    pub fn act(&mut self, action: Value) -> Observation {
        self.perform(&start(action))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn sh(&mut self, command: &str) -> String {
        let observation = self.perform(&run(command));
        assert_eq!((observation.status, observation.exit_code), (Status::Completed, Some(0)), "{observation:?}");
        observation.output
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            self.signal(Signal::TERM);
            self.signal(Signal::CONT);
            _ = self.process.wait();
        }
    }
}
