use std::{
    io::Read,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
};

use lifeboat_protocol::message::PipeTarget;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;

const SECRET: &str = "ZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZ";

struct Sandbox {
    context: Context,
    _root: tempfile::TempDir,
}

impl Sandbox {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let context = Context { working_dir: root.path().join("work"), undo_dir: root.path().join("undo") };
        fs::create_dir(&context.working_dir).unwrap();
        let sandbox = Self { context, _root: root };
        for (name, bytes) in files {
            fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
            fs::write(sandbox.path(name), bytes).unwrap();
        }
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.context.working_dir.join(name)
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn act(&self, action: Value) -> Observation {
        let masker = Masker::default();
        masker.set([SECRET]);
        perform(ActionId::default(), &serde_json::from_value(action).unwrap(), &self.context, &masker)
    }

    fn output(&self, action: Value) -> String {
        let observation = self.act(action);
        assert_eq!(observation.error, None);
        observation.output
    }

    fn code(&self, action: Value) -> Code {
        self.act(action).error.unwrap().code
    }

    fn pipe(&self, target: Value, input: impl Read) -> Result<Vec<u8>> {
        let (target, mut output): (PipeTarget, _) = (serde_json::from_value(target).unwrap(), Vec::new());
        transfer(&target, &self.context, input, &mut output, drop).map(|()| output)
    }
}

fn edit(old: &str, new: &str) -> Value {
    json!({"kind": "edit", "path": "f", "old": old, "new": new})
}

fn utf16(text: &str, unit_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit_bytes).collect()
}

#[test]
fn an_edit_touches_no_other_byte() {
    let (le, be) = (u16::to_le_bytes, u16::to_be_bytes);
    let cases: &[(&[u8], &str, &str, &[u8])] = &[
        (b"a\r\nb\r\nc\r\nd\r\n", "b\nc", "1\n2\n3", b"a\r\n1\r\n2\r\n3\r\nd\r\n"),
        (b"a\r\nb", "b", "1\n2", b"a\r\n1\r\n2"),
        (b"a\r\nb\r\n", "\nb\n", "\n", b"a\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\nb\n", "a\r\nb", "1\r\n2", b"1\n2\n"),
        (b"n\r\ne\ns\rw\r\n", "e", "E\nF", b"n\r\nE\nF\ns\rw\r\n"),
        (b"x:\n\tcc\ta  \n\t./a\n", "\t./a\n", "\t./a \n\t@b\n", b"x:\n\tcc\ta  \n\t./a \n\t@b\n"),
        (b"# d\xe9part\nn = 1\n", "n = 1", "n = 5", b"# d\xe9part\nn = 5\n"),
        (b"\xef\xbb\xbfa", "a", "船", "\u{feff}船".as_bytes()),
        (&utf16("\u{feff}n = 3\r\nÅ", le), "3\n", "12\n🚣\n", &utf16("\u{feff}n = 12\r\n🚣\r\nÅ", le)),
        (&utf16("\u{feff}Åb", be), "Å", "", &utf16("\u{feff}b", be)),
        (b"a[0].*(b) a0x", "a[0].*(b)", "$1 $& \\1 \\n", b"$1 $& \\1 \\n a0x"),
    ];
    for (before, old, new, after) in cases {
        let sandbox = Sandbox::with(&[("f", before)]);
        sandbox.output(edit(old, new));
        assert_eq!(sandbox.bytes("f"), *after, "{old:?}");
    }
}

#[test]
fn a_refused_edit_names_the_cause_and_changes_nothing() {
    let cases: &[(&[u8], &str, &str, &str)] = &[
        (b"\tgo()\n", "        go()", "x", "not found"),
        (b"x = 0\ny\nx = 0\n", "x = 0", "x", "(lines 1, 3)"),
        (b"aaa", "aa", "x", "not unique"),
        (b"a\n", "", "x", "empty old string"),
        (b"d\xe9part boat", "boat", "船", "unencodable"),
        (b"\x89PNG\r\n\0draft", "draft", "x", "binary file"),
        (b"\xff\xfea\0\0\xd8", "a", "x", "binary file"),
    ];
    for (before, old, new, cause) in cases {
        let sandbox = Sandbox::with(&[("f", before)]);
        assert!(sandbox.act(edit(old, new)).error.unwrap().message.contains(cause), "{cause}");
        assert_eq!(sandbox.bytes("f"), *before);
    }
}

