//! Calls to a model that are no step of a run: summaries, titles and side questions.
//!
//! They offer no tools, and providers refuse tool calls in a history without any, so the history goes as a transcript.

use std::{fmt::Write, ops::Range, sync::Arc};

use lifeboat_protocol::{
    Code, Result,
    agent::{HookPoint, ModelCall},
    event::EventBody,
    text::head_and_tail,
};
use lifeboat_provider::{Content, Finish, Llm, Message, Reply};

use super::{
    Agent, decide,
    history::History,
    model_call::{self, CallOutcome, ModelCaller, ModelRequest},
    spec::Spec,
    tools::text_of,
};

/// Of each message in a transcript. The later sizes are for a transcript that the model finds too long.
const EXCERPT_BYTES: [usize; 3] = [8000, 1000, 120];
const TITLE_CHARS: usize = 50;
const QUESTION_BYTES: usize = 1 << 20;

const SUMMARISE: &str = "\
Below is a part of a working session between a user and an agent. It is about to be removed from the agent's memory, \
and your summary will stand in its place. Keep all that the agent needs to go on: what the user asked for, in their \
own words where it matters; what is done and what is left; decisions and their reasons; the files, commands, names \
and errors involved; and what was tried and failed. Carry over any earlier summary. Reply with the summary alone.";

/// After a summary that was cut off.
const BE_BRIEF: &str = "\nKeep the summary under 400 words.";

const GIVE_TITLE: &str = "\
Write a title of at most six words for a conversation that begins with the message below, in the language of the \
message. Reply with the title alone.";

const ANSWER: &str = "\
Below is your working session so far, and then a question from the user. Answer it from what you know already. You \
have no tools now, and your answer does not become part of the session.";

fn transcript(messages: &[Message], excerpt_bytes: usize) -> String {
    let mut text = String::new();
    let mut add = |speaker: &str, words: &str| {
        let _ = writeln!(text, "<{speaker}>\n{}\n</{speaker}>", head_and_tail(words, excerpt_bytes).text);
    };
    for message in messages {
        match message {
            Message::System { .. } => {}
            Message::User { content } => add("user", &text_of(content)),
            Message::Tool { content, .. } => add("result", &text_of(content)),
            Message::Assistant(said) => {
                if !said.text.trim().is_empty() {
                    add("agent", &said.text);
                }
                said.tool_calls.iter().for_each(|call| add("call", &format!("{} {}", call.name, call.arguments)));
            }
        }
    }
    text
}

/// What the model is asked: the transcript of `messages` stands between `opening` and `closing`.
struct Question<'a> {
    instruction: &'a str,
    opening: &'a str,
    messages: &'a [Message],
    closing: &'a str,
}

/// Asks about `messages`, in shorter excerpts for as long as they are too long.
async fn about(
    agent: &Agent,
    mut caller: Option<&mut ModelCaller>,
    llm: &Llm,
    Question { instruction, opening, messages, closing }: Question<'_>,
) -> Result<Option<(Box<Reply>, ModelCall)>> {
    let mut refusal = String::new();
    for excerpt_bytes in EXCERPT_BYTES {
        let prompt = [
            Message::system(instruction),
            Message::user([opening, &transcript(messages, excerpt_bytes), closing].concat()),
        ];
        let request = ModelRequest { llm, messages: &prompt, tools: &[], public: false };
        let outcome = match &mut caller {
            Some(caller) => caller.call(agent, request).await?,
            None => match model_call::ask(agent, request).await.map_err(|failure| model_call::error_of(&failure)) {
                Ok((reply, call)) => CallOutcome::Reply(Box::new(reply), call),
                Err(error) if error.code == Code::ModelContextFull => CallOutcome::Overflow(error.detail),
                Err(error) => return Err(error),
            },
        };
        match outcome {
            CallOutcome::Reply(reply, call) => return Ok(Some((reply, call))),
            CallOutcome::Overflow(reason) => refusal = reason,
            CallOutcome::Again => return Ok(None),
        }
    }
    Err(Code::ModelContextFull.because(refusal))
}

