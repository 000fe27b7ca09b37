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
    Code,
    agent::{Briefing, Condensation, HookPoint, HookRun, ModelReply, Place, ToolKind, ToolOutcome, ToolResult},
    event::{Event, EventBody},
    state::ExecutionStatus,
};
use lifeboat_provider::{Content, Finish, Message, ToolCall};

use super::{
    hooks,
    tools::{self, Consequence, Task},
};

/// More than the largest threshold for being stuck.
const RECENT: usize = 512;
const AFTER_EMPTY_REPLY: &str = "Your last reply was empty. Call a tool to go on, or say what you need.";
const AFTER_CUT_REPLY: &str = "Your last reply was cut off at the limit on its length. Go on from there, more briefly.";
const AFTER_UNFINISHED_REPLY: &str = "Go on.";
const AFTER_REWIND: &str = "This conversation was taken back to before this call's result, so it has none. Make the call again if it is still needed.";
const FILES_ARE_AHEAD: &str = "\n\nThis conversation was taken back to an earlier point, but the files were not. They may have changes that you do not see here, so look before you rely on one.";

pub struct History {
    /// The latest event that it reflects.
    pub seq: u64,
    pub briefing: Briefing,
    /// The first is the system prompt.
    messages: Vec<Message>,
    /// One for each message.
    sources: Vec<Source>,
    /// A person's messages that wait for the pending calls' results.
    inbox: Vec<(Message, Source)>,
    /// The calls of the latest reply that have no result yet, in order.
    pub pending: VecDeque<PendingCall>,
    /// A failure of the sandbox has cut off one of that reply's calls, or kept it from its folder.
    is_derailed: bool,
    /// That call has its result, so the rest, which may build on it, are not made.
    pub skips_rest: bool,
    /// The model has had the last word.
    pub concluded: bool,
    /// It had, before the messages that it has yet to read.
    was_concluded: bool,
    /// The hooks for the start have run.
    pub has_started: bool,
    /// The messages that neither the model nor a hook has read.
    pub unchecked_messages: Vec<Place>,
    /// The model's last word, until a hook has read it.
    pub unchecked_stop: Option<Place>,
    pub latest_rewind: u64,
    /// Since the latest message, newest last.
    pub recent: VecDeque<Exchange>,
    /// The size of the latest prompt and reply; 0 if it has been condensed since.
    pub tokens: u64,
    /// The latest event is a reply, so a `usage` that follows is that reply's.
    follows_reply: bool,
    pub tasks: Vec<Task>,
    /// The terminal's command is running on past the timeout that the model gave it.
    pub overdue: bool,
    pub latest_error: u64,
    pub last_message: Option<Place>,
    pub triggered_skills: Vec<String>,
    pub invoked_skills: Vec<String>,
    files_are_ahead: bool,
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
    /// `None` if it cannot be made as it stands.
    pub tool: Option<ToolKind>,
    /// The reply broke off in it, so even arguments that parse may be only a part.
    pub is_cut_off: bool,
}

/// One thing that the model did, and what came of it. The numbers are digests of a call with its result.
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
            is_derailed: false,
            skips_rest: false,
            concluded: true,
            was_concluded: true,
            has_started: false,
            unchecked_messages: Vec::new(),
            unchecked_stop: None,
            latest_rewind: 0,
            recent: VecDeque::new(),
            tokens: 0,
            follows_reply: false,
            tasks: Vec::new(),
            overdue: false,
            latest_error: 0,
            last_message: None,
            triggered_skills: Vec::new(),
            invoked_skills: Vec::new(),
            files_are_ahead: false,
        }
    }
}