#[test]
fn an_edit_keeps_mode_and_links_and_shows_its_diff() {
    let sandbox = Sandbox::with(&[("real", b"one\ntwo\n")]);
    fs::set_permissions(sandbox.path("real"), fs::Permissions::from_mode(0o751)).unwrap();
    symlink("real", sandbox.path("f")).unwrap();
    assert!(sandbox.act(edit("two", "2")).diff.unwrap().ends_with("@@ -1,2 +1,2 @@\n one\n-two\n+2\n"));
    assert_eq!(sandbox.path("real").metadata().unwrap().mode() & 0o7777, 0o751);
    fs::hard_link(sandbox.path("real"), sandbox.path("twin")).unwrap();
    sandbox.output(edit("one", "1"));
    assert_eq!(sandbox.bytes("twin"), b"1\n2\n");
    assert_eq!(sandbox.output(json!({"kind": "list"})), "f\nreal\ntwin\n");
}

#[test]
fn an_insert_adds_whole_lines() {
    let cases =
        [("a\r\nb", 0, "x\r\na\r\nb"), ("a\nb\n", 1, "a\nx\nb\n"), ("a\r\nb", 2, "a\r\nb\r\nx"), ("", 0, "x\n")];
    for (before, line, after) in cases {
        let sandbox = Sandbox::with(&[("f", before.as_bytes())]);
        sandbox.output(json!({"kind": "insert", "path": "f", "line": line, "text": "x"}));
        assert_eq!(sandbox.bytes("f"), after.as_bytes());
        assert_eq!(sandbox.code(json!({"kind": "insert", "path": "f", "line": 4, "text": "x"})), Code::InvalidArgument);
    }
}

#[test]
fn undo_steps_back_through_ten_versions() {
    let sandbox = Sandbox::with(&[]);
    let write = |path: &str, content: u8| json!({"kind": "write", "path": path, "content": content.to_string()});
    sandbox.output(write("new", 0));
    (0..=12).for_each(|version| _ = sandbox.output(write("a/f", version)));
    for version in (2..12).rev() {
        sandbox.output(json!({"kind": "undo", "path": "./a/../a/f"}));
        assert_eq!(sandbox.bytes("a/f"), version.to_string().as_bytes());
    }
    assert_eq!(sandbox.code(json!({"kind": "undo", "path": "a/f"})), Code::NothingToUndo);
    sandbox.output(json!({"kind": "undo", "path": "new"}));
    assert!(!sandbox.path("new").exists());
}

#[test]
fn a_version_that_holds_a_secret_is_not_kept() {
    let sandbox = Sandbox::with(&[("f", format!("token={SECRET}").as_bytes())]);
    assert!(sandbox.act(edit("token", "key")).notes.concat().contains("secret"));
    assert_eq!(fs::read_dir(&sandbox.context.undo_dir).unwrap().count(), 0);
    assert_eq!(sandbox.code(json!({"kind": "undo", "path": "f"})), Code::NothingToUndo);
}

#[test]
fn edits_at_the_same_time_all_take_effect() {
    let before: String = (0..16).map(|number| format!("<{number}>")).collect();
    let sandbox = &Sandbox::with(&[("f", before.as_bytes())]);
    std::thread::scope(|scope| {
        (0..16).for_each(|n| _ = scope.spawn(move || sandbox.output(edit(&format!("<{n}>"), "x"))))
    });
    assert_eq!(sandbox.bytes("f"), [b'x'; 16]);
}

