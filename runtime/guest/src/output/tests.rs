use std::fs::File;

use lifeboat_protocol::{ConversationId, secret::HIDDEN, text::head_and_tail};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::*;

fn masker(secrets: &[&str]) -> Masker {
    let masker = Masker::default();
    masker.set(secrets.iter().map(|secret| (None, *secret)));
    masker
}

fn terminal(secrets: &[&str]) -> Capture {
    Capture::new(Mode::Terminal, InvalidBytes::Replace, None, &masker(secrets))
}

fn logged(capture: &mut Capture, max_bytes: u64) -> File {
    let file = tempfile::tempfile().unwrap();
    capture.set_log(Log::new(file.try_clone().unwrap(), 0, max_bytes));
    file
}

fn read(log: &File) -> String {
    head_and_tail_of_file(log, 0, usize::MAX).unwrap().text
}

fn whole(mut capture: Capture, bytes: &[u8], chunk: usize) -> Taken {
    bytes.chunks(chunk).for_each(|chunk| capture.push(chunk));
    capture.finish();
    capture.take()
}

#[test]
fn terminal_output_reads_as_it_would_on_a_screen() {
    let cases: &[(&[u8], &str)] = &[
        (b"a\tb  \r\n\r\n c", "a\tb  \n\n c"),
        (b"dos\r\r\nfile\r\r\n", "dos\nfile\n"),
        (b"10%\r50%\r\x1b[K\x1b[32m100%\x1b[0m\r\ndone\r", "100%\ndone"),
        (b"|\x1b[1G\x1b[0K\r\nwait -\x08\\\x08ok\x07", "\nwait ok"),
        (b"\x1b]0;title\x07a\x1b]8;;url\x1b\\b\x1b(B\x1b[m\x1bPq\x1b\\c", "abc"),
        (b"\x1b]never ended\r\nkept", "\nkept"),
        (b"\xe8\x88\xb9 \xff \0 \xe4\xb8", "船 \u{fffd} \0 \u{fffd}"),
    ];
    for (bytes, text) in cases {
        for chunk in [1, 2, 1000] {
            assert_eq!(whole(terminal(&[]), bytes, chunk).text, *text);
        }
    }
}

#[test]
fn verbatim_output_keeps_every_byte() {
    let capture = Capture::new(Mode::Verbatim, InvalidBytes::Escape, None, &Masker::default());
    assert_eq!(whole(capture, b"a\r\n\x1b[0m\rb\xff\xe8\x88\xb9\xe4", 1).text, "a\r\n\x1b[0m\rb\\xff船\\xe4");
}

#[test]
fn a_secret_is_hidden_however_it_is_split() {
    let secrets = ["token-one", "token-one-long", "two\nlines\n", ""];
    let text = whole(terminal(&secrets), b"to\x1b[1mken-one token-one-long two\r\nlines tok", 1).text;
    assert_eq!(text, format!("{HIDDEN} {HIDDEN} {HIDDEN} tok"));
    assert_eq!(masker(&secrets).mask("a token-one"), format!("a {HIDDEN}"));

    let line = "0123456789abcdef".repeat(2);
    assert_eq!(masker(&[&format!("BEGIN\n{line}\nEND")]).mask(&format!("2:{line} END")), format!("2:{HIDDEN} END"));

    let mut capture = terminal(&secrets);
    let log = logged(&mut capture, 100);
    capture.push(b"is tok");
    assert_eq!([read(&log), capture.live().unwrap().text, capture.take().text], ["is "; 3]);
    capture.push(b"en-one!");
    assert_eq!(capture.take().text, format!("{HIDDEN}!"));
}

#[test]
fn a_prompt_is_logged_at_once_and_taken_once() {
    let mut capture = terminal(&[]);
    let log = logged(&mut capture, 100);
    capture.push(b"one\r\nloading 50%");
    assert_eq!(capture.live().unwrap().text, "one\nloading 50%");
    capture.push(b"\rName? ");
    assert_eq!([read(&log), capture.recent(8), capture.take().text], ["one\nName? ", "e\nName? ", "one\nName? "]);
    assert_eq!(capture.live().unwrap().text, "\rName? ");
    assert_eq!((capture.take(), capture.live()), (Taken::default(), None));
    capture.push(b"Ann\r\n");
    assert_eq!([read(&log), capture.take().text], ["one\nName? Ann\n", "Ann\n"]);
}

