//! The program that a simple command really runs, behind `sudo`, `env`, `python -m` and their like.

/// Programs that run the rest of their command line, and their options that take a value.
const WRAPPERS: &[(&str, &[&str])] = &[
    ("sudo", &["-u", "-g", "-C", "-D", "-h", "-p", "-R", "-T", "-U", "--user", "--group", "--chdir"]),
    ("doas", &["-u", "-C"]),
    ("env", &["-u", "-C", "--unset", "--chdir"]),
    ("timeout", &["-k", "-s", "--kill-after", "--signal"]),
    ("nice", &["-n", "--adjustment"]),
    ("stdbuf", &["-i", "-o", "-e"]),
    ("time", &["-f", "-o"]),
    ("python", &["-W", "-X"]),
    ("exec", &["-a"]),
    ("command", &[]),
    ("nohup", &[]),
    ("setsid", &[]),
    ("uv run", &["--with", "--python", "-p", "--project", "--extra", "--group"]),
    ("poetry|pipenv|pdm run", &[]),
    ("conda|mamba|micromamba run", &["-n", "--name", "-p", "--prefix"]),
    ("bundle exec", &[]),
];
/// No real command has more wrappers; each costs a pass over its words.
const MAX_WRAPPERS: usize = 8;

pub struct Word {
    /// Without its quotes.
    pub text: String,
    /// Counted in characters of the source.
    pub end: usize,
}

pub struct Program {
    head: Word,
    arguments: Vec<Word>,
}

impl Program {
    /// `None` if there are no words, as in a bare assignment.
    pub fn new(words: Vec<Word>) -> Option<Self> {
        let mut words = words.into_iter();
        let mut program = Self { head: words.next()?, arguments: words.collect() };
        for _ in 0..MAX_WRAPPERS {
            let Some(inner) = program.wrapped() else { break };
            let Some(head) = program.arguments.drain(..=inner).next_back() else { break };
            program.head = head;
        }
        Some(program)
    }

    pub fn name(&self) -> &str {
        base_name(&self.head.text)
    }

    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().map(|word| word.text.as_str())
    }

    pub fn is_bare(&self, name: &str) -> bool {
        self.name() == name && self.arguments.is_empty()
    }

    /// The script that `sh -c` runs.
    pub fn shell_script(&self) -> Option<&str> {
        self.matches("sh|bash|dash|zsh|ash")?;
        let option = self.arguments.iter().position(|word| has_flag(&word.text, "-c"))?;
        self.arguments.get(option + 1).map(|word| word.text.as_str())
    }

    /// Matches a program and its leading words, passing over options, and returns the last word matched. An option in
    /// the pattern may be anywhere.
    pub fn matches(&self, pattern: &str) -> Option<&Word> {
        let mut wanted = pattern.split_ascii_whitespace();
        let name = self.name();
        // `pip3.12` is `pip`.
        let unversioned = name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
        wanted.next()?.split('|').map(base_name).find(|choice| *choice == name || *choice == unversioned)?;

        let mut last = &self.head;
        let mut arguments = self.arguments.iter();
        for choices in wanted {
            if choices.starts_with('-') {
                self.arguments.iter().find(|word| choices.split('|').any(|flag| has_flag(&word.text, flag)))?;
                continue;
            }
            let mut may_be_value = false;
            last = loop {
                let word = arguments.next()?;
                if choices.split('|').any(|choice| choice == word.text) {
                    break word;
                }
                // `+nightly` is an option of cargo's.
                if !word.text.starts_with(['-', '+']) && !may_be_value {
                    return None;
                }
                may_be_value = word.text.starts_with('-') && !word.text.contains('=');
            };
        }
        Some(last)
    }

    /// Where among the arguments the wrapped program is.
    fn wrapped(&self) -> Option<usize> {
        let (pattern, valued) = WRAPPERS.iter().find(|(pattern, _)| self.matches(pattern).is_some())?;
        let mut own_words = usize::from(pattern.contains(' ') || *pattern == "timeout");
        let mut arguments = self.arguments.iter().map(|word| word.text.as_str()).enumerate();
        loop {
            match arguments.next()? {
                (_, "-c" | "-") if *pattern == "python" => return None,
                (_, "-v" | "-V") if *pattern == "command" => return None,
                (_, option) if valued.contains(&option) => _ = arguments.next(),
                (_, word) if word.starts_with('-') || word.contains('=') => {}
                _ if own_words > 0 => own_words -= 1,
                (at, _) => return Some(at),
            }
        }
    }
}

fn base_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// A one-letter flag also counts inside a cluster, such as `-qy`.
fn has_flag(word: &str, flag: &str) -> bool {
    let cluster = word.strip_prefix('-').filter(|letters| letters.bytes().all(|byte| byte.is_ascii_alphabetic()));
    let letter = flag.strip_prefix('-').filter(|letter| letter.len() == 1);
    word == flag || cluster.zip(letter).is_some_and(|(cluster, letter)| cluster.contains(letter))
}
