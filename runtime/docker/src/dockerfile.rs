//! What has to be known of a Dockerfile before it is built. Whether it is valid is left to the engine to judge.

use std::{collections::BTreeMap, sync::LazyLock};

use lifeboat_runtime::engine::BuildOptions;
use parse_dockerfile::{Dockerfile, Flag, Instruction, parse};
use regex::{Captures, Regex};

/// An image that a build starts from or copies from.
#[derive(Debug, PartialEq, Eq)]
pub struct Base {
    pub name: String,
    pub platform: Option<String>,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is a valid pattern")
}

/// Whether it has heredocs, and names no other parser than the engine's own.
pub fn needs_heredocs(text: &str) -> bool {
    static SYNTAX: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\A\x{feff}?(#.*=.*\n)*#\s*syntax\s*="));
    !SYNTAX.is_match(text) && without_heredocs(text).1
}

/// Also says whether there were any. The parser knows one only at the start of an instruction.
fn without_heredocs(text: &str) -> (String, bool) {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\s\d*<<-?['"]?([A-Za-z_][\w.-]*)['"]?"#));
    let lines: Vec<_> = text.lines().collect();
    let mut kept = String::new();
    let mut has_any = false;
    let mut next = 0;
    while let Some(line) = lines.get(next) {
        next += 1;
        let opening = OPENING.captures(line).filter(|_| !line.trim_start().starts_with('#'));
        let length = opening.and_then(|found| lines[next..].iter().position(|later| later.trim() == &found[1]));
        match length {
            Some(length) => {
                has_any = true;
                next += length + 1;
                kept += OPENING.replace_all(line, " heredoc").trim_end_matches('\\');
            }
            None => kept += line,
        }
        kept.push('\n');
    }
    (kept, has_any)
}

pub fn bases(text: &str, options: &BuildOptions) -> Vec<Base> {
    let (text, _) = without_heredocs(text);
    let Ok(dockerfile) = parse(&text) else { return Vec::new() };
    let args = global_args(&dockerfile, options);
    let mut no_images = vec![String::new(), "scratch".to_owned()];
    let mut bases = Vec::new();
    for (index, stage) in dockerfile.stages().enumerate() {
        let own_platform = flag(&stage.from.options, "platform").next().map(|platform| expand(platform, &args));
        let platform = own_platform.or_else(|| options.platform.clone()).filter(|platform| !platform.is_empty());
        let first = Base { name: expand(&stage.from.image.value, &args), platform };
        let copied = stage.instructions.iter().flat_map(copied_from);
        let copied = copied.map(|name| Base { name: expand(name, &args), platform: options.platform.clone() });
        let used = [first].into_iter().chain(copied);
        bases.extend(used.filter(|base| !no_images.contains(&base.name.to_ascii_lowercase())));
        no_images.push(index.to_string());
        no_images.extend(stage.from.as_.iter().map(|(_, name)| name.value.to_ascii_lowercase()));
    }
    bases
}

fn flag<'a>(flags: &'a [Flag<'_>], name: &'a str) -> impl Iterator<Item = &'a str> {
    flags.iter().filter(move |flag| flag.name.value == name).filter_map(|flag| Some(&*flag.value.as_ref()?.value))
}

fn copied_from<'a>(instruction: &'a Instruction<'_>) -> Vec<&'a str> {
    match instruction {
        Instruction::Copy(copy) => flag(&copy.options, "from").collect(),
        Instruction::Run(run) => {
            let fields = flag(&run.options, "mount").flat_map(|mount| mount.split(','));
            fields.filter_map(|field| field.strip_prefix("from=")).collect()
        }
        _ => Vec::new(),
    }
}

/// Those before the first `FROM`, which are the only ones that it can use.
fn global_args(dockerfile: &Dockerfile<'_>, options: &BuildOptions) -> BTreeMap<String, String> {
    let mut args = BTreeMap::from_iter(options.platform.clone().map(|platform| ("TARGETPLATFORM".into(), platform)));
    for declared in dockerfile.global_args().flat_map(|arg| arg.arguments.value.split_whitespace()) {
        let (name, default) = declared.split_once('=').unwrap_or((declared, ""));
        let value = options.args.get(name).cloned().unwrap_or_else(|| expand(default, &args));
        args.insert(name.to_owned(), value);
    }
    args
}

fn expand(word: &str, args: &BTreeMap<String, String>) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^}]*))?\})"));
    let replace = |found: &Captures<'_>| {
        let part = |index| found.get(index).map_or("", |part| part.as_str());
        let value = args.get(&[part(1), part(2)].concat()).map_or("", String::as_str);
        match (part(3), value) {
            ("-", "") => part(4),
            ("+", set) if !set.is_empty() => part(4),
            _ => value,
        }
        .to_owned()
    };
    VARIABLE.replace_all(word, replace).replace(['"', '\''], "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bases_are_the_images_and_not_the_stages() {
        let text = "\u{feff}ARG OS=\"debian\" TAG\r\nfrom --platform=linux/arm64 $OS:${TAG:-12} AS Tools\r\n\
                    RUN cat > /app.py <<'END'\r\nfrom os import path\r\nEND\r\nFROM tools\r\nCOPY --from=0 /a /a\r\n\
                    COPY --from=uv:1 /uv /uv\r\nRUN --mount=type=bind,from=data,target=/d true\r\nFROM scratch\r\n";
        let options = BuildOptions { args: [("OS".into(), "ubuntu".into())].into(), ..BuildOptions::default() };
        let found: Vec<_> = bases(text, &options).into_iter().map(|base| (base.name, base.platform)).collect();
        let arm = Some("linux/arm64".into());
        assert_eq!(found, [("ubuntu:12".into(), arm), ("uv:1".into(), None), ("data".into(), None)]);
    }

    #[test]
    fn a_heredoc_needs_a_closing_line_and_the_engines_own_parser() {
        assert!(needs_heredocs("FROM a\nRUN <<-END\n\ttrue\n\tEND\n"));
        assert!(needs_heredocs("FROM a\r\nCOPY <<END /note\r\nhello\r\nEND\r\n"));
        assert!(!needs_heredocs("# syntax=docker/dockerfile:1\nFROM a\nRUN <<END\ntrue\nEND\n"));
        assert!(!needs_heredocs("FROM a\nRUN echo $((1 <<n))\n# RUN <<END\nEND\n"));
    }

    #[test]
    fn fuzz_dockerfiles() {
        let example = "ARG B=a:${C:-1}\nFROM --platform=$P $B AS one\nRUN <<E\nFROM b\nE\nCOPY --from=c \\\n a b\nRUN --mount=from=d a\n";
        lifeboat_fuzz::text(&[example], |text| {
            needs_heredocs(text);
            assert!(bases(text, &BuildOptions::default()).len() <= text.len());
        });
    }
}