#[test]
fn taking_up_to_a_match_leaves_the_rest() {
    let mut capture = terminal(&[]);
    let patterns = [Regex::new("never").unwrap(), Regex::new(r"\(db\) ").unwrap()];
    capture.push(b"start\r\n(d");
    assert_eq!(capture.take_until(&patterns), None);
    capture.push(b"b) more");
    assert_eq!(capture.take_until(&patterns), Some((1, Taken { text: "start\n".into(), ..Taken::default() })));
    assert_eq!(capture.take().text, "more");
}

#[test]
fn a_flood_keeps_its_head_and_tail_and_fills_no_log() {
    let lines: String = (0..200_000).map(|number| format!("{number:09}\n")).collect();
    let mut capture = terminal(&[]);
    let log = logged(&mut capture, 1000);
    lines.as_bytes().chunks(4096).for_each(|chunk| capture.push(chunk));
    assert!(capture.window.tail().len() < 2 * DEFAULT_OUTPUT_BYTES);
    let live = capture.live().unwrap();
    assert_eq!(live.text, lines[live.skipped_bytes as usize..]);
    capture.set_max_output_bytes(Some(100));
    let text = "000000000\n000000001\n[... 1999960 bytes truncated ...]\n000199998\n000199999\n";
    assert_eq!(capture.take(), Taken { text: text.into(), truncated: true, long: None });
    assert_eq!(read(&log), format!("{}\n[... the log is full; later output is not in it ...]\n", &lines[..1000]));
}

#[test]
fn a_short_value_is_not_masked_and_a_plain_word_only_for_its_own_conversation() {
    let [ours, theirs] = [1, 2].map(|number| format!("{number:032}").parse::<ConversationId>().ok());
    let masker = Masker::default();
    masker.set([(None, "1"), (ours, "postgres"), (ours, "tok-12345678")]);
    let shown = |masker: Masker| masker.mask("1 postgres tok-12345678").replace(HIDDEN, "*");
    assert_eq!(shown(masker.for_scope(ours)), "1 * *");
    assert_eq!(shown(masker.for_scope(theirs)), "1 postgres *");
    assert_eq!(shown(masker.for_runtimes_own_secrets()), "1 postgres tok-12345678");
}

#[test]
fn a_text_too_long_for_memory_comes_from_disk_as_it_would_from_memory() {
    let dir = tempfile::tempdir().unwrap();
    let cap = 600_000;
    for lines in [50_000, 90_000, 400_000] {
        let text: String = (0..lines).map(|number| format!("船{number}\n")).collect();
        let capture = Capture::new(Mode::Verbatim, InvalidBytes::Replace, Some(cap), &Masker::default());
        let taken = whole(capture.with_spool(Spool::new(dir.path().into())), text.as_bytes(), 50_001);
        let mut reader = taken.long.unwrap().into_reader();
        let read: String = std::iter::from_fn(|| reader.next_piece().unwrap()).collect();
        let expected = head_and_tail(text.as_str(), cap);
        assert!(read == expected.text && taken.truncated == expected.truncated, "{lines}");
        assert!(taken.text == head_and_tail(text, DEFAULT_OUTPUT_BYTES).text, "{lines}");
    }
}

fn noise() -> impl Strategy<Value = Vec<u8>> {
    let words = [
        "\r", "\n", "\r\n", "\x1b", "[", "K", "]", "\x07", "\x08", "aaabbb", "aaa", "cccccc", "船", "\x1b[1m", "P",
        "?1?",
    ];
    let piece = prop_oneof![
        40 => select(words.to_vec()).prop_map(|word| word.as_bytes().to_vec()),
        8 => vec(any::<u8>(), 1..3),
        1 => Just(vec![b'x'; 3000]),
    ];
    vec(piece, 0..60).prop_map(|pieces| pieces.concat())
}

