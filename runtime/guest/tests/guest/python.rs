use std::process::Command;

use lifeboat_protocol::{
    Code, ConversationId, Observation, Status,
    message::{Secrets, Start, ToGuest},
};
use serde_json::json;

use crate::harness::{Guest, error_code, eventually, has_ended, outcome, start};

fn cell(code: &str) -> Start {
    start(json!({"kind": "python", "code": code}))
}

#[track_caller]
fn output(guest: &mut Guest, code: &str) -> String {
    let observation = guest.perform(&cell(code));
    assert_eq!(observation.exit_code, Some(0), "{observation:?}");
    observation.output
}

/// Cancels a cell once it has printed something.
fn cancel(guest: &mut Guest, code: &str) -> Observation {
    let id = guest.begin(&cell(code));
    guest.heard_from(id);
    guest.send(ToGuest::Cancel(id));
    guest.finished(id)
}

#[test]
fn variables_last_and_the_output_ends_with_the_value() {
    let mut guest = Guest::new();
    let queued = ["x = 6", "x *= 7", "print('船', end='')\nx"].map(|code| guest.begin(&cell(code)));
    assert_eq!(queued.map(|id| guest.finished(id).output), ["", "", "船\n42"]);
    assert_eq!(output(&mut guest, "import asyncio\nawait asyncio.sleep(0, _ + 1)"), "43");
    let mixed = "import os, sys\nprint(1, end='')\nos.system('echo 2')\nprint(3, file=sys.stderr)";
    assert_eq!(output(&mut guest, mixed), "12\n3\n");
    let huge = guest.perform(&cell("'a' * 20_000_000 + 'z'"));
    assert!(huge.truncated && huge.output.ends_with("az'") && huge.log_path.is_some());
}

#[test]
fn a_traceback_shows_only_the_cells_own_frames() {
    let mut guest = Guest::new();
    output(&mut guest, "def ask():\n    raise ValueError('no')");
    let text = "Traceback (most recent call last):\n  File \"<cell 2>\", line 1, in <module>\n    x = ask\n";
    let failed = guest.perform(&cell("x = ask()"));
    assert_eq!((failed.status, failed.exit_code), (Status::Completed, Some(1)));
    assert!(failed.output.starts_with(text.trim_end()) && failed.output.ends_with("ValueError: no\n"), "{failed:?}");
    for (code, error) in [("1 +", "SyntaxError"), ("input()", "EOFError"), ("%cd missing", "FileNotFoundError")] {
        let text = guest.perform(&cell(code)).output;
        assert!(text.contains(error) && !text.contains("<lifeboat>"), "{text}");
    }
}

#[test]
fn shell_lines_run_but_not_inside_strings() {
    let mut guest = Guest::new();
    guest.sh("mkdir 'a b'; echo 'raise SystemExit' > json.py");
    let done = guest.perform(&cell("for _ in 'ab':\n    !echo \"it's\"\n%cd 'a b'\n'''\n!ls'''"));
    assert_eq!(
        (done.output.as_str(), done.cwd),
        ("it's\nit's\n'\\n!ls'", Some(guest.path("a b").display().to_string()))
    );
}

#[test]
fn a_timeout_or_a_cancel_keeps_the_variables() {
    let mut guest = Guest::new();
    output(&mut guest, "import time\nkept = 1");
    for timeout in [0.0, 0.2] {
        let stopped = guest.act(json!({"kind": "python", "code": "time.sleep(600)", "timeout": timeout}));
        assert!(stopped.status == Status::TimedOut && stopped.output.ends_with("KeyboardInterrupt\n"), "{stopped:?}");
    }
    assert_eq!(error_code(&cancel(&mut guest, "!echo started; sleep 600")), Some(Code::Cancelled));
    assert_eq!(output(&mut guest, "kept"), "1");
}

#[test]
fn a_cell_that_will_not_stop_is_killed_and_says_so() {
    let mut guest = Guest::new();
    let killed = cancel(&mut guest, "import signal\nsignal.signal(2, signal.SIG_IGN)\nprint('deaf')\nsignal.pause()");
    assert!(killed.output.starts_with("deaf\n") && killed.notes[0].contains("killed"), "{killed:?}");
    assert_eq!(output(&mut guest, "'signal' in dir()"), "False");
}

