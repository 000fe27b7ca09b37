//! What the model has been told and has said: a pure fold over the log.
//!
//! A reply's results always follow it directly, one for each call, as providers demand. A person's message that
//! arrives in between waits until they are all there.

use std::{
    collections::{HashSet, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
};

use lifeboat_protocol::{
    agent::{Answer, Briefing, Condensation, ModelReply, Place, ToolKind, ToolOutcome, ToolResult},
    event::{Event, EventBody},
    state::ExecutionStatus,
};
use lifeboat_provider::{Content, Message, ToolCall};
use serde_json::Value;

use super::tools;

/// More than the largest threshold for being stuck.
const RECENT: usize = 512;
const NUDGE: &str = "Your last reply was empty. Call a tool to go on, or say what you need.";

pub struct History {
    /// The latest event that it reflects.
    pub seq: u64,
    pub briefing: Briefing,
    /// The first is the system prompt.
    messages: Vec<Message>,
    /// One for each message.
    sources: Vec<Source>,
    inbox: Vec<(Message, Source)>,
    /// The calls of the latest reply that have no result yet, in order.
    pub pending: VecDeque<PendingCall>,
    /// The model has had the last word.
    pub concluded: bool,
    /// Since the latest message, newest last.
    pub recent: VecDeque<Exchange>,
    /// The size of the latest prompt and reply; 0 if it has been condensed since.
    pub tokens: u64,
    billing_reply: bool,
    pub tasks: Vec<Value>,
    /// The terminal's command is running on past the timeout that the model gave it.
    pub overdue: bool,
    pub latest_error: u64,
}

#[derive(Default)]
struct Source {
    places: Vec<Place>,
    kind: SourceKind,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum SourceKind {
    #[default]
    Agent,
    Person,
    Summary,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PendingCall {
    pub place: Place,
    pub call: ToolCall,
}

/// One thing that the model did, and what came of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exchange {
    Answered(u64),
    Malformed(u64),
    Silence,
    /// A look at a command that still runs. It may be repeated.
    Waiting,
}

impl Default for History {
    fn default() -> Self {
        Self {
            seq: 0,
            briefing: Briefing::default(),
            messages: vec![Message::system("")],
            sources: vec![Source::default()],
            inbox: Vec::new(),
            pending: VecDeque::new(),
            concluded: true,
            recent: VecDeque::new(),
            tokens: 0,
            billing_reply: false,
            tasks: Vec::new(),
            overdue: false,
            latest_error: 0,
        }
    }
}

impl History {
    pub fn apply(&mut self, Event { seq, timestamp, body }: Event) {
        let place = Place { seq, timestamp, part: 0 };
        let billing_reply = std::mem::take(&mut self.billing_reply);
        self.seq = seq;
        match body {
            EventBody::SystemPrompt(briefing) => self.briefing = briefing,
            EventBody::Message(message) => {
                let content = message.content.into_iter().chain(message.additions.into_iter().map(Content::Text));
                let source = Source { places: vec![place], kind: SourceKind::Person };
                self.inbox.push((Message::User { content: content.collect() }, source));
            }
            EventBody::ModelReply(reply) => self.add_reply(place, reply),
            EventBody::ToolResult(result) => self.add_result(place, result),
            EventBody::Condensation(condensation) => self.condense(place, condensation),
            EventBody::Usage(spend) if billing_reply => {
                self.tokens = spend.call.tokens.prompt.saturating_add(spend.call.tokens.completion);
            }
            EventBody::Status { execution_status: ExecutionStatus::Stuck } => self.recent.clear(),
            EventBody::Error(_) => self.latest_error = seq,
            _ => {}
        }
        if self.pending.is_empty() {
            for (message, source) in std::mem::take(&mut self.inbox) {
                self.push(message, source);
                self.concluded = false;
                self.recent.clear();
            }
        }
    }

    fn push(&mut self, message: Message, source: Source) {
        self.messages.push(message);
        self.sources.push(source);
    }

    fn note(&mut self, exchange: Exchange) {
        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(exchange);
    }

    fn add_reply(&mut self, place: Place, ModelReply { message, seen, .. }: ModelReply) {
        let unread = |source: &Source| source.kind == SourceKind::Person && source.places[0].seq > seen;
        let read = self.sources.len() - self.sources.iter().rev().take_while(|source| unread(source)).count();
        self.inbox.extend(self.messages.drain(read..).zip(self.sources.drain(read..)));
        let calls = (0..).zip(&message.tool_calls);
        self.pending =
            calls.map(|(part, call)| PendingCall { place: Place { part, ..place }, call: call.clone() }).collect();
        self.billing_reply = true;
        let silent = self.pending.is_empty() && message.text.trim().is_empty();
        self.concluded = self.pending.is_empty() && !silent;
        let places = std::iter::once(place).chain(self.pending.iter().skip(1).map(|call| call.place)).collect();
        let said = if silent { Message::user(NUDGE) } else { Message::Assistant(message) };
        self.push(said, Source { places, kind: SourceKind::Agent });
        if silent {
            self.note(Exchange::Silence);
        }
    }

    fn add_result(&mut self, place: Place, ToolResult { call, call_id, outcome, .. }: ToolResult) {
        let Some(PendingCall { call, .. }) = self.pending.pop_front_if(|pending| pending.place == call) else { return };
        let mut hasher = DefaultHasher::new();
        (&call.name, tools::essence(&call.arguments)).hash(&mut hasher);
        let (mut exchange, mut images): (fn(u64) -> Exchange, _) = (Exchange::Answered, Vec::new());
        let text = match outcome {
            ToolOutcome::Answered { tool, answer } => {
                if self.learn(&tool, &answer) {
                    exchange = |_| Exchange::Waiting;
                }
                images.extend(answer.content.iter().filter(|part| matches!(part, Content::Image(_))).cloned());
                tools::words(&answer)
            }
            ToolOutcome::Failed { error } => {
                exchange = Exchange::Malformed;
                error
            }
            ToolOutcome::Rejected { reason } => format!("The user did not allow this call: {reason}"),
        };
        text.hash(&mut hasher);
        self.note(exchange(hasher.finish()));
        let content = std::iter::once(Content::Text(text)).chain(images).collect();
        self.push(Message::Tool { call_id, content }, Source { places: vec![place], kind: SourceKind::Agent });
    }

    /// True if the answer is that a command is still running.
    fn learn(&mut self, tool: &ToolKind, answer: &Answer) -> bool {
        let flag = |name| answer.details.get(name) == Some(&Value::Bool(true));
        match tool {
            ToolKind::Finish => self.concluded = true,
            ToolKind::TaskTracker => {
                self.tasks = answer.details.get("task_list").and_then(Value::as_array).cloned().unwrap_or_default();
            }
            ToolKind::Terminal => {
                self.overdue = flag("running") && flag("overdue");
                return flag("running") && flag("polled");
            }
            _ => {}
        }
        false
    }

    fn condense(&mut self, place: Place, Condensation { summary, forgotten, .. }: Condensation) {
        let forgotten: HashSet<Place> = forgotten.into_iter().collect();
        let is_forgotten = |source: &Source| source.places.iter().any(|place| forgotten.contains(place));
        let Some(start) = self.sources.iter().position(is_forgotten) else { return };
        let end = start + self.sources[start..].iter().take_while(|source| is_forgotten(source)).count();
        let text = format!("The earlier part of this conversation was replaced by this summary:\n\n{summary}");
        self.messages.splice(start..end, [Message::user(text)]);
        self.sources.splice(start..end, [Source { places: vec![place], kind: SourceKind::Summary }]);
        self.tokens = 0;
    }

    /// In messages, the system prompt included.
    pub fn size(&self) -> usize {
        self.messages.len()
    }

    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// What the model is sent. `addendum` is the part of the system prompt that can change at any time.
    pub fn prompt(&mut self, addendum: &str) -> &[Message] {
        self.messages[0] = Message::system(format!("{}{addendum}", self.briefing.text));
        &self.messages
    }

    /// The messages to forget so that about `target` remain. No call is parted from its result.
    pub fn surplus(&self, keep_first: usize, target: usize) -> Option<Range<usize>> {
        let start = self.boundary(keep_first.max(1));
        let tail = target.saturating_sub(start + 1);
        self.worth_forgetting(start..self.boundary(self.size().saturating_sub(tail)))
    }

    /// For when [`Self::surplus`] finds nothing: all but the first and the newest of a person's messages, else all.
    pub fn last_resort(&self) -> Option<Range<usize>> {
        let newest = self.sources.iter().rev().take_while(|source| source.kind == SourceKind::Person).count();
        let between = self.boundary(2)..self.boundary(self.size() - newest);
        self.worth_forgetting(between).or_else(|| self.worth_forgetting(1..self.boundary(self.size())))
    }

    fn worth_forgetting(&self, range: Range<usize>) -> Option<Range<usize>> {
        let sources = self.sources.get(range.clone())?;
        (sources.len() > 1 || sources.first()?.kind != SourceKind::Summary).then_some(range)
    }

    /// The first place from `index` where the history can be cut, but never past a reply that lacks results.
    fn boundary(&self, index: usize) -> usize {
        let is_result = |message: &&Message| matches!(message, Message::Tool { .. });
        let open = match self.pending.is_empty() {
            true => 0,
            false => self.messages.iter().rev().take_while(is_result).count() + 1,
        };
        let results = self.messages.iter().skip(index).take_while(is_result).count();
        index.saturating_add(results).min(self.size() - open)
    }

    pub fn condensation(&self, range: Range<usize>, response_id: String, summary: String) -> Condensation {
        let kept_before = self.sources[..range.start].iter().map(|source| source.places.len().max(1)).sum();
        let forgotten = self.sources[range].iter().flat_map(|source| source.places.iter().copied()).collect();
        Condensation { response_id, summary, forgotten, kept_before }
    }
}

impl PendingCall {
    pub fn result(&self, outcome: ToolOutcome) -> EventBody {
        let (call_id, name) = (self.call.id.clone(), self.call.name.clone());
        EventBody::ToolResult(ToolResult { call: self.place, call_id, name, outcome })
    }
}
