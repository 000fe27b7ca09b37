//! Splits shell text into the programs that it waits for.
//!
//! The parser recurses and backtracks, so it sees only text that is short and shallow. Any other has no known parts.

use std::panic;

use brush_parser::{
    ParserOptions, Token,
    ast::{self, Command, CommandPrefixOrSuffixItem, CompoundCommand, CompoundList, SeparatorOperator},
};

use super::program::{Program, Word};

/// Fits a file written through a here-document, and is read in about a millisecond.
const TEXT_BYTES: usize = 32 * 1024;
const TOKENS: usize = 1024;
/// Backtracking doubles the parser's work with each level.
const DEPTH: usize = 5;
/// Constructs that may each cost a stack frame, counted however they nest.
const RECURSIONS: usize = 64;

#[derive(Default)]
pub struct Script {
    /// In order, without those sent to the background.
    pub pipelines: Vec<Vec<Program>>,
    /// The text is one simple command, and runs nothing else.
    pub lone: bool,
    /// This is the script of a `sh -c`, inside which no other is followed.
    nested: bool,
}

impl Script {
    pub fn parse(text: &str) -> Self {
        let mut script = Self::default();
        if let Some(tree) = syntax_tree(text) {
            script.lone = is_one_command(&tree) && !["$(", "`", "<(", ">("].iter().any(|start| text.contains(start));
            tree.complete_commands.iter().for_each(|list| script.add_list(list));
        }
        script
    }

    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        self.pipelines.iter().flatten()
    }

    fn add_list(&mut self, list: &CompoundList) {
        for item in list.0.iter().filter(|item| matches!(item.1, SeparatorOperator::Sequence)) {
            for (_, pipeline) in &item.0 {
                let programs = pipeline.seq.iter().filter_map(|command| self.program(command)).collect();
                self.pipelines.push(programs);
            }
        }
    }

    /// A command that holds others adds those instead.
    fn program(&mut self, command: &Command) -> Option<Program> {
        match command {
            Command::Simple(simple) => {
                let arguments = simple.suffix.iter().flat_map(|suffix| &suffix.0).filter_map(|item| match item {
                    CommandPrefixOrSuffixItem::Word(word) | CommandPrefixOrSuffixItem::AssignmentWord(_, word) => {
                        Some(word)
                    }
                    CommandPrefixOrSuffixItem::IoRedirect(_) | CommandPrefixOrSuffixItem::ProcessSubstitution(..) => {
                        None
                    }
                });
                let words = simple.word_or_name.iter().chain(arguments).map(|word| Word {
                    text: brush_parser::unquote_str(&word.value),
                    end: word.loc.as_ref().map_or(usize::MAX, |span| span.end.index),
                });
                self.unwrap_shell(words.collect())
            }
            Command::Compound(compound, _) => {
                lists(compound).into_iter().for_each(|list| self.add_list(list));
                None
            }
            Command::Function(_) | Command::ExtendedTest(..) => None,
        }
    }

    fn unwrap_shell(&mut self, words: Vec<Word>) -> Option<Program> {
        let program = Program::new(words)?;
        let Some(tree) = program.shell_script().filter(|_| !self.nested).and_then(syntax_tree) else {
            return Some(program);
        };
        self.lone = false;
        self.nested = true;
        tree.complete_commands.iter().for_each(|list| self.add_list(list));
        self.nested = false;
        None
    }
}

/// Statements at the top level that start on lines of their own. `None` if the text cannot be read.
pub fn count_statements(text: &str) -> Option<usize> {
    syntax_tree(text).map(|tree| tree.complete_commands.len())
}

fn lists(compound: &CompoundCommand) -> Vec<&CompoundList> {
    match compound {
        CompoundCommand::BraceGroup(group) => vec![&group.list],
        CompoundCommand::Subshell(subshell) => vec![&subshell.list],
        CompoundCommand::ForClause(clause) => vec![&clause.body.list],
        CompoundCommand::ArithmeticForClause(clause) => vec![&clause.body.list],
        CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => vec![&clause.0, &clause.1.list],
        CompoundCommand::CaseClause(clause) => clause.cases.iter().filter_map(|case| case.cmd.as_ref()).collect(),
        CompoundCommand::IfClause(clause) => {
            let elses = clause.elses.iter().flatten().flat_map(|other| other.condition.iter().chain([&other.body]));
            [&clause.condition, &clause.then].into_iter().chain(elses).collect()
        }
        CompoundCommand::Arithmetic(_) | CompoundCommand::Coprocess(_) => Vec::new(),
    }
}

fn is_one_command(tree: &ast::Program) -> bool {
    let [CompoundList(items)] = tree.complete_commands.as_slice() else { return false };
    matches!(items.as_slice(), [item] if item.0.additional.is_empty() && matches!(item.0.first.seq[..], [Command::Simple(_)]))
}

/// `None` if the text cannot be read.
pub fn tokens(text: &str) -> Option<Vec<Token>> {
    let expansions = || text.as_bytes().windows(2).filter(|pair| matches!(pair, [b'$', b'(' | b'{' | b'['])).count();
    if text.len() > TEXT_BYTES || expansions() > RECURSIONS {
        return None;
    }
    // The tokenizer never returns if the text ends on the line that opens a here-document with an empty tag.
    let text = format!("{text}\n\n");
    let options = ParserOptions::default().tokenizer_options();
    panic::catch_unwind(|| brush_parser::uncached_tokenize_str(&text, &options).ok()).ok()?
}

fn syntax_tree(text: &str) -> Option<ast::Program> {
    let tokens = tokens(text).filter(|tokens| is_shallow(tokens))?;
    // The parser unwraps in places, as on a descriptor number that overflows.
    panic::catch_unwind(|| brush_parser::parse_tokens(&set_apart(tokens), &ParserOptions::default()).ok()).ok()?
}

/// The parser takes `( (` for arithmetic, and `esac )` for a pattern. A line break between them stops that.
fn set_apart(tokens: Vec<Token>) -> Vec<Token> {
    let mut apart: Vec<Token> = Vec::new();
    for token in tokens {
        let misread = apart.last().is_some_and(|last| match (last.to_str(), token.to_str()) {
            ("(", "(") => last.location().end.index < token.location().start.index,
            pair => pair == ("esac", ")"),
        });
        apart.extend(misread.then(|| Token::Operator("\n".into(), token.location().clone())));
        apart.push(token);
    }
    apart
}

/// Errs towards too deep: any word that could open a level does, but only a command's first word closes one.
fn is_shallow(tokens: &[Token]) -> bool {
    let prefixes = tokens.iter().filter(|token| matches!(token.to_str(), "!" | "coproc")).count();
    let mut closers = Vec::new();
    let mut starts_command = true;
    let within_depth = |token: &Token| {
        let text = token.to_str();
        let closes = closers.last() == Some(&text) && (starts_command || text == ")");
        match text {
            _ if closes => _ = closers.pop(),
            "(" => closers.push(")"),
            "{" => closers.push("}"),
            "if" => closers.push("fi"),
            "case" => closers.push("esac"),
            "for" | "while" | "until" => closers.push("done"),
            _ => {}
        }
        starts_command = closes || matches!(text, ";" | ";;" | "&" | "\n");
        closers.len() <= DEPTH
    };
    tokens.len() <= TOKENS && prefixes <= RECURSIONS && tokens.iter().all(within_depth)
}
