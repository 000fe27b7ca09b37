//! A sub-agent is a conversation of its own, on its parent's runtime, that a call of `task` makes and waits for.
//!
//! Its id and its first message's key follow from the call's place, so a call that is made again after a restart finds
//! the same one at work.

use std::sync::Arc;

use futures::TryStreamExt;
use lifeboat_core::{
    conversation::{HeldSubAgent, Options, Progress, Setup, State, now},
    idempotency, lifecycle,
};
use lifeboat_protocol::{
    Code, ConversationId, Result,
    agent::{Place, SubAgentNews, Total},
    event::{EventBody, Fatal},
    state::ExecutionStatus::{self, *},
};
use lifeboat_provider::Content;
use lifeboat_runtime::RequestKey;

use crate::{
    Agent, NewMessage, decide,
    spec::{Spec, SubAgent},
};

/// A sub-agent's sub-agent starts none.
const DEPTH: usize = 2;
const MOST_CHILDREN: usize = 100;
const TITLE_CHARS: usize = 80;

pub struct Assignment<'a> {
    /// Of the call.
    pub place: Place,
    pub name: &'a str,
    pub title: Option<&'a str>,
    pub prompt: &'a str,
    /// An earlier sub-agent that is to go on.
    pub resume: Option<&'a str>,
}

pub struct Report {
    pub id: Option<ConversationId>,
    /// Its last words, or why there are none.
    pub words: Result<String, String>,
}

/// The parent's model can do something about these. Any other needs a person.
fn is_own_failure(code: Code) -> bool {
    matches!(code, Code::MaxIterations | Code::MaxBudget | Code::ModelContextFull | Code::ModelRefused)
}

impl Agent {
    fn key_of_task(&self, place: Place) -> RequestKey {
        idempotency::request_key(&("task", self.conversation.id, place), &())
    }

    async fn relative(&self, id: ConversationId) -> Result<Option<Self>> {
        self.core.conversations.find(id).await?.map(|conversation| self.agents.of(conversation)).transpose()
    }

    async fn parent(&self) -> Result<Option<Self>> {
        match self.conversation.snapshot().state.parent {
            Some(id) => self.relative(id).await,
            None => Ok(None),
        }
    }

    fn status(&self) -> ExecutionStatus {
        self.conversation.snapshot().state.execution_status
    }

    pub(crate) async fn children(&self) -> Result<Vec<Self>> {
        let mut children = Vec::new();
        for id in self.conversation.children() {
            children.extend(self.relative(id).await?);
        }
        Ok(children)
    }

    /// Those that go on while this run has stopped for a sibling of theirs, so that its task cannot stop them.
    pub(crate) async fn children_left_at_work(&self) -> Result<Vec<Self>> {
        let mut children = if matches!(self.status(), Running | Paused) { Vec::new() } else { self.children().await? };
        children.retain(|child| matches!(child.status(), Running | WaitingForConfirmation) || child.progress().pausing);
        Ok(children)
    }

    /// The sub-agent that has been given the task of this call.
    pub(crate) async fn child_with_task(&self, place: Place) -> Result<Option<Self>> {
        let key = self.key_of_task(place);
        Ok(self.children().await?.into_iter().find(|child| child.progress().request_keys.contains(&key)))
    }

    /// `None` if this run has stopped meanwhile. The call then stays open, and the next run goes on with it.
    pub(crate) async fn delegate(&self, spec: &Spec, assignment: Assignment<'_>) -> Result<Option<Report>> {
        if !self.is_running() {
            return Ok(None);
        }
        let child = match self.find_or_make_child(spec, &assignment).await? {
            Ok(child) => child,
            Err(why) => return Ok(Some(Report { id: None, words: Err(why) })),
        };
        let id = Some(child.conversation.id);
        let work = async {
            self.set_going(&child, &assignment).await?;
            self.wait_for(&child).await
        };
        tokio::select! {
            biased;
            () = child.conversation.deleted() => Ok(Some(Report { id, words: Err("The sub-agent was deleted.".into()) })),
            words = work => Ok(words?.map(|words| Report { id, words })),
        }
    }