#[test]
fn the_end_of_an_interpreter_is_reported_and_a_fresh_one_follows() {
    let mut guest = Guest::new();
    for (code, exit_code) in [("exit(3)", 3), ("import os; os.kill(os.getpid(), 9)", 137)] {
        let ended = guest.perform(&cell(&format!("x = 1\n{code}")));
        assert!(ended.exit_code == Some(exit_code) && ended.output.contains("variables are gone"), "{ended:?}");
        assert_eq!(output(&mut guest, "'x' in dir()"), "False");
    }
    let pid = output(&mut guest, "import os; os.getpid()");
    guest.sh(&format!("kill -9 {pid}"));
    eventually(|| has_ended(&pid).then_some(()));
    let next = guest.perform(&cell("1"));
    assert!(next.output == "1" && next.notes[0].contains("variables are gone"), "{next:?}");
}

#[test]
fn a_new_guest_reports_the_lost_variables_and_the_output_so_far() {
    let mut guest = Guest::new();
    let id = guest.begin(&cell("import time\nprint('so far', end='')\ntime.sleep(600)"));
    guest.heard_from(id);
    guest.kill_and_restart();
    assert!(guest.welcome.shell_state_lost);
    assert_eq!(outcome(&guest.finished(id)), (Status::Interrupted, None, "so far"));
    guest.kill_and_restart();
    assert!(!guest.welcome.shell_state_lost);
}

#[test]
fn each_scope_has_its_own_interpreter_and_secrets() {
    let mut guest = Guest::new();
    let scope = Some(ConversationId::default());
    let scoped = |code| Start { scope, ..cell(code) };
    let pid = guest.perform(&scoped("import os; os.getpid()")).output;
    guest.send(ToGuest::SetSecrets(scope, Secrets::from([("TOKEN".into(), "hunter-22".into())])));
    assert_eq!(guest.perform(&scoped("os.environ['TOKEN']")).output, "'<secret-hidden>'");
    assert_eq!(output(&mut guest, "import os; os.getenv('TOKEN')"), "");
    guest.send(ToGuest::SetSecrets(scope, Secrets::new()));
    assert_eq!(guest.perform(&scoped("'TOKEN' in os.environ")).output, "False");

    let waiting = ["os.system('sleep 600')", "1"].map(|code| guest.begin(&scoped(code)));
    guest.send(ToGuest::CloseScope(scope));
    assert_eq!(waiting.map(|id| error_code(&guest.finished(id))), [Some(Code::Cancelled); 2]);
    eventually(|| has_ended(&pid).then_some(()));
}

#[test]
fn an_image_without_a_working_python_says_so() {
    let mut guest = Guest::new();
    guest.sh("mkdir none broken; printf '#!/bin/sh\\necho no libpython; exit 127' > broken/python; chmod +x broken/*");
    for (folder, text) in [("none", ""), ("broken", "no libpython\n")] {
        guest.env.insert("PATH".into(), guest.path(folder).display().to_string());
        guest.greet();
        let failed = guest.perform(&cell("1"));
        assert_eq!(
            (error_code(&failed), outcome(&failed)),
            (Some(Code::PythonUnavailable), (Status::Failed, None, text))
        );
    }
}

#[test]
fn matplotlib_figures_come_back_as_images() {
    let mut install = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/venv"));
    let venv = install.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/requirements.txt")).output().unwrap();
    assert!(venv.status.success(), "{venv:?}");
    let mut guest = Guest::new();
    guest.env.insert("PATH".into(), format!("{}/bin", String::from_utf8(venv.stdout).unwrap().trim()));
    guest.greet();
    let code =
        "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1])\nplt.show()\nplt.close()\nplt.bar(1, 2)";
    let drawn = guest.perform(&cell(code));
    let pngs =
        drawn.images.iter().filter(|image| image.media_type == "image/png" && image.data.starts_with("iVBORw0KGgo"));
    assert_eq!(pngs.count(), 2, "{}", drawn.output);
    assert_eq!(guest.perform(&cell("1")).images, []);
}