/// With a caller, a provider's failure is waited out as any step's is. False if nothing was condensed yet.
pub async fn condense(
    agent: &Agent,
    mut caller: Option<&mut ModelCaller>,
    spec: &Spec,
    history: &History,
    range: Range<usize>,
) -> Result<bool> {
    let llm = spec.condenser.as_ref().map_or(&spec.llm, |condenser| &condenser.llm);
    // An earlier summary is all that is left of what it replaced, so it is never shortened.
    let (earlier, rest): (Vec<_>, Vec<_>) = range.clone().partition(|index| history.is_summary(*index));
    let messages_at =
        |indices: Vec<usize>| Vec::from_iter(indices.into_iter().map(|it| history.messages()[it].clone()));
    let opening = transcript(&messages_at(earlier), usize::MAX);
    let messages = messages_at(rest);
    let mut fault = "";
    for closing in ["", BE_BRIEF] {
        let question = Question { instruction: SUMMARISE, opening: &opening, messages: &messages, closing };
        let Some((reply, call)) = about(agent, caller.as_deref_mut(), llm, question).await? else { return Ok(false) };
        let Reply { id, message, .. } = *reply;
        fault = match message.finish {
            Finish::Complete if message.text.trim().is_empty() => "empty",
            Finish::Complete => "",
            Finish::Length | Finish::Unfinished => "cut off",
        };
        let mut change = agent.conversation.begin().await?;
        if fault.is_empty() {
            change.log(EventBody::Condensation(history.condensation(range.clone(), id, message.text)))?;
        }
        change.bill(call)?;
        change.commit().await?;
        if fault.is_empty() {
            return Ok(true);
        }
    }
    Err(Code::ModelRefused.because(format!("the model's summary was {fault}, so nothing was forgotten")))
}

/// The title until the model has given one.
pub fn working_title(content: &[Content]) -> Option<String> {
    one_line(&text_of(content))
}

fn one_line(text: &str) -> Option<String> {
    let line = text.lines().map(|line| line.trim().trim_matches(['"', '*', '#', ' '])).find(|line| !line.is_empty())?;
    Some(match line.chars().nth(TITLE_CHARS) {
        Some(_) => line.chars().take(TITLE_CHARS - 1).chain(['…']).collect(),
        None => line.to_owned(),
    })
}

/// In the background. If it fails, or a person has chosen a title meanwhile, the title stays as it is.
pub fn ask_for_title(agent: &Agent, spec: Arc<Spec>, history: &History) {
    let agent = agent.clone();
    let first_message: Vec<_> = history.messages().iter().skip(1).take(1).cloned().collect();
    let working_title = agent.conversation.snapshot().state.title.clone();
    tokio::spawn(async move {
        let titled = async {
            let question = Question { instruction: GIVE_TITLE, opening: "", messages: &first_message, closing: "" };
            let Some((reply, call)) = about(&agent, None, &spec.llm, question).await? else {
                return Ok(());
            };
            let mut change = agent.conversation.begin().await?;
            change.bill(call)?;
            if let Some(title) = one_line(&reply.message.text)
                .filter(|_| change.state.title == working_title && reply.message.finish == Finish::Complete)
            {
                change.log_setting("title", &title)?;
                change.state.title = Some(title);
            }
            change.commit().await
        };
        if let Err(error) = titled.await {
            tracing::debug!(%error, "the model gave no title");
        }
    });
}

impl Agent {
    /// Halves the model's history now. A run may go on meanwhile.
    pub async fn condense(&self) -> Result<()> {
        let spec = self.spec()?;
        let history = self.history().await?;
        let condenser = spec.condenser.as_ref();
        let condenser = condenser.ok_or_else(|| Code::Conflict.because("this agent's condenser is switched off"))?;
        let range = decide::halve(&history, condenser);
        let range = range.ok_or_else(|| Code::Conflict.because("there is nothing to condense"))?;
        condense(self, None, &spec, &history, range).await.map(drop)
    }

    /// Neither the question nor the answer enters the history.
    pub async fn ask_aside(&self, question: &str) -> Result<String> {
        if !(1..=QUESTION_BYTES).contains(&question.trim().len()) {
            return Err(Code::InvalidRequest.because(format!("question: must be from 1 to {QUESTION_BYTES} bytes")));
        }
        let Spec { mut llm, hooks, .. } = self.spec()?;
        let history = self.history().await?;
        let checked = hooks.has(HookPoint::UserPromptSubmit).then(|| history.checked_messages());
        llm.usage_id = "ask-agent-llm".into();
        let instruction = format!("{}\n\n{ANSWER}", history.briefing.text);
        let closing = format!("\n{question}");
        let question = Question {
            instruction: instruction.trim_start(),
            opening: "",
            messages: checked.as_deref().unwrap_or(history.messages()),
            closing: &closing,
        };
        let Some((reply, call)) = about(self, None, &llm, question).await? else { return Ok(String::new()) };
        let mut change = self.conversation.begin().await?;
        change.bill(call)?;
        change.commit().await.map(|()| reply.message.text)
    }
}
