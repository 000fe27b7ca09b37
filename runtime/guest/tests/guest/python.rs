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
    let missing = "could not start `python3` or `python`: No such file or directory (os error 2)\n";
    for (folder, text) in [("none", missing), ("broken", "no libpython\n")] {
        guest.env.insert("PATH".into(), guest.path(folder).display().to_string());
        guest.greet();
        let failed = guest.perform(&cell("1"));
        assert_eq!(
            (error_code(&failed), outcome(&failed)),
            (Some(Code::PythonUnavailable), (Status::Failed, None, text))
        );
    }
}

/// Its Python has matplotlib, Pillow and IPython.
fn with_packages() -> Guest {
    let mut install = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/venv"));
    let venv = install.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/requirements.txt")).output().unwrap();
    assert!(venv.status.success(), "{venv:?}");
    let mut guest = Guest::new();
    guest.env.insert("PATH".into(), format!("{}/bin:/usr/bin:/bin", String::from_utf8(venv.stdout).unwrap().trim()));
    guest.greet();
    guest
}

/// Its Python has nothing installed.
fn without_packages() -> Guest {
    let mut guest = Guest::new();
    guest.sh("python3 -m venv --without-pip bare; echo '. ~/bare/bin/activate' > ~/.bashrc");
    guest
}

#[test]
fn magics_do_the_same_with_ipython_and_without() {
    for (mut guest, has_ipython) in [(with_packages(), true), (without_packages(), false)] {
        for (code, expected) in [
            ("name = 'a b'\n!mkdir '{name}' && ls -d a*", "a b\n"),
            ("lines = !printf 'x\\ny\\n'\nlist(lines), lines.s", "(['x', 'y'], 'x y')"),
            ("def greet(who):\n    !echo $who \\\n    there\ngreet('hi')", "hi there\n"),
            ("!echo 1 2 | awk '{print $2}'\n!exit 3\n_exit_code", "2\n3"),
            ("%%bash\necho one\necho two", "one\ntwo\n"),
            ("%%capture got\nprint(1)\n!echo 2", ""),
            ("got.stdout", "'1\\n2\\n'"),
            ("%%writefile made.py\r\nanswer = 42\r\n", "Writing made.py\n"),
            ("%run made.py\nanswer", "42"),
            ("%env SHIP=ark\n!printenv SHIP", "ark\n"),
            ("here = %pwd\nhere == __import__('os').getcwd()", "True"),
            ("display(1, 'two'); 3;", "1\n'two'\n"),
            ("class Table:\n    def _repr_markdown_(self): return '| a |'\nTable()", "| a |"),
        ] {
            let printed = output(&mut guest, code);
            assert_eq!(printed.trim_start_matches("env: SHIP=ark\n"), expected, "{code} (IPython: {has_ipython})");
        }
        let timed = output(&mut guest, "%%time\nanswer += 1\nanswer");
        assert!(timed.contains("Wall time") && timed.ends_with("43"), "{timed}");
        assert_eq!(output(&mut guest, "import sys; 'IPython' in sys.modules") == "True", has_ipython);
        for failing in ["%%bash\nexit 3", "%no_such_magic", "%%capture\n1 / 0", "1 +"] {
            assert_eq!(guest.perform(&cell(failing)).exit_code, Some(1), "{failing} (IPython: {has_ipython})");
        }
        assert_eq!(guest.perform(&cell("exit(4)")).exit_code, Some(4));
    }
}

#[test]
fn a_test_runner_ends_only_its_cell_and_a_pool_of_any_kind_calls_what_cells_define() {
    let mut guest = without_packages();
    let tests = "import unittest\nclass Sums(unittest.TestCase):\n    def test_it(self): self.assertEqual(1, 2)\nunittest.main()";
    let ran = guest.perform(&cell(tests));
    assert!(ran.exit_code == Some(1) && ran.output.contains("FAILED (failures=1)") && ran.notes.is_empty(), "{ran:?}");
    let defined = "import xml.etree.ElementTree\nfrom dataclasses import dataclass\nSCALE = 10\n\
                   @dataclass\nclass Box:\n    size: int\ndef grow(box, by=SCALE):\n    \
                   return Box(box.size * by + len(xml.etree.ElementTree.fromstring('<a><b/></a>')))";
    output(&mut guest, defined);
    output(&mut guest, "SCALE = 1000\nBox.extra = 100\ndef wrap(box):\n    return grow(box).size + Box.extra");
    for method in ["fork", "spawn", "forkserver"] {
        let pool = format!(
            "import multiprocessing\nwith multiprocessing.get_context('{method}').Pool(1) as pool:\n    \
             print(pool.map_async(grow, [Box(4)]).get(60), pool.apply(wrap, [Box(4)]), Sums.__name__)"
        );
        assert_eq!(output(&mut guest, &pool), "[Box(size=41)] 141 Sums\n", "{method}");
    }
}

#[test]
fn figures_and_pictures_come_back_as_images() {
    let mut guest = with_packages();
    let pictures = "from PIL import Image\nred = Image.new('RGB', (2, 2))\nred.save('red.jpg')\n\
                    from IPython import display as shown\nshown.display(shown.Image('red.jpg'), shown.HTML('<b>'))\nred";
    let shown = guest.perform(&cell(pictures));
    assert_eq!(Vec::from_iter(shown.images.iter().map(|it| &it.media_type)), ["image/jpeg", "image/png"], "{shown:?}");
    assert!(shown.output.contains("\n<b>\n"), "{}", shown.output);
    let code =
        "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1])\nplt.show()\nplt.close()\nplt.bar(1, 2)";
    let drawn = guest.perform(&cell(code));
    let pngs =
        drawn.images.iter().filter(|image| image.media_type == "image/png" && image.data.starts_with("iVBORw0KGgo"));
    assert_eq!(pngs.count(), 2, "{}", drawn.output);
    assert_eq!(guest.perform(&cell("1")).images, []);
}
