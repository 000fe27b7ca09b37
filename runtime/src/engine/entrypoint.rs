//! What a container runs by itself.

use lifeboat_protocol::container::ContainerOptions;

/// A `sleep` of this long, in seconds, is only there to keep a container alive.
const LONG_SLEEP: f64 = 3600.0;

/// By Docker's rule, from the image's `ENTRYPOINT` and `CMD`. It is empty if the program would only wait: running that
/// would make every recovery a loss.
pub fn resolve(options: &ContainerOptions, entrypoint: &[String], command: &[String]) -> Vec<String> {
    let command = options.command.as_deref().unwrap_or(if options.entrypoint.is_some() { &[] } else { command });
    let entrypoint = options.entrypoint.as_deref().unwrap_or(entrypoint);
    // Docker takes one empty word for none.
    let entrypoint = if entrypoint == [""] { &[] } else { entrypoint };
    let argv = [entrypoint, command].concat();
    if only_waits(&Vec::from_iter(argv.iter().map(String::as_str))) { Vec::new() } else { argv }
}

fn only_waits(argv: &[&str]) -> bool {
    let Some((program, arguments)) = argv.split_first() else { return true };
    let is_usual_place = |folder: &str| matches!(folder, "/bin" | "/usr/bin" | "/usr/local/bin");
    let name = program.rsplit_once('/').filter(|(folder, _)| is_usual_place(folder)).map_or(*program, |(_, name)| name);
    match (name, arguments) {
        // These wait for a terminal's input.
        ("sh" | "bash" | "cat" | "python" | "python3" | "node", []) => true,
        // Further words are only the script's `$0` and `$@`.
        ("sh" | "bash", ["-c", script, ..]) => only_waits(&Vec::from_iter(script.split_whitespace())),
        ("exec", rest) => only_waits(rest),
        ("tail", ["-f" | "-F", "/dev/null"]) | ("while", ["true;" | ":;", "do", "sleep", _, "done"]) => true,
        ("sleep", [time]) => time.ends_with(['h', 'd']) || time.parse().is_ok_and(|time: f64| time >= LONG_SLEEP),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split('|').filter(|_| !text.is_empty()).map(String::from).collect()
    }

    #[test]
    fn an_entrypoint_of_ones_own_cancels_the_images_command() {
        let run = |entrypoint: Option<&str>, command: Option<&str>| {
            let options = ContainerOptions {
                entrypoint: entrypoint.map(words),
                command: command.map(words),
                ..Default::default()
            };
            resolve(&options, &words("start"), &words("serve|-v")).join("|")
        };
        assert_eq!(run(None, None), "start|serve|-v");
        assert_eq!(run(None, Some("sleep|infinity")), "start|sleep|infinity");
        assert_eq!(run(Some("other"), None), "other");
        assert_eq!(run(Some(""), Some("work")), "work");
    }

    #[test]
    fn only_a_program_that_does_nothing_is_left_out() {
        let is_run = |text: &str| !resolve(&ContainerOptions::default(), &[], &words(text)).is_empty();
        for idle in ["", "/bin/bash", "sh|-c|sleep infinity", "tail|-f|/dev/null", "sleep|2h", "/bin/sh|-c|exec cat"] {
            assert!(!is_run(idle), "{idle}");
        }
        for busy in ["sleep|5", "sh|-c|serve & sleep infinity", "/app/bash", "python3|app.py", "tail|-f|/var/log/x"] {
            assert!(is_run(busy), "{busy}");
        }
    }
}
