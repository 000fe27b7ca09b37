//! Calls to a model that are no step of a run: summaries, titles and side questions.
//!
//! They offer no tools, and providers refuse tool calls in a history without any, so the history goes as a transcript.

use std::{fmt::Write, ops::Range, sync::Arc};

use lifeboat_protocol::{Code, Result, agent::ModelCall, event::EventBody};
use lifeboat_provider::{Content, Llm, Message, Reply};

use super::{
    Agent, clipped,
    consult::{self, Consultant, Consulted, Question},
    decide,
    history::History,
    settings::Settings,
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

const ENTITLE: &str = "\
Write a title of at most six words for a conversation that begins with the message below, in the language of the \
message. Reply with the title alone.";

const ANSWER: &str = "\
Below is your working session so far, and then a question from the user. Answer it from what you know already. You \
have no tools now, and your answer does not become part of the session.";

fn transcript(messages: &[Message], excerpt_bytes: usize) -> String {
    let mut text = String::new();
    let mut add =
        |speaker: &str, words: &str| _ = writeln!(text, "<{speaker}>\n{}\n</{speaker}>", clipped(words, excerpt_bytes));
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

fn aside<'a>(llm: &'a Llm, messages: &'a [Message]) -> Question<'a> {
    Question { llm, messages, tools: &[], public: false }
}

/// Asks about `messages`, in shorter excerpts for as long as they are too long.
async fn about(
    agent: &Agent,
    mut consultant: Option<&mut Consultant>,
    llm: &Llm,
    (instruction, messages, closing): (&str, &[Message], &str),
) -> Result<Option<(Box<Reply>, ModelCall)>> {
    let mut refusal = String::new();
    for excerpt_bytes in EXCERPT_BYTES {
        let prompt = [Message::system(instruction), Message::user(transcript(messages, excerpt_bytes) + closing)];
        let consulted = match &mut consultant {
            Some(consultant) => consultant.consult(agent, aside(llm, &prompt)).await?,
            None => match consult::ask(agent, aside(llm, &prompt)).await.map_err(|failure| consult::error_of(&failure))
            {
                Ok((reply, call)) => Consulted::Reply(Box::new(reply), call),
                Err(error) if error.code == Code::ModelContextFull => Consulted::Overflow(error.detail),
                Err(error) => return Err(error),
            },
        };
        match consulted {
            Consulted::Reply(reply, call) => return Ok(Some((reply, call))),
            Consulted::Overflow(reason) => refusal = reason,
            Consulted::Again => return Ok(None),
        }
    }
    Err(Code::ModelContextFull.because(refusal))
}

/// With a consultant, a provider's failure is waited out as any step's is. False if nothing was condensed yet.
pub async fn condense(
    agent: &Agent,
    consultant: Option<&mut Consultant>,
    settings: &Settings,
    history: &History,
    range: Range<usize>,
) -> Result<bool> {
    let llm = settings.condenser.as_ref().map_or(&settings.llm, |condenser| &condenser.llm);
    let task = (SUMMARISE, &history.messages()[range.clone()], "");
    let Some((reply, call)) = about(agent, consultant, llm, task).await? else { return Ok(false) };
    let mut change = agent.conversation.begin().await?;
    let empty = reply.message.text.trim().is_empty();
    if !empty {
        change.log(EventBody::Condensation(history.condensation(range, reply.id, reply.message.text)))?;
    }
    change.bill(call)?;
    change.commit().await?;
    if empty {
        Err(Code::ModelRefused.because("the model's summary was empty, so nothing was forgotten"))
    } else {
        Ok(true)
    }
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
pub fn entitle(agent: &Agent, settings: Arc<Settings>, history: &History) {
    let (agent, opening) = (agent.clone(), history.messages().iter().skip(1).take(1).cloned().collect::<Vec<_>>());
    let working_title = agent.conversation.snapshot().state.title.clone();
    tokio::spawn(async move {
        let entitled = async {
            let Some((reply, call)) = about(&agent, None, &settings.llm, (ENTITLE, &opening, "")).await? else {
                return Ok(());
            };
            let mut change = agent.conversation.begin().await?;
            change.bill(call)?;
            if let Some(title) = one_line(&reply.message.text).filter(|_| change.state.title == working_title) {
                change.log_setting("title", &title)?;
                change.state.title = Some(title);
            }
            change.commit().await
        };
        if let Err(error) = entitled.await {
            tracing::debug!(%error, "the model gave no title");
        }
    });
}

impl Agent {
    /// Halves the model's history now. A run may go on meanwhile.
    pub async fn condense(&self) -> Result<()> {
        let ((_, settings), history) = (self.settings()?, self.history().await?);
        let condenser = settings.condenser.as_ref();
        let condenser = condenser.ok_or_else(|| Code::Conflict.because("this agent's condenser is `NoOpCondenser`"))?;
        let range = decide::halve(&history, condenser);
        let range = range.ok_or_else(|| Code::Conflict.because("there is nothing to condense"))?;
        condense(self, None, &settings, &history, range).await.map(drop)
    }

    /// Neither the question nor the answer enters the history.
    pub async fn ask_aside(&self, question: &str) -> Result<String> {
        if !(1..=QUESTION_BYTES).contains(&question.trim().len()) {
            return Err(Code::InvalidRequest.because(format!("question: must be from 1 to {QUESTION_BYTES} bytes")));
        }
        let ((_, Settings { mut llm, .. }), history) = (self.settings()?, self.history().await?);
        llm.usage_id = "ask-agent-llm".into();
        let (instruction, closing) = (format!("{}\n\n{ANSWER}", history.briefing.text), format!("\n{question}"));
        let task = (instruction.trim_start(), history.messages(), closing.as_str());
        let Some((reply, call)) = about(self, None, &llm, task).await? else { return Ok(String::new()) };
        let mut change = self.conversation.begin().await?;
        change.bill(call)?;
        change.commit().await.map(|()| reply.message.text)
    }
}