    /// The inner error is for the model.
    async fn find_or_make_child(&self, spec: &Spec, assignment: &Assignment<'_>) -> Result<Result<Self, String>> {
        let children = self.conversation.children();
        let id = match assignment.resume.map(|name| (name, name.trim().parse().ok().filter(|id| children.contains(id))))
        {
            Some((_, Some(id))) => id,
            Some((name, None)) => return Ok(Err(format!("No earlier task has the id `{name}`."))),
            None => ConversationId(self.key_of_task(assignment.place).key),
        };
        if children.contains(&id) {
            return Ok(self.relative(id).await?.ok_or_else(|| "That sub-agent has been deleted.".to_owned()));
        }
        let Some(kind) = spec.sub_agents.iter().find(|kind| kind.name == assignment.name) else {
            let names: Vec<_> = spec.sub_agents.iter().map(|kind| kind.name.as_str()).collect();
            return Ok(Err(format!(
                "There is no sub-agent `{}`. The kinds are: {}.",
                assignment.name,
                names.join(", ")
            )));
        };
        let mut ancestor = self.clone();
        for depth in 1..=DEPTH {
            let Some(parent) = ancestor.parent().await? else { break };
            ancestor = parent;
            if depth == DEPTH {
                return Ok(Err(format!("Sub-agents may be nested only {DEPTH} deep. Do this task yourself.")));
            }
        }
        if children.len() >= MOST_CHILDREN {
            return Ok(Err(format!("An agent may start {MOST_CHILDREN} sub-agents. Resume one, or do this yourself.")));
        }
        let title = assignment.title.unwrap_or(&kind.name).chars().take(TITLE_CHARS).collect();
        let news = SubAgentNews { conversation_id: id, name: kind.name.clone(), title: Some(title), held: Vec::new() };
        let (setup, progress) = self.inheritance(kind)?;
        let parent = self.clone();
        self.core.shutdown.detached(async move { parent.make_child(news, setup, progress).await }).await.map(Ok)
    }

    fn inheritance(&self, kind: &SubAgent) -> Result<(Setup, Progress)> {
        let own = self.setup()?;
        let options = Options {
            sub_agent: Some(kind.name.clone()),
            max_iterations: kind.max_iterations.unwrap_or(own.options.max_iterations),
            max_budget_per_run: kind.max_budget_per_run,
            max_budget_per_task: None,
            autotitle: false,
            client_tools: Vec::new(),
            ..own.options.clone()
        };
        let Progress { confirmation, analyzer, .. } = self.progress();
        let progress =
            Progress { confirmation: kind.confirmation.unwrap_or(confirmation), analyzer, ..Progress::default() };
        Ok((Setup { options, unsupported: Vec::new(), ..(*own).clone() }, progress))
    }

    /// It exists before its parent names it, so one that is named and missing has been deleted.
    async fn make_child(&self, news: SubAgentNews, setup: Setup, progress: Progress) -> Result<Self> {
        let core = &self.core;
        let id = news.conversation_id;
        let _turn = core.turns.take(id.0).await;
        let child = match core.conversations.find(id).await? {
            Some(child) => child,
            None => {
                let target = core.runtimes.target_of(self.conversation.clone())?;
                let mut draft = core.conversations.draft(State {
                    id,
                    created_at: now(),
                    fingerprint: None,
                    execution_status: Idle,
                    title: news.title.clone(),
                    tags: Arc::default(),
                    forked_from: None,
                    parent: Some(self.conversation.id),
                    notices_before: Some(target.runtime.notice_count()),
                    agent: Some(progress),
                    ..(*self.conversation.snapshot().state).clone()
                })?;
                draft.set_setup(setup)?;
                lifecycle::insert_child(core, &target, draft).await?
            }
        };
        let mut change = match self.conversation.begin().await {
            Ok(change) => change,
            Err(deleted) => return lifecycle::delete_alone(core, &child).await.and(Err(deleted)),
        };
        if !change.progress().children.contains(&id) {
            change.progress().children.push(id);
            change.log(EventBody::SubAgent(news))?;
        }
        change.commit().await?;
        self.agents.of(child)
    }

    /// Gives it the task, or takes it up from whatever stopped it together with this run.
    async fn set_going(&self, child: &Self, assignment: &Assignment<'_>) -> Result<()> {
        let (own, its) = (self.setup()?, child.setup()?);
        if own.sealed != its.sealed {
            child
                .replace_setup(Setup { sealed: own.sealed.clone(), shown: own.shown.clone(), ..(*its).clone() })
                .await?;
        }
        let content = vec![Content::Text(assignment.prompt.to_owned())];
        let request_key = Some(self.key_of_task(assignment.place));
        child.send(NewMessage { content, sender: None, run: true, only_as_first: false, request_key }).await?;
        let goes_on = match child.status() {
            Idle | Paused => true,
            Error => !child.latest_error().await?.is_some_and(|error| is_own_failure(error.code)),
            WaitingForConfirmation => self.pass_on_verdict(child).await?,
            Running | Finished | Stuck => false,
        };
        match if goes_on { child.run().await } else { Ok(()) } {
            Err(error) if error.code == Code::Conflict => Ok(()),
            started => started,
        }
    }

