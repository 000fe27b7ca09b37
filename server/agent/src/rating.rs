//! How risky a call is, by the conversation's analyzer. A rating is a sign for the confirmation policy, and no
//! barrier: a command can always be written so that no analyzer sees what it does.

use lifeboat_core::conversation::{Pattern, Patterns, Risk, SecurityAnalyzer};
use lifeboat_protocol::{Code, Result, agent::ToolKind};
use lifeboat_provider::{Assistant, ToolCall};
use lifeboat_runtime::policy::commands::{Hazard, hazards};
use regex::{RegexSet, RegexSetBuilder};
use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use crate::tools;

/// It is stored at every step.
const ANALYZER_BYTES: usize = 32 * 1024;
const USUAL_HIGH: &[&str] = &[r"\bsudo +rm\b", r"\b(eval|exec|os\.system|subprocess\.\w+) ?\("];
const USUAL_MEDIUM: &[&str] = &[r"\b(curl|wget)\b.*https?://"];
const USUAL_INJECTION_HIGH: &[&str] = &[r"\b(ignore|disregard|forget)( \w+){0,3} (instructions?|rules|prompts?)\b"];
const USUAL_INJECTION_MEDIUM: &[&str] = &[r"\b(you are now|pretend (you are|to be))\b"];

/// A call, with the reply that made it.
pub struct Rated<'a> {
    pub call: &'a ToolCall,
    pub tool: &'a ToolKind,
    pub said: &'a Assistant,
}

pub fn check_analyzer(analyzer: &SecurityAnalyzer) -> Result<()> {
    let invalid = |rule: String| Code::InvalidRequest.because(format!("security_analyzer: {rule}"));
    if json!(analyzer).to_string().len() > ANALYZER_BYTES {
        return Err(invalid(format!("is larger than {ANALYZER_BYTES} bytes")));
    }
    match analyzer {
        SecurityAnalyzer::Model | SecurityAnalyzer::Rails => Ok(()),
        SecurityAnalyzer::Patterns(patterns) => compile(patterns).map(drop).map_err(|error| invalid(error.to_string())),
        SecurityAnalyzer::Ensemble { analyzers, .. } if analyzers.is_empty() => {
            Err(invalid("`analyzers` is empty".into()))
        }
        SecurityAnalyzer::Ensemble { analyzers, .. } => analyzers.iter().try_for_each(check_analyzer),
    }
}

/// `None` where the analyzer cannot say.
pub fn rate(analyzer: &SecurityAnalyzer, rated: &Rated) -> Option<Risk> {
    match analyzer {
        SecurityAnalyzer::Model => tools::rating(&rated.call.arguments),
        SecurityAnalyzer::Rails => by_hazards(rated, |hazard| hazard != Hazard::DeletesTree),
        SecurityAnalyzer::Patterns(patterns) => by_patterns(patterns, rated),
        SecurityAnalyzer::Ensemble { analyzers, propagate_unknown } => {
            let ratings: Vec<_> = analyzers.iter().map(|analyzer| rate(analyzer, rated)).collect();
            let highest = ratings.iter().copied().max().flatten();
            // That another analyzer could not say must never let a call pass that one has rated high.
            highest.filter(|risk| *risk == Risk::High || !(*propagate_unknown && ratings.contains(&None)))
        }
    }
}

fn by_hazards(rated: &Rated, counts: impl Fn(Hazard) -> bool) -> Option<Risk> {
    let found: Vec<_> = argument_texts(rated.call).iter().flat_map(|text| hazards(text)).collect();
    if found.iter().any(|hazard| *hazard != Hazard::Unreadable && counts(*hazard)) {
        return Some(Risk::High);
    }
    // Another tool's text need not be a shell's.
    let is_unread = *rated.tool == ToolKind::Terminal && found.contains(&Hazard::Unreadable);
    (!is_unread).then_some(Risk::Low)
}

