use std::{
    fs,
    io::{self, Read},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
};

use lifeboat_protocol::{Remark, message::PipeTarget, observation::EntryKind};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;

const SECRET: &str = "ZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZ";
const OTHER_SECRET: &str = "YYYYYYYYYYYY";

struct Sandbox {
    root: tempfile::TempDir,
}

impl Sandbox {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let sandbox = Self { root: tempfile::tempdir().unwrap() };
        fs::create_dir(sandbox.path("")).unwrap();
        for (name, bytes) in files {
            fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
            fs::write(sandbox.path(name), bytes).unwrap();
        }
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn act(&self, action: Value) -> Observation {
        let masker = Masker::default();
        masker.set([(None, SECRET), (None, OTHER_SECRET)]);
        let undo_dir = self.root.path().join("undo");
        let surroundings = Surroundings { folders: self.folders(), undo_dir, masker, payload: None, spool: None };
        perform(ActionId::default(), &serde_json::from_value(action).unwrap(), surroundings).0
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
        let target: PipeTarget = serde_json::from_value(target).unwrap();
        let mut output = Vec::new();
        transfer(&target, &self.folders(), input, &mut output, |_, _| ()).map(|()| output)
    }

    fn folders(&self) -> Folders {
        Folders { working: self.path(""), home: self.path("home") }
    }
}

#[test]
fn a_tilde_is_the_home_folder_only_where_a_shell_would_say_so() {
    let sandbox = Sandbox::with(&[]);
    for (path, place) in [("~/.rc", "home/.rc"), ("./~/a", "~/a"), ("~$draft.docx", "~$draft.docx")] {
        sandbox.output(json!({"kind": "write", "path": path, "content": path}));
        assert_eq!(sandbox.bytes(place), path.as_bytes());
    }
    assert_eq!(sandbox.output(json!({"kind": "glob", "pattern": "~/.r*"})), "home/.rc\n");
}

#[test]
fn grep_searches_an_ignored_folder_that_is_named_and_says_what_it_skipped() {
    let sandbox = Sandbox::with(&[
        (".gitignore", "\u{feff}node_modules/\r\n*.log\r\n".as_bytes()),
        (".venv/.gitignore", b"*"),
        (".venv/lib/a.py", b"rope"),
        ("node_modules/b/b.log", b"rope"),
        ("src/c.log", b"rope"),
        ("src/c.py", b"rope"),
        ("src/d.bin", b"rope\0"),
    ]);
    let grep = |path| sandbox.act(json!({"kind": "grep", "pattern": "rope", "path": path}));
    for (path, found) in [(".", "src/c.py"), ("src", "c.py"), (".venv", "lib/a.py"), ("node_modules/b", "b.log")] {
        assert_eq!(grep(path).output, format!("{found}:1:rope\n"));
    }
    let notes = grep(".").notes;
    assert!(
        notes[0].ends_with(".venv/lib, node_modules, src/c.log.") && notes[1].ends_with(": src/d.bin."),
        "{notes:?}"
    );
}

#[test]
fn the_second_byte_of_a_character_is_not_replaced() {
    let shift_jis = b"\x95\x5c a\\b";
    let sandbox = Sandbox::with(&[("f", shift_jis)]);
    let all = json!({"kind": "edit", "path": "f", "old": "\\", "new": "/", "replace_all": true});
    assert_eq!((sandbox.code(all), sandbox.bytes("f")), (Code::Unencodable, shift_jis.to_vec()));
    sandbox.output(edit("a\\", "a/"));
    assert_eq!(sandbox.bytes("f"), b"\x95\x5c a/b");

    let iso_2022 = b"\x1b$B$a\x1b(B";
    let sandbox = Sandbox::with(&[("f", iso_2022)]);
    assert_eq!((sandbox.code(edit("a", "bc")), sandbox.bytes("f")), (Code::Unencodable, iso_2022.to_vec()));
}