    /// False if no person has yet been shown the calls that it now holds.
    async fn pass_on_verdict(&self, child: &Self) -> Result<bool> {
        let first = child.history().await?.pending.front().map(|call| call.place);
        let shown =
            self.progress().held_child.filter(|held| held.id == child.conversation.id && Some(held.call) == first);
        if let Some(reason) = shown.as_ref().and_then(|held| held.refusal.as_ref()) {
            child.reject(reason).await?;
        }
        Ok(shown.is_some())
    }

    async fn wait_for(&self, child: &Self) -> Result<Option<Result<String, String>>> {
        let mut ends = child.conversation.control.ends();
        let mut commands = self.conversation.control.commands();
        while self.is_running() {
            let status = child.status();
            self.count_spending_of(child).await?;
            match status {
                Finished => return Ok(Some(Ok(child.final_response().await?))),
                Stuck => return Ok(Some(Err("The sub-agent was stopped, because it kept repeating itself.".into()))),
                Error => {
                    let fatal = child.latest_error().await?.unwrap_or_else(|| (&Code::Internal.because("")).into());
                    if is_own_failure(fatal.code) {
                        return Ok(Some(Err(format!("The sub-agent stopped before its end: {}", fatal.detail))));
                    }
                    self.stop_with(EventBody::Error(fatal), Error, None).await?;
                }
                WaitingForConfirmation => self.ask_on_behalf_of(child).await?,
                // A person may have paused it by itself.
                Running | Paused | Idle => tokio::select! { _ = ends.changed() => {}, _ = commands.changed() => {} },
            }
        }
        Ok(None)
    }

    async fn ask_on_behalf_of(&self, child: &Self) -> Result<()> {
        let pending = child.history().await?.pending;
        let Some(first) = pending.front() else { return Ok(()) };
        let held = HeldSubAgent { id: child.conversation.id, call: first.place, refusal: None };
        let news = SubAgentNews {
            conversation_id: held.id,
            name: child.setup()?.options.sub_agent.clone().unwrap_or_default(),
            title: child.conversation.snapshot().state.title.clone(),
            held: pending.into_iter().map(|pending| pending.call).collect(),
        };
        self.stop_with(EventBody::SubAgent(news), WaitingForConfirmation, Some(held)).await
    }

    async fn stop_with(&self, why: EventBody, status: ExecutionStatus, held: Option<HeldSubAgent>) -> Result<()> {
        let Some(mut change) = self.begin_if_running().await? else { return Ok(()) };
        change.log(why)?;
        change.progress().held_child = held;
        change.set_status(status)?;
        change.commit().await?;
        // The calls that wait for its other sub-agents must learn of it.
        self.wake();
        Ok(())
    }

    pub(crate) async fn latest_error(&self) -> Result<Option<Fatal>> {
        let mut events = std::pin::pin!(self.conversation.clone().read_back(u64::MAX));
        while let Some(event) = events.try_next().await? {
            if let EventBody::Error(fatal) = event.body {
                return Ok(Some(fatal));
            }
        }
        Ok(None)
    }

    /// Its totals become one of ours. They are set and not added, so this may be done any number of times.
    pub(crate) async fn count_spending_of(&self, child: &Self) -> Result<()> {
        let its = child.progress();
        let add = |sum: Total, more: &Total| Total {
            cost: sum.cost + more.cost,
            tokens: sum.tokens.plus(more.tokens),
            ..sum
        };
        let model = its.totals.values().next().map(|total| total.model.clone()).unwrap_or_default();
        let total = its.totals.values().fold(Total { model, ..Total::default() }, add);
        let name = format!("task:{}", child.conversation.id);
        if its.totals.is_empty() || self.progress().totals.get(&name) == Some(&total) {
            return Ok(());
        }
        let mut change = self.conversation.begin().await?;
        let progress = change.progress();
        let counted = progress.totals.entry(name).or_default();
        // Another count may have overtaken this one.
        if total.tokens.prompt >= counted.tokens.prompt && total.cost >= counted.cost {
            progress.run.cost += total.cost - counted.cost;
            progress.run.unpriced = progress.run.unpriced.take().or(its.run.unpriced);
            *counted = total;
        }
        change.commit().await
    }

    /// Counts what this agent has spent against each of its ancestors, and gives a budget of theirs that is used up.
    pub(crate) async fn exhausted_budget_above(&self) -> Result<Option<lifeboat_protocol::Error>> {
        let mut exhausted = None;
        let mut child = self.clone();
        while let Some(parent) = child.parent().await? {
            parent.count_spending_of(&child).await?;
            exhausted = exhausted.or(decide::exhausted_budget(&parent.progress(), &parent.setup()?.options));
            child = parent;
        }
        Ok(exhausted)
    }
}