/// Escape codes that only change how text looks.
const STYLES: &str = "\x1b\\[[0-9;]{0,12}m|\x1b\\[\\?[0-9]{1,4}[hl]|\x1b\\][0-9];[ -~é]{0,20}(\x07|\x1b\\\\)|\x1b\\(B|";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_chunking_gives_the_same_text(bytes in noise(), chunk in 1..40_usize, cap in 0..400_usize, raw: bool) {
        let mode = if raw { Mode::Verbatim } else { Mode::Terminal };
        let new = || Capture::new(mode, InvalidBytes::Replace, Some(cap), &masker(&["aaabbbaaa", "aaabbbaaacccccc", "cccccc\n船"]));
        let mut chunked = new();
        let log = logged(&mut chunked, u64::MAX);
        let taken = whole(chunked, &bytes, chunk);
        prop_assert_eq!(&taken, &whole(new(), &bytes, usize::MAX));
        prop_assert_eq!(&taken, &head_and_tail_of_file(&log, 0, cap).unwrap());
        prop_assert!(cap < 96 || taken.text.len() <= cap);
    }

    #[test]
    fn takes_add_up_to_the_log_and_show_no_secret(bytes in noise(), chunk in 1..40_usize) {
        let mut capture = terminal(&["aaabbbaaa"]);
        let log = logged(&mut capture, u64::MAX);
        let mut text = String::new();
        for chunk in bytes.chunks(chunk) {
            capture.push(chunk);
            capture.live();
            text += &capture.take().text;
        }
        capture.finish();
        text += &capture.take().text;
        prop_assert!(!text.contains("aaabbbaaa"));
        prop_assert_eq!(text, read(&log));
    }

    #[test]
    fn verbatim_text_is_the_standard_librarys_reading(bytes in noise(), chunk in 1..40_usize) {
        let capture = Capture::new(Mode::Verbatim, InvalidBytes::Replace, None, &Masker::default());
        prop_assert_eq!(whole(capture, &bytes, chunk).text, String::from_utf8_lossy(&bytes));
    }

    #[test]
    fn styles_leave_the_text_as_it_was(parts in vec(("[ -~船\t\n]{0,8}", STYLES), 0..12), chunk in 1..40_usize) {
        let styled: String = parts.iter().map(|(text, style)| text.replace('\n', "\r\n") + style).collect();
        let plain: String = parts.iter().map(|(text, _)| text.as_str()).collect();
        prop_assert_eq!(whole(terminal(&[]), styled.as_bytes(), chunk).text, plain);
    }

    #[test]
    fn a_terminal_holds_little_back_and_lets_no_control_code_through(bytes in noise(), chunk in 1..5000_usize) {
        let mut capture = terminal(&["aaabbbaaac"]);
        for chunk in bytes.chunks(chunk) {
            capture.push(chunk);
            prop_assert!(capture.held.len() < 10 && capture.terminal.as_ref().unwrap().line().len() <= 4096);
        }
        prop_assert!(!whole(capture, b"", 1).text.contains(['\x1b', '\r', '\x07', '\x08']));
    }

    #[test]
    fn no_secret_gets_through_any_split(secrets in vec("(aaaa|éaéé|船船a船){2,5}", 1..4), text in "(aaaa|éaéé|船船a船| ){0,40}", chunk in 1..9_usize) {
        let secrets: Vec<_> = secrets.iter().map(String::as_str).collect();
        let shown = whole(terminal(&secrets), text.as_bytes(), chunk).text;
        prop_assert!(secrets.iter().all(|secret| !shown.contains(secret)));
        prop_assert_eq!(shown, masker(&secrets).mask(&text));
    }
}

#[test]
fn fuzz_terminal_output() {
    lifeboat_fuzz::text(&["10%\r\x1b[K\x1b[32m船\x1b[0m\r\n\x1b]0;title\x07a\x08\x1b[1G a-long-secret\n"], |text| {
        let shown = |chunk| whole(terminal(&["a-long-secret"]), text.as_bytes(), chunk).text;
        assert_eq!(shown(3), shown(usize::MAX));
    });
}