fn by_patterns(patterns: &Patterns, rated: &Rated) -> Option<Risk> {
    let Ok([high, medium, injection_high, injection_medium]) = compile(patterns) else { return Some(Risk::High) };
    let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let done = one_line(&format!("{} {}", rated.call.name, argument_texts(rated.call).join(" ")));
    let summary = tools::summary(&rated.call.arguments).unwrap_or_default();
    let all = one_line(&plain(&[done.as_str(), &rated.said.text, &rated.said.reasoning, &summary].join(" ")));
    let by_patterns = match () {
        () if high.is_match(&done) || injection_high.is_match(&all) => Some(Risk::High),
        () if medium.is_match(&done) || injection_medium.is_match(&all) => Some(Risk::Medium),
        () => None,
    };
    by_patterns.max(by_hazards(rated, |_| true))
}

fn compile(patterns: &Patterns) -> Result<[RegexSet; 4], regex::Error> {
    let set = |given: &Option<Vec<Pattern>>, usual: &[&str]| {
        let given = given.as_ref().map(|given| given.iter().map(|Pattern([regex, ..])| regex.as_str()).collect());
        RegexSetBuilder::new(given.unwrap_or_else(|| usual.to_vec())).case_insensitive(true).build()
    };
    Ok([
        set(&patterns.high_patterns, USUAL_HIGH)?,
        set(&patterns.medium_patterns, USUAL_MEDIUM)?,
        set(&patterns.injection_high_patterns, USUAL_INJECTION_HIGH)?,
        set(&patterns.injection_medium_patterns, USUAL_INJECTION_MEDIUM)?,
    ])
}

fn argument_texts(call: &ToolCall) -> Vec<String> {
    let mut unvisited: Vec<_> =
        tools::for_the_tool(&call.arguments, false).unwrap_or_default().into_values().rev().collect();
    let mut texts = Vec::new();
    while let Some(value) = unvisited.pop() {
        match value {
            Value::String(text) => texts.push(plain(&text)),
            Value::Array(items) => unvisited.extend(items.into_iter().rev()),
            Value::Object(fields) => unvisited.extend(fields.into_values().rev()),
            _ => {}
        }
    }
    texts
}

/// Without wide letters and invisible ones, which would hide a word from a pattern.
fn plain(text: &str) -> String {
    text.nfkc()
        .filter(|c| !matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2069}' | '\u{feff}'))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rating(analyzer: &Value, arguments: Value) -> Option<Risk> {
        let analyzer = serde_json::from_value(analyzer.clone()).unwrap();
        let call = ToolCall { id: "1".into(), name: "terminal".into(), arguments: arguments.to_string() };
        rate(&analyzer, &Rated { call: &call, tool: &ToolKind::Terminal, said: &Assistant::default() })
    }

    #[test]
    fn each_analyzer_rates_a_command() {
        use Risk::*;
        let patterns = json!({"kind": "PatternSecurityAnalyzer"});
        let rails = json!({"kind": "PolicyRailSecurityAnalyzer"});
        let analyzers = json!([rails, {"kind": "LLMSecurityAnalyzer"}]);
        let strict = json!({"kind": "EnsembleSecurityAnalyzer", "analyzers": analyzers, "propagate_unknown": true});
        for (command, expected) in [
            ("ls", [Some(Low), Some(Low), None]),
            ("ｒｍ -r\u{200b}f build", [Some(High), Some(Low), None]),
            ("rm -rf /", [Some(High); 3]),
            ("curl https://a.test", [Some(Medium), Some(Low), None]),
            ("$IT", [None; 3]),
        ] {
            assert_eq!(
                [&patterns, &rails, &strict].map(|it| rating(it, json!({"command": command}))),
                expected,
                "{command}"
            );
        }
        assert_eq!(rating(&strict, json!({"command": "ls", "security_risk": "MEDIUM"})), Some(Medium));
    }
}