#[test]
fn a_read_gives_the_lines_asked_for() {
    let long: String = (1..=50_000).map(|number| format!("船{number}\r\n")).collect();
    let sandbox =
        Sandbox::with(&[("f", long.as_bytes()), ("wide", &utf16("\u{feff}a\nÅ", u16::to_le_bytes)), ("0", b"")]);
    let part = sandbox.act(json!({"kind": "read", "path": "f", "start_line": 49_999, "end_line": 60_000}));
    assert_eq!((part.output.as_str(), part.total_lines), ("船49999\r\n船50000\r\n", Some(50_000)));
    assert!(sandbox.act(json!({"kind": "read", "path": "f"})).truncated);
    assert_eq!(sandbox.output(json!({"kind": "read", "path": "wide"})), "a\nÅ");
    assert_eq!(sandbox.output(json!({"kind": "read", "path": "0"})), "");
    assert_eq!(sandbox.code(json!({"kind": "read", "path": "wide", "start_line": 3})), Code::InvalidArgument);
}

#[test]
fn what_is_not_a_regular_file_fails_at_once() {
    let sandbox = Sandbox::with(&[("folder/f", b"x")]);
    rustix::fs::mkfifoat(rustix::fs::CWD, sandbox.path("fifo"), 0o600.into()).unwrap();
    symlink("loop", sandbox.path("loop")).unwrap();
    let cases = [("fifo", Code::IoError), ("loop", Code::IoError), ("folder", Code::IsADirectory)];
    for (path, code) in cases.into_iter().chain([("folder/f/g", Code::NotADirectory)]) {
        assert_eq!(sandbox.code(json!({"kind": "read", "path": path})), code);
        assert_eq!(sandbox.code(json!({"kind": "write", "path": path, "content": ""})), code);
        assert_eq!(sandbox.pipe(json!({"read_file": {"path": path}}), io::empty()).unwrap_err().code, code);
        assert_eq!(sandbox.pipe(json!({"write_file": {"path": path}}), io::empty()).unwrap_err().code, code);
    }
    assert_eq!(sandbox.code(json!({"kind": "write", "path": "new/", "content": ""})), Code::IsADirectory);
    let create = json!({"kind": "write", "path": "folder/f", "content": "", "create_only": true});
    assert_eq!(sandbox.code(create), Code::AlreadyExists);
    assert_eq!(sandbox.output(json!({"kind": "grep", "pattern": "x"})), "folder/f:1:x\n");
}

#[test]
fn searches_are_sorted_and_grep_honours_gitignore() {
    let sandbox = Sandbox::with(&[
        ("src/b.rs", b"x\r\nOar\r\n"),
        ("src/a/c.rs", b"oar"),
        ("a.txt", b"oar\n"),
        ("out/d.rs", b"oar\n"),
        ("binary", b"oar\0"),
        (".git/config", b"oar\n"),
        (".gitignore", b"out/\n"),
    ]);
    let list = sandbox.output(json!({"kind": "list", "depth": 2, "skip_hidden": true}));
    assert_eq!(list, "a.txt\nbinary\nout/\nout/d.rs\nsrc/\nsrc/a/\nsrc/b.rs\n");
    assert_eq!(sandbox.output(json!({"kind": "glob", "pattern": "**/*.rs"})), "out/d.rs\nsrc/a/c.rs\nsrc/b.rs\n");
    assert_eq!(sandbox.output(json!({"kind": "glob", "pattern": "./src/*.{rs,py}"})), "src/b.rs\n");
    assert_eq!(sandbox.output(json!({"kind": "grep", "pattern": "oar"})), "a.txt:1:oar\nsrc/a/c.rs:1:oar\n");
    let grep = json!({"kind": "grep", "pattern": "^oar$", "ignore_case": true, "glob": "*.rs"});
    assert_eq!(sandbox.output(grep), "src/a/c.rs:1:oar\nsrc/b.rs:2:Oar\n");
    assert_eq!(sandbox.code(json!({"kind": "grep", "pattern": "("})), Code::InvalidArgument);
    assert_eq!(sandbox.code(json!({"kind": "list", "path": "missing"})), Code::FileNotFound);
}