impl History {
    pub fn apply(&mut self, Event { seq, timestamp, body }: Event) {
        let place = Place { seq, timestamp, part: 0 };
        let follows_reply = std::mem::take(&mut self.follows_reply);
        self.seq = seq;
        match body {
            EventBody::SystemPrompt(briefing) => self.briefing = briefing,
            EventBody::Message(message) => {
                self.last_message = Some(place);
                self.unchecked_messages.push(place);
                self.triggered_skills.extend(message.skills);
                let content = message.content.into_iter().chain(message.additions.into_iter().map(Content::Text));
                let source = Source { places: vec![place], kind: SourceKind::Person };
                self.inbox.push((Message::User { content: content.collect() }, source));
            }
            EventBody::ModelReply(reply) => self.add_reply(place, reply),
            EventBody::ToolResult(result) => self.add_result(place, result),
            EventBody::Hook(run) => self.add_hook(place, run),
            EventBody::Condensation(condensation) => self.condense(place, condensation),
            EventBody::Usage(spend) if follows_reply => {
                self.tokens = spend.call.tokens.prompt.saturating_add(spend.call.tokens.completion);
            }
            EventBody::Status { execution_status: ExecutionStatus::Stuck } => self.recent.clear(),
            EventBody::Rewind { files, .. } => self.go_on_after_rewind(place, files),
            EventBody::Observation { observation, .. } => {
                let code = observation.error.map(|error| error.code);
                self.is_derailed |= matches!(code, Some(Code::CutOff | Code::FolderLost | Code::RuntimeDisconnected));
            }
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

    /// Its reader has left out the events that it took back.
    fn go_on_after_rewind(&mut self, place: Place, has_rewound_files: bool) {
        for PendingCall { call, place: of_call, .. } in std::mem::take(&mut self.pending) {
            let result = Message::Tool { call_id: call.id, content: vec![Content::Text(AFTER_REWIND.to_owned())] };
            self.push(result, Source { places: vec![Place { part: of_call.part, ..place }], kind: SourceKind::Agent });
        }
        self.latest_rewind = place.seq;
        self.files_are_ahead |= !has_rewound_files;
        self.overdue &= !has_rewound_files;
        self.recent.clear();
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

    fn add_reply(&mut self, place: Place, ModelReply { message, seen, tools, repairs, .. }: ModelReply) {
        let unread = |source: &Source| source.kind == SourceKind::Person && source.places[0].seq > seen;
        let read = self.sources.len() - self.sources.iter().rev().take_while(|source| unread(source)).count();
        self.inbox.extend(self.messages.drain(read..).zip(self.sources.drain(read..)));
        self.unchecked_messages.retain(|message| message.seq > seen);
        for repair in repairs {
            lifeboat_provider::repair(&mut self.messages, repair);
        }
        let pending = |(part, call): (u16, &ToolCall)| PendingCall {
            place: Place { part, ..place },
            call: call.clone(),
            tool: tools.get(usize::from(part)).cloned().flatten(),
            is_cut_off: message.finish == Finish::Length && usize::from(part) + 1 == message.tool_calls.len(),
        };
        self.pending = (0..).zip(&message.tool_calls).map(pending).collect();
        self.follows_reply = true;
        self.is_derailed = false;
        self.skips_rest = false;
        let silent = self.pending.is_empty() && message.text.trim().is_empty();
        let nudge = match message.finish {
            _ if !self.pending.is_empty() => None,
            Finish::Length => Some(AFTER_CUT_REPLY),
            _ if silent => Some(AFTER_EMPTY_REPLY),
            Finish::Unfinished => Some(AFTER_UNFINISHED_REPLY),
            Finish::Complete => None,
        };
        self.conclude((self.pending.is_empty() && nudge.is_none()).then_some(place));
        let places: Vec<_> = std::iter::once(place).chain(self.pending.iter().skip(1).map(|call| call.place)).collect();
        if !silent {
            self.push(Message::Assistant(message), Source { places, kind: SourceKind::Agent });
        }
        if let Some(nudge) = nudge {
            self.push(Message::user(nudge), Source { places: vec![place], kind: SourceKind::Agent });
            self.note(Exchange::Silence);
        }
    }

    /// `None` if the model has more to do.
    fn conclude(&mut self, last_word: Option<Place>) {
        self.concluded = last_word.is_some();
        self.was_concluded = self.concluded;
        self.unchecked_stop = last_word;
    }

    /// Those for a call are in its result.
    fn add_hook(&mut self, place: Place, run: HookRun) {
        let source = Source { places: vec![place], kind: SourceKind::Agent };
        match run.point {
            HookPoint::SessionStart => self.has_started = true,
            HookPoint::UserPromptSubmit => self.unchecked_messages.retain(|message| Some(*message) != run.about),
            HookPoint::Stop => self.unchecked_stop = None,
            HookPoint::PreToolUse | HookPoint::PostToolUse | HookPoint::SessionEnd => return,
        }
        let first_message = || self.unchecked_messages.first().copied();
        let message = run.about.or_else(first_message).and_then(|about| self.index_of_message(about));
        match (run.point, run.blocks, message) {
            (HookPoint::Stop, true, _) => {
                let feedback = run.context.clone().unwrap_or_else(|| hooks::refusal(&run));
                self.push(Message::user(format!("A hook does not let you stop yet: {feedback}")), source);
                self.conclude(None);
            }
            (_, true, Some(index)) => {
                self.messages.remove(index);
                self.sources.remove(index);
                self.concluded =
                    self.was_concluded && self.sources.last().is_none_or(|last| last.kind != SourceKind::Person);
            }
            (_, false, Some(index)) => {
                if let Message::User { content } = &mut self.messages[index] {
                    content.extend(run.context.map(Content::Text));
                }
            }
            _ => {}
        }
    }

    fn index_of_message(&self, place: Place) -> Option<usize> {
        self.sources.iter().rposition(|source| source.kind == SourceKind::Person && source.places == [place])
    }

    pub fn text_of_message(&self, place: Place) -> String {
        match self.index_of_message(place).map(|index| &self.messages[index]) {
            Some(Message::User { content }) => tools::text_of(content),
            _ => String::new(),
        }
    }

    pub fn is_summary(&self, index: usize) -> bool {
        self.sources[index].kind == SourceKind::Summary
    }

    fn add_result(&mut self, place: Place, ToolResult { call, call_id, outcome, .. }: ToolResult) {
        let Some(PendingCall { call, .. }) = self.pending.pop_front_if(|pending| pending.place == call) else { return };
        self.skips_rest = self.is_derailed;
        let mut hasher = DefaultHasher::new();
        (&call.name, tools::comparable(&call.arguments)).hash(&mut hasher);
        let mut images = Vec::new();
        let text = match &outcome {
            ToolOutcome::Answered { answer, .. } => {
                images.extend(answer.content.iter().filter(|part| matches!(part, Content::Image(_))).cloned());
                tools::words(answer)
            }
            ToolOutcome::Failed { error } => error.clone(),
            ToolOutcome::Rejected { reason, by_hook: true } => format!("A hook did not allow this call: {reason}"),
            ToolOutcome::Rejected { reason, .. } => format!("The user did not allow this call: {reason}"),
        };
        text.hash(&mut hasher);
        let exchange = match outcome {
            ToolOutcome::Answered { tool, answer } => {
                self.learn(place, tools::consequence(&tool, &answer), hasher.finish())
            }
            ToolOutcome::Failed { .. } => Exchange::Malformed(hasher.finish()),
            ToolOutcome::Rejected { .. } => Exchange::Answered(hasher.finish()),
        };
        self.note(exchange);
        let content = std::iter::once(Content::Text(text)).chain(images).collect();
        self.push(Message::Tool { call_id, content }, Source { places: vec![place], kind: SourceKind::Agent });
    }

    fn learn(&mut self, place: Place, consequence: Consequence, digest: u64) -> Exchange {
        match consequence {
            Consequence::Finished => self.conclude(Some(place)),
            Consequence::Planned(tasks) => self.tasks = tasks,
            Consequence::Terminal { is_overdue, waited_in_vain } => {
                self.overdue = is_overdue;
                if waited_in_vain {
                    return Exchange::Waiting;
                }
            }
            Consequence::SkillLoaded(name) if !self.invoked_skills.contains(&name) => self.invoked_skills.push(name),
            Consequence::SkillLoaded(_) | Consequence::None => {}
        }
        Exchange::Answered(digest)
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

    /// Without those that a hook may still refuse.
    pub fn checked_messages(&self) -> Vec<Message> {
        let is_checked = |source: &Source| !source.places.iter().any(|place| self.unchecked_messages.contains(place));
        self.messages
            .iter()
            .zip(&self.sources)
            .filter(|(_, source)| is_checked(source))
            .map(|it| it.0.clone())
            .collect()
    }

    /// What the model is sent. `addendum` is the part of the system prompt that can change at any time.
    pub fn prompt(&mut self, addendum: &str) -> &[Message] {
        let caution = if self.files_are_ahead { FILES_ARE_AHEAD } else { "" };
        self.messages[0] = Message::system(format!("{}{addendum}{caution}", self.briefing.text));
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
        let ToolCall { id: call_id, name, .. } = self.call.clone();
        EventBody::ToolResult(ToolResult { call: self.place, call_id, name, outcome })
    }
}