#[test]
fn a_file_with_holes_arrives_whole_in_each_format_or_is_refused() {
    let sandbox = Sandbox::with(&[("disk", b"")]);
    let disk = fs::File::options().write(true).open(sandbox.path("disk")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&disk, b"middle", 1 << 20).unwrap();
    disk.set_len(3 << 20).unwrap();
    for (format, is_taken) in [("--format=gnu", true), ("--sparse-version=1.0", true), ("--sparse-version=0.1", false)]
    {
        let mut tar = std::process::Command::new("tar");
        tar.current_dir(sandbox.path("")).args(["--format=posix", format, "--sparse", "-c", "disk"]);
        let unpacked = sandbox.pipe(json!({"write_archive": {"path": format}}), &tar.output().unwrap().stdout[..]);
        assert_eq!(unpacked.is_ok(), is_taken, "{format}: {unpacked:?}");
        if is_taken {
            assert!(sandbox.bytes(&format!("{format}/disk")) == sandbox.bytes("disk"), "{format}");
            assert!(fs::metadata(sandbox.path(format).join("disk")).unwrap().blocks() < 100);
        }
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
    let le = u16::to_le_bytes;
    let be = u16::to_be_bytes;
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
    assert_eq!(fs::read_dir(sandbox.path("../undo")).unwrap().count(), 0);
    assert_eq!(sandbox.code(json!({"kind": "undo", "path": "f"})), Code::NothingToUndo);
}

/// `1` and `2` stand for the two secrets, and `*` for a mask.
fn spelled(text: &str) -> String {
    text.replace('1', SECRET).replace('2', OTHER_SECRET).replace('*', "<secret-hidden>")
}

#[test]
fn masked_text_that_is_written_back_keeps_its_secrets() {
    let write = |content| json!({"kind": "write", "path": "f", "content": spelled(content)});
    let edit = |old, new| edit(&spelled(old), &spelled(new));
    for (before, change, after) in [
        ("A=1\r\nB=2\r\nC=off\r\n", write("B=*\r\nC=on\r\n  A=* # a\r\n"), "B=2\r\nC=on\r\n  A=1 # a\r\n"),
        ("[a]\nkey=1\n[b]\nkey=2\n", write("[a]\nkey=*\n[b]\nkey=*\nnew\n"), "[a]\nkey=1\n[b]\nkey=2\nnew\n"),
        ("A=1\nmask=*\n", write("mask=*\nA=*\n"), "mask=*\nA=1\n"),
        ("mask=*\n", write("other=*\n"), "other=*\n"),
        ("A=1\r\nB=2\r\n", edit("B=*\n", "export C=*\n"), "A=1\r\nexport C=2\r\n"),
        ("A=1\nB=2\nC\n", edit("A=*\nB=*", "B=*\nA=*"), "B=2\nA=1\nC\n"),
        ("A=1\nB=2\n", edit("A=*\n", ""), "B=2\n"),
        ("A=1\n", json!({"kind": "insert", "path": "f", "line": 0, "text": spelled("A=*")}), "A=1\nA=1\n"),
    ] {
        let sandbox = Sandbox::with(&[("f", spelled(before).as_bytes())]);
        let output = sandbox.output(change);
        assert!(!output.contains(SECRET) && !output.contains(OTHER_SECRET), "{output}");
        assert_eq!(String::from_utf8(sandbox.bytes("f")).unwrap(), spelled(after));
    }
}

#[test]
fn a_mask_that_could_stand_for_anything_is_refused() {
    let write = |path, content| json!({"kind": "write", "path": path, "content": spelled(content)});
    let before = spelled("key=1\nname=a\nkey=2\nname=b\n");
    let sandbox = Sandbox::with(&[("f", before.as_bytes())]);
    for change in [
        write("copy", "key=*\n"),
        write("f", "other=*\n"),
        write("f", "key=*\nname=b\nkey=*\nname=a\n"),
        edit("name=a", &spelled("name=*")),
        edit(&spelled("key=*"), "key="),
    ] {
        assert_eq!(sandbox.code(change), Code::MaskedText);
    }
    assert_eq!((sandbox.output(json!({"kind": "list"})).as_str(), sandbox.bytes("f")), ("f\n", before.into()));
}

#[test]
fn a_path_is_never_masked() {
    let name = format!("{OTHER_SECRET}/f");
    let sandbox = Sandbox::with(&[(&name, OTHER_SECRET.as_bytes())]);
    assert_eq!(sandbox.output(json!({"kind": "glob", "pattern": "*/f"})), format!("{name}\n"));
    assert_eq!(sandbox.output(json!({"kind": "grep", "pattern": "Y"})), format!("{name}:1:<secret-hidden>\n"));
}

#[test]
fn text_that_is_not_unique_is_located() {
    let refused = Sandbox::with(&[("f", b"x\r\ny\r\nx\r\n")]).act(edit("x\n", "z"));
    assert_eq!((refused.status, refused.remarks), (Status::Failed, vec![Remark::NotUnique { lines: vec![1, 3] }]));
}

#[test]
fn stat_follows_a_link_and_says_so() {
    let sandbox = Sandbox::with(&[("f", b"12345")]);
    fs::set_permissions(sandbox.path("f"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("f", sandbox.path("link")).unwrap();
    symlink("gone", sandbox.path("dangling")).unwrap();
    let stat = |path| sandbox.act(json!({"kind": "stat", "path": path})).stat.unwrap();
    let link = stat("link");
    assert_eq!((link.kind, link.size, link.mode, link.link_target.as_deref()), (EntryKind::File, 5, 0o640, Some("f")));
    assert_eq!([stat("dangling").kind, stat(".").kind], [EntryKind::Symlink, EntryKind::Directory]);
    assert_eq!(sandbox.code(json!({"kind": "stat", "path": "gone"})), Code::FileNotFound);
}

#[test]
fn folders_are_made_moved_and_removed_and_nothing_is_replaced_unasked() {
    let sandbox = Sandbox::with(&[("a/f", b"moved"), ("taken", b"old")]);
    symlink("a", sandbox.path("link")).unwrap();
    for (action, code) in [
        (json!({"kind": "mkdir", "path": "taken"}), Code::AlreadyExists),
        (json!({"kind": "move", "path": "a/f", "to": "taken"}), Code::AlreadyExists),
        (json!({"kind": "move", "path": "a/f", "to": "new/"}), Code::IsADirectory),
        (json!({"kind": "move", "path": "a", "to": "a/b/c"}), Code::InvalidArgument),
        (json!({"kind": "move", "path": "gone", "to": "new/f"}), Code::FileNotFound),
        (json!({"kind": "remove", "path": "a"}), Code::NotEmpty),
        (json!({"kind": "remove", "path": "a/..", "recursive": true}), Code::InvalidArgument),
    ] {
        assert_eq!(sandbox.code(action), code);
    }
    sandbox.output(json!({"kind": "remove", "path": "link/", "recursive": true}));
    assert_eq!(sandbox.output(json!({"kind": "list", "depth": 9})), "a/\na/f\ntaken\n");
    for _ in 0..2 {
        sandbox.output(json!({"kind": "mkdir", "path": "x/y"}));
    }
    sandbox.output(json!({"kind": "move", "path": "a", "to": "b/c"}));
    assert_eq!(sandbox.output(json!({"kind": "list", "depth": 9, "only_folders": true})), "b/\nb/c/\nx/\nx/y/\n");
    assert!(sandbox.act(json!({"kind": "list", "limit": 2})).truncated);
    sandbox.output(json!({"kind": "move", "path": "b/c/f", "to": "taken", "overwrite": true}));
    sandbox.output(json!({"kind": "remove", "path": "b", "recursive": true}));
    sandbox.output(json!({"kind": "remove", "path": "x/y"}));
    assert_eq!(
        (sandbox.output(json!({"kind": "list", "depth": 9})).as_str(), sandbox.bytes("taken")),
        ("taken\nx/\n", b"moved".into())
    );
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
