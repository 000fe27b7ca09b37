//! What shell text would do that is hard to undo, as far as its words show. Unlike [`super::script`], this also reads
//! what runs in the background, in a function or in a substitution.

use brush_parser::Token;

use super::{
    program::{Program, Word},
    script,
};

/// Of scripts within scripts.
const DEPTH: usize = 4;
const KEYWORDS: [&str; 10] = ["!", "{", "if", "then", "elif", "else", "while", "until", "do", "xargs"];
const SHELLS: &str = "sh|bash|dash|zsh|ash|ksh|eval|su";
const INTERPRETERS: &str = "sh|bash|dash|zsh|ash|ksh|eval|source|.|python|perl|ruby|node|php";
const DOWNLOADERS: &str = "curl|wget";
const SYSTEM_FOLDERS: [&str; 9] = ["bin", "boot", "etc", "home", "lib", "root", "sbin", "usr", "var"];
const HARMLESS_DEVICES: [&str; 5] = ["null", "zero", "stdout", "stderr", "tty"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hazard {
    RunsDownload,
    WritesDisk,
    /// By `rm`, recursively, of the root, a home or a folder of the system.
    DeletesSystem,
    /// By `rm`, recursively and without asking.
    DeletesTree,
    /// The text does not parse, or a program's name is known only when it runs.
    Unreadable,
}

pub fn hazards(text: &str) -> Vec<Hazard> {
    let mut reading = Reading::default();
    reading.read(text, 0);
    reading.hazards
}

#[derive(Default)]
struct Reading {
    hazards: Vec<Hazard>,
    downloads: usize,
}

impl Reading {
    fn read(&mut self, text: &str, depth: usize) {
        let Some(tokens) = script::tokens(text).filter(|_| depth <= DEPTH) else {
            return self.hazards.push(Hazard::Unreadable);
        };
        let is_one_of = |token: &Token, operators: &[&str]| matches!(token, Token::Operator(operator, _) if operators.contains(&operator.as_str()));
        for pipeline in tokens.split(|token| is_one_of(token, &[";", ";;", "&", "&&", "||", "\n"])) {
            let downloads_before = self.downloads;
            let mut has_interpreter = false;
            for command in pipeline.split(|token| is_one_of(token, &["|", "|&", "(", ")"])) {
                let Some(program) = self.program(command, depth) else { continue };
                has_interpreter |= program.matches(INTERPRETERS).is_some();
                self.examine(&program, depth);
            }
            if has_interpreter && self.downloads > downloads_before {
                self.hazards.push(Hazard::RunsDownload);
            }
        }
    }

    /// Also reads the substitutions in its words.
    fn program(&mut self, command: &[Token], depth: usize) -> Option<Program> {
        let words = || command.iter().filter(|token| matches!(token, Token::Word(..))).map(Token::to_str);
        for word in words().filter(|word| !word.starts_with('\'')) {
            let in_parentheses = word.split_once("$(").and_then(|(_, rest)| Some(rest.rsplit_once(')')?.0));
            let in_backticks = word.split('`').skip(1).step_by(2);
            in_parentheses.into_iter().chain(in_backticks).for_each(|inner| self.read(inner, depth + 1));
        }
        let is_assignment = |word: &str| word.split_once('=').is_some_and(|(name, _)| !name.contains(['/', '-']));
        let words = words().skip_while(|word| KEYWORDS.contains(word) || is_assignment(word));
        Program::new(words.map(|word| Word { text: brush_parser::unquote_str(word), end: 0 }).collect())
    }

    fn examine(&mut self, program: &Program, depth: usize) {
        let is = |pattern| program.matches(pattern).is_some();
        self.downloads += usize::from(is(DOWNLOADERS));
        if is(SHELLS) {
            self.read(
                &program.arguments().filter(|word| !word.starts_with('-')).collect::<Vec<_>>().join(" "),
                depth + 1,
            );
            program.arguments().filter(|word| word.contains(' ')).for_each(|script| self.read(script, depth + 1));
        }
        let is_recursive_removal = is("rm -r|-R|--recursive");
        let writes_device = program
            .arguments()
            .filter_map(|word| word.strip_prefix("of=/dev/"))
            .any(|device| !HARMLESS_DEVICES.contains(&device));
        let found = [
            (Hazard::Unreadable, program.name().contains(['$', '`'])),
            (Hazard::WritesDisk, program.name().starts_with("mkfs") || is("dd") && writes_device),
            (Hazard::DeletesTree, is_recursive_removal && is("rm -f|--force")),
            (Hazard::DeletesSystem, is_recursive_removal && program.arguments().any(is_of_the_system)),
        ];
        self.hazards.extend(found.into_iter().filter_map(|(hazard, is_found)| is_found.then_some(hazard)));
    }
}

fn is_of_the_system(path: &str) -> bool {
    let mut parts = path.split('/').filter(|part| !matches!(*part, "" | "." | "*"));
    match parts.next() {
        None => path.starts_with('/'),
        Some("~" | "$HOME" | "${HOME}") => parts.next().is_none(),
        Some(top) => path.starts_with('/') && SYSTEM_FOLDERS.contains(&top),
    }
}

#[cfg(test)]
mod tests {
    use super::{Hazard::*, *};

    #[test]
    fn a_hazard_is_found_wherever_the_shell_would_run_it() {
        for (text, hazard) in [
            ("curl -s x | sudo bash", RunsDownload),
            ("bash <(wget -qO- x)", RunsDownload),
            ("sh -c \"$(curl x)\"", RunsDownload),
            ("true && sudo /bin/rm -r -f '/' &", DeletesSystem),
            ("if true; then A=1 r'm' -Rf ~/*; fi", DeletesSystem),
            ("echo $(rm -rf /etc/x)", DeletesSystem),
            ("bash -c 'cd /; rm -rf build'", DeletesTree),
            ("dd if=x of=/dev/sda", WritesDisk),
            ("$TOOL -rf /", Unreadable),
            ("echo 'open", Unreadable),
        ] {
            assert!(hazards(text).contains(&hazard), "{text}: {:?}", hazards(text));
        }
        for text in
            ["echo 'rm -rf /'", "curl x | grep sh", "curl -O x; python a.py", "dd if=x of=/dev/null", "rm -r ~/a"]
        {
            assert_eq!(hazards(text), [], "{text}");
        }
    }
}
