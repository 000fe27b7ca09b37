use std::{fs, net::TcpListener};

use lifeboat_protocol::{
    Code, Error,
    frame::{self, Frame},
    limits::{OPEN_PIPES, PIPE_CHUNK_BYTES, PIPE_WINDOW_BYTES},
    message::{FromGuest, PipeId, PipeTarget, ToGuest},
};
use serde_json::json;

use crate::harness::*;

fn open(guest: &mut Guest, pipe: PipeId, target: PipeTarget) {
    guest.send(ToGuest::OpenPipe { pipe, scope: None, target });
}

fn upload(guest: &mut Guest, pipe: PipeId, data: &[u8]) {
    let mut credit = PIPE_WINDOW_BYTES;
    for chunk in data.chunks(PIPE_CHUNK_BYTES) {
        while credit < chunk.len() {
            credit += guest.expect(|message| match message {
                FromGuest::PipeCredit { pipe: of, bytes } if *of == pipe => Some(*bytes),
                _ => None,
            });
        }
        credit -= chunk.len();
        let mut wire = Vec::new();
        frame::encode_data(pipe, chunk, &mut wire);
        guest.write(&wire);
    }
}

/// Grants credit only when the window is used up, so a guest that overruns it is caught.
fn download(guest: &mut Guest, pipe: PipeId) -> (Vec<u8>, Option<Error>) {
    let mut data = Vec::new();
    let mut granted = PIPE_WINDOW_BYTES;
    loop {
        let next = guest.expect_frame(|frame| match frame {
            Frame::Data(of, bytes) if *of == pipe => Some(Ok(bytes.clone())),
            Frame::Message(FromGuest::PipeClosed { pipe: of, error, .. }) if *of == pipe => Some(Err(error.clone())),
            _ => None,
        });
        match next {
            Ok(bytes) => data.extend(bytes),
            Err(error) => return (data, error),
        }
        assert!(data.len() <= granted);
        if data.len() == granted {
            granted += PIPE_WINDOW_BYTES;
            guest.send(ToGuest::PipeCredit { pipe, bytes: PIPE_WINDOW_BYTES });
        }
    }
}

fn write_file(path: &str) -> PipeTarget {
    PipeTarget::WriteFile { path: path.into(), user: None, mode: None }
}

#[test]
fn a_file_larger_than_the_window_goes_up_and_comes_down() {
    let mut guest = Guest::new();
    let data: Vec<u8> = (0..=255).cycle().take(2 * PIPE_WINDOW_BYTES + 7).collect();
    open(&mut guest, 1, write_file("new/file"));
    upload(&mut guest, 1, &data);
    guest.send(ToGuest::PipeEof(1));
    assert_eq!(download(&mut guest, 1), (Vec::new(), None));
    open(&mut guest, 2, PipeTarget::ReadFile { path: "new/file".into(), user: None });
    guest.expect(|message| {
        matches!(message, FromGuest::PipeOpened { pipe: 2, size, .. } if *size == Some(data.len() as u64)).then_some(())
    });
    assert!(download(&mut guest, 2) == (data, None));
    open(&mut guest, 3, PipeTarget::ReadFile { path: "missing".into(), user: None });
    assert_eq!(download(&mut guest, 3).1.unwrap().code, Code::FileNotFound);
}

#[test]
fn an_upload_that_loses_its_link_leaves_nothing() {
    let mut guest = Guest::new();
    open(&mut guest, 1, write_file("file"));
    guest.expect(|message| matches!(message, FromGuest::PipeOpened { .. }).then_some(()));
    upload(&mut guest, 1, b"half");
    guest.reconnect();
    guest.sh(r#"while [ $(grep -sl "^PPid:.$PPID$" /proc/*/status | wc -l) -gt 1 ]; do sleep 0.01; done"#);
    assert_eq!(fs::read_dir(guest.path("")).unwrap().count(), 0);
}

#[test]
fn a_process_is_talked_to_and_its_failure_explained() {
    let mut guest = Guest::new();
    let argv = ["sh", "-c", "tr a-z A-Z; echo $WHY >&2; exit 3"].map(String::from).into();
    open(
        &mut guest,
        1,
        PipeTarget::Process { argv, env: [("WHY".into(), "broken".into())].into(), cwd: None, activated: false },
    );
    upload(&mut guest, 1, b"hello");
    guest.send(ToGuest::PipeEof(1));
    let (data, error) = download(&mut guest, 1);
    assert_eq!((&data[..], error.unwrap().detail.as_str()), (&b"HELLO"[..], "sh ended with status 3\nbroken"));
}

#[test]
fn what_only_a_later_release_could_read_is_answered() {
    let mut guest = Guest::new();
    let action = run("true");
    let mut wire = Vec::new();
    let mut start = serde_json::to_value(&action).unwrap();
    start["action"]["kind"] = "teleport".into();
    for message in [
        json!({"start": start}),
        json!({"open_pipe": {"pipe": 1, "scope": null, "target": {"wormhole": {}}}}),
        json!({"hum": "a secret tune"}),
    ] {
        frame::encode_message(&message, &mut wire);
    }
    guest.write(&wire);
    let error = guest.finished(action.id).error.unwrap();
    assert!(error.code == Code::Unsupported && error.message.contains("teleport"), "{error:?}");
    assert!(download(&mut guest, 1).1.unwrap().detail.contains("wormhole"));
    guest.expect(|message| (*message == FromGuest::Unreadable("hum".into())).then_some(()));
}

#[test]
fn connections_are_limited_and_keep_the_guest_busy() {
    let mut guest = Guest::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = PipeTarget::Port { port: listener.local_addr().unwrap().port(), shared_network: false };
    let connect = |pipe| {
        open(&mut guest, pipe as PipeId, port.clone());
        listener.accept().unwrap()
    };
    let connections: Vec<_> = (1..=OPEN_PIPES).map(connect).collect();
    open(&mut guest, 0, port);
    assert_eq!(download(&mut guest, 0).1.unwrap().code, Code::AtCapacity);
    assert!(guest.ping().busy);
    drop(connections);
    eventually(|| (!guest.ping().busy).then_some(()));
}
