use std::{fs, os::unix::fs::MetadataExt};

use lifeboat_protocol::Code;
use serde_json::json;

use crate::harness::{Guest, error_code};

#[test]
fn an_edit_has_only_its_users_rights_and_keeps_the_owner() {
    let mut guest = Guest::new();
    // Root may write anything, so it acts as somebody else.
    let user = rustix::process::geteuid().is_root().then_some("65534:65534");
    guest.sh("chmod 777 . ..; mkdir closed; echo a | tee locked open closed/f; chmod 444 locked");
    guest.sh("chmod 666 open closed/f; chmod 555 closed");
    let owner = |guest: &Guest, path| fs::metadata(guest.path(path)).map(|file| (file.uid(), file.mode())).unwrap();
    let edit = |path| json!({"kind": "edit", "path": path, "old": "a", "new": "b", "user": user});

    assert_eq!(error_code(&guest.act(edit("locked"))), Some(Code::PermissionDenied));
    for path in ["open", "closed/f"] {
        let before = owner(&guest, path);
        assert_eq!(guest.act(edit(path)).error, None);
        assert_eq!((guest.read(path), owner(&guest, path)), ("b\n".into(), before));
    }
    guest.act(json!({"kind": "undo", "path": "open", "user": user}));
    assert_eq!(guest.sh("chmod 755 closed; cat locked open; ls -A | cat"), "a\na\nclosed\nlocked\nopen\n");
}