#[test]
fn a_search_with_too_many_results_says_so() {
    let found = Sandbox::with(&[("f", "x\n".repeat(3000).as_bytes())]).act(json!({"kind": "grep", "pattern": "x"}));
    assert!(found.truncated && found.output.ends_with("f:2000:x\n[... only the first 2000 results are shown ...]\n"));
}

#[test]
fn a_cut_leaves_no_part_of_a_secret() {
    let sandbox = Sandbox::with(&[("f", format!("{SECRET} ").repeat(100).as_bytes())]);
    for action in
        [json!({"kind": "read", "path": "f", "max_output_bytes": 50}), json!({"kind": "grep", "pattern": " "})]
    {
        let output = sandbox.output(action);
        assert!(output.contains("<secret-hidden>") && !output.contains('Z'), "{output}");
    }
}

#[test]
fn an_upload_appears_whole_or_not_at_all() {
    let sandbox = Sandbox::with(&[("f", b"old")]);
    // Reading a folder fails.
    let abandoned = b"half".chain(File::open(sandbox.path("")).unwrap());
    sandbox.pipe(json!({"write_file": {"path": "f"}}), abandoned).unwrap_err();
    assert_eq!((sandbox.output(json!({"kind": "list"})).as_str(), sandbox.bytes("f")), ("f\n", b"old".into()));
    sandbox.pipe(json!({"write_file": {"path": "a/b", "mode": 0o750}}), &b"\0\xff"[..]).unwrap();
    assert_eq!(sandbox.pipe(json!({"read_file": {"path": "a/b"}}), io::empty()).unwrap(), b"\0\xff");
    assert_eq!(sandbox.path("a/b").metadata().unwrap().mode() & 0o7777, 0o750);
}

#[test]
fn a_folder_survives_a_trip_through_an_archive() {
    let long = format!("from/d/{}", "n".repeat(150));
    let sandbox = Sandbox::with(&[(&long, b"x"), ("from/run", b"y")]);
    symlink("run", sandbox.path("from/link")).unwrap();
    fs::set_permissions(sandbox.path("from/run"), fs::Permissions::from_mode(0o755)).unwrap();
    let tar = sandbox.pipe(json!({"read_archive": {"path": "from"}}), io::empty()).unwrap();
    for _ in 0..2 {
        sandbox.pipe(json!({"write_archive": {"path": "to"}}), &tar[..]).unwrap();
    }
    let list = |path| sandbox.act(json!({"kind": "list", "path": path, "depth": 9})).entries.unwrap();
    assert_eq!((list("to").len(), list("to")), (4, list("from")));
    assert_eq!(sandbox.path("to/run").metadata().unwrap().mode() & 0o777, 0o755);
    let garbage = sandbox.pipe(json!({"write_archive": {"path": "to"}}), &[7; 600][..]);
    assert_eq!(garbage.unwrap_err().code, Code::InvalidArgument);
}

#[test]
fn an_archive_cannot_leave_its_folder() {
    for name in ["../outside/f", "link/f"] {
        let sandbox = Sandbox::with(&[("outside/f", b"kept"), ("to/other", b"")]);
        symlink("../outside", sandbox.path("to/link")).unwrap();
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(0);
        header.set_cksum();
        sandbox.pipe(json!({"write_archive": {"path": "to"}}), &header.as_bytes()[..]).unwrap_err();
        assert_eq!(sandbox.bytes("outside/f"), b"kept");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_crlf_file_is_edited_as_its_lf_twin_is(body in "[aé\n]{0,9}\n[aé]?", old in "[aé\n]{1,3}", new in "[b\n]{0,3}", replace_all: bool) {
        let edit = lifeboat_protocol::action::Edit { old, new, replace_all, ..Default::default() };
        let apply = |body: &str| {
            let edited = text::Text::decode(Path::new("f"), body.as_bytes())?.edit(&edit);
            edited.map(|bytes| String::from_utf8(bytes).unwrap())
        };
        prop_assert!(apply(&body).ok().is_none_or(|after| after == body.replace(&edit.old, &edit.new)));
        prop_assert_eq!(apply(&body.replace('\n', "\r\n")), apply(&body).map(|after| after.replace('\n', "\r\n")));
    }
}
