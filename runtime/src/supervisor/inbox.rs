//! What the supervisor does at once, at any time: take callers' commands and the guest's messages, and send actions.

use std::time::Duration;

use jiff::Timestamp;
use lifeboat_protocol::{
    Action, ActionId, Code, Error, Observation, Result, Scope, Status,
    message::{FromGuest, Start, ToGuest, Vitals},
    nature::{Effect, RunsIn},
    observation::Cause,
    state::RuntimeStatus,
};
use tokio::{sync::oneshot, time::Instant};
use tokio_util::sync::DropGuard;

use super::{Command, Supervisor, large_actions::Loaded, recover::Symptom};
use crate::{
    Joined, JournalMark, Submission,
    link::Link,
    policy::{
        pending::Settled,
        unsaved::{Unsaved, Work},
    },
    submission::Answer,
};

/// Whoever waits for an action's outcome.
pub struct Waiter {
    pub reply: oneshot::Sender<Answer>,
    pub scope: Scope,
    pub joined: Joined,
    pub unseen: bool,
    by_agent: bool,
    pub notices_before: u64,
    pub summary: String,
    /// `None` if it only reads.
    starts_processes: Option<bool>,
    starts_job: bool,
    pub save_wait: Option<Duration>,
}

/// An action that the server carries out itself.
pub struct ServerAction {
    pub waiter: Waiter,
    /// Dropping it cancels the action.
    wanted: Option<DropGuard>,
}

impl Supervisor {
    /// `inherited` is for an action that an earlier server accepted.
    pub fn accept(&mut self, submission: Submission, inherited: Option<JournalMark>, reply: oneshot::Sender<Answer>) {
        let waiter = self.waiter(&submission, reply);
        if inherited.is_some() {
            self.note_start(submission.id, &waiter);
        }
        let Submission { id, scope, action, large, working_dir, .. } = submission;
        if let Some(large) = large {
            self.large_actions.add(id, large);
        }
        let mut plan = self.world.settings.timeouts.plan(&action);
        plan.working_dir = working_dir;
        let term = self.world.settings.term;
        self.pending.accept(Start { id, attempt: 1, term, scope, action, plan }, inherited, waiter);
    }

    fn waiter(&self, submission: &Submission, reply: oneshot::Sender<Answer>) -> Waiter {
        let &Submission { scope, joined, unseen, by_agent, .. } = submission;
        let nature = submission.action.nature();
        Waiter {
            reply,
            scope,
            joined,
            unseen,
            by_agent,
            notices_before: self.record.notices.count(),
            summary: submission.summary.clone(),
            starts_processes: (nature.effect != Effect::Reads).then_some(nature.runs_in != RunsIn::Files),
            starts_job: matches!(submission.action, Action::JobStart(_)),
            save_wait: self.save_wait(submission),
        }
    }

    /// Tells the history that the action may be changing files from now on.
    fn note_start(&self, id: ActionId, waiter: &Waiter) {
        if let Some(starts_processes) = waiter.starts_processes {
            self.saver.update(|unsaved: &mut Unsaved| {
                unsaved.give_up_messages();
                unsaved.begin_work(id, Work { summary: waiter.summary.clone(), starts_processes }, Instant::now());
            });
        }
    }

    pub(super) fn has_actions(&self) -> bool {
        !self.pending.is_empty() || !self.server_actions.is_empty() || !self.held_answers.is_empty()
    }

    /// Handles the next command or message. Safe to cancel.
    pub(super) async fn attend(&mut self) {
        let awaits_save = self.link.is_some() && (!self.held_answers.is_empty() || self.awaits_message_step());
        let message = async {
            match &mut self.link {
                Some(link) => link.receive().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            message = message => self.handle_message(message),
            Some(command) = self.commands.recv() => self.handle_command(command),
            (id, loaded) = self.large_actions.next_loaded() => self.send_loaded(id, loaded),
            () = self.saver.ended_for_supervisor.notified(), if awaits_save => {}
        }
        self.dispatch();
    }

    /// Goes on attending during a long wait.
    pub(super) async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
            biased;
                done = &mut work => return done,
                () = self.attend() => {}
            }
        }
    }

    pub(super) fn handle_backlog(&mut self) {
        while let Ok(command) = self.commands.try_recv() {
            self.handle_command(command);
        }
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::Submit(submission, reply) => {
                self.accept(*submission, None, reply);
                self.listen_closely();
            }
            Command::BeginServerAction(submission, wanted, reply) => {
                let action = ServerAction { waiter: self.waiter(&submission, reply), wanted: Some(wanted) };
                self.note_start(submission.id, &action.waiter);
                self.server_actions.insert(submission.id, action);
                self.listen_closely();
            }
            Command::EndServerAction(observation) => {
                if let Some(action) = self.server_actions.remove(&observation.action_id) {
                    if observation.status == Status::Completed {
                        self.ladder.count_afresh();
                    }
                    self.deliver((action.waiter, *observation));
                }
            }
            Command::Cancel(id) if let Some(action) = self.server_actions.get_mut(&id) => drop(action.wanted.take()),
            Command::Acknowledge(id) => {
                self.pending.acknowledge(id);
                if self.record.notices.confirm(id) {
                    self.unsaved = true;
                    self.next_heartbeat = Instant::now();
                }
                // Without a link there is no need: the next guest offers the outcome again, and is answered then.
                if let Some(link) = &self.link {
                    link.send(&ToGuest::Acknowledge(id));
                }
            }
            Command::Cancel(id) => match self.pending.cancel(id) {
                Some(settled) => self.deliver(settled),
                // Each new link is told again.
                None if self.pending.contains(id) => self.link.iter().for_each(|link| link.send(&ToGuest::Cancel(id))),
                None => {}
            },
            Command::CloseScope(scope) => {
                self.record.notices.forget(scope);
                self.pass(ToGuest::CloseScope(scope));
            }
            Command::Pass(message) => self.pass(*message),
            Command::Look(run, typing, reply) => match (&self.link, self.record.status) {
                (Some(link), _) if self.fallback_for.is_none() => {
                    link.send(&ToGuest::Look(run, typing));
                    self.looks.insert(run, reply);
                }
                (_, RuntimeStatus::Stopped | RuntimeStatus::Failed) => drop(reply.send(None)),
                _ => {}
            },
            Command::Attend(run, attendance, reply) => match (&self.link, self.record.status) {
                (Some(link), _) if self.fallback_for.is_none() => {
                    let nonce = uuid::Uuid::now_v7().as_u64_pair().1;
                    link.send(&ToGuest::Attend { nonce, run, attendance });
                    self.attendants.retain(|_, waiting| !waiting.is_closed());
                    self.attendants.insert(nonce, reply);
                }
                (_, RuntimeStatus::Stopped | RuntimeStatus::Failed) => drop(reply.send(None)),
                _ => {}
            },
            Command::Alarm => self.next_heartbeat = Instant::now(),
            Command::BringOver(reply) if self.view.borrow().outage.is_some() => self.bringing_over.push(reply),
            Command::BringOver(reply) => drop(reply.send(Ok(()))),
            Command::Request(request) => {
                self.requests.push_back(request);
                self.listen_closely();
            }
        }
    }

    fn handle_message(&mut self, message: Option<FromGuest>) {
        match message {
            None => self.lose_link(Symptom::LinkBroke),
            Some(FromGuest::Finished(observation)) => {
                let id = observation.action_id;
                let succeeded = observation.status != Status::Interrupted;
                if let Some(settled) = self.pending.finish(*observation) {
                    self.note_own_work(&settled);
                    if succeeded {
                        self.ladder.count_afresh();
                        self.panics = 0;
                    }
                    self.deliver(settled);
                } else if self.pending.may_forget(id) {
                    self.pass(ToGuest::Acknowledge(id));
                }
            }
            Some(FromGuest::Pong(vitals)) => self.handle_vitals(vitals),
            Some(FromGuest::Epoch(epoch)) => {
                self.record.epoch = epoch;
                self.publish();
            }
            Some(FromGuest::Screen(run, screen)) => drop(self.looks.remove(&run).map(|reply| reply.send(screen))),
            Some(FromGuest::Drawn(nonce, drawn)) => drop(self.attendants.remove(&nonce).map(|reply| reply.send(drawn))),
            // The link deals with the rest.
            Some(_) => {}
        }
    }

    fn note_own_work(&mut self, (waiter, observation): &Settled<Waiter>) {
        let goes_on = waiter.starts_job || matches!(observation.status, Status::Running | Status::WaitingForInput);
        if goes_on && waiter.scope.is_none() && !std::mem::replace(&mut self.record.has_own_work, true) {
            self.unsaved = true;
            self.show();
        }
    }

    fn handle_vitals(&mut self, Vitals { busy, fault, usage, claims }: Vitals) {
        self.pongs += 1;
        if claims != self.record.claims {
            self.record.claims = claims;
            self.claims_unsaved = true;
            // They may be another server's, if this one is trying out a backup.
            self.note_use();
            self.show();
        }
        if let Some(usage) = usage {
            // Nobody waits for a sample, so nobody is woken.
            self.view.send_if_modified(|view| {
                view.usage.note(Timestamp::now(), self.record.generation, usage);
                false
            });
        }
        self.unsaved |= !busy && std::mem::take(&mut self.record.has_own_work);
        match fault {
            Some(fault) => self.lose_link(Symptom::Broken(fault)),
            None if busy => self.listen_closely(),
            None => {}
        }
    }

    pub(super) fn show_fault(&self, cause: Cause) {
        self.view.send_modify(|view| view.fault = Some((Instant::now(), cause)));
    }

    pub(super) fn take_link(&mut self) -> Option<Link> {
        self.saver.set_access(None);
        self.link.take()
    }

    pub(super) fn lose_link(&mut self, symptom: Symptom) {
        self.take_link();
        self.looks.clear();
        self.attendants.clear();
        self.symptom = Some(symptom);
    }

    fn pass(&mut self, message: ToGuest) {
        // Only a scope's latest secrets wait, so that they neither pile up nor arrive after newer ones.
        if let ToGuest::SetSecrets(scope, _) = &message {
            self.unsent.retain(|waiting| !matches!(waiting, ToGuest::SetSecrets(of, _) if of == scope));
        }
        match &self.link {
            Some(link) => link.send(&message),
            None => self.unsent.push(message),
        }
    }

    pub(super) fn dispatch(&mut self) {
        if !self.held_answers.is_empty() {
            self.release_saved_answers();
        }
        if self.link.is_some() {
            self.withhold_from_unwarned_agents();
            self.pending.withhold_misplaced().into_iter().for_each(|settled| self.deliver(settled));
        }
        let Some(link) = self.link.as_ref().filter(|_| self.may_dispatch()) else { return };
        let admitted = |id| admits(&self.fallback_for, id) && !self.large_actions.load(id, &self.world.memory);
        for start in self.pending.dispatch(&self.record.epoch, admitted) {
            self.pending.waiter(start.id).into_iter().for_each(|waiter| self.note_start(start.id, waiter));
            link.send(&ToGuest::Start(Box::new(start)));
        }
    }

    fn may_dispatch(&self) -> bool {
        !self.is_dispatch_held && !self.awaits_message_step()
    }

    /// An action that can no longer be sent is dropped from memory, and read again when it can.
    fn send_loaded(&mut self, id: ActionId, loaded: Result<Loaded>) {
        let Loaded { action, reservation } = match loaded {
            Ok(loaded) => loaded,
            Err(error) => {
                if let Some((waiter, observation)) = self.pending.cancel(id) {
                    self.deliver((waiter, Observation { error: Some(error.into()), ..observation }));
                }
                return;
            }
        };
        if self.link.is_some() {
            self.withhold_from_unwarned_agents();
        }
        let Some(link) = self.link.as_ref().filter(|_| self.may_dispatch()) else { return };
        let admitted = |due| due == id && admits(&self.fallback_for, id);
        let Some(outline) = self.pending.dispatch(&self.record.epoch, admitted).pop() else { return };
        let mut plan = self.world.settings.timeouts.plan(&action);
        plan.working_dir = outline.plan.working_dir.clone();
        self.pending.waiter(id).into_iter().for_each(|waiter| self.note_start(id, waiter));
        link.send(&ToGuest::Start(Box::new(Start { action, plan, ..outline })));
        link.hold_until_written(reservation);
    }

    /// An agent whose log went back in time would do its lost steps again. So its next change is not made, and the
    /// outcome brings it the notice.
    fn withhold_from_unwarned_agents(&mut self) {
        let notices = &self.record.notices;
        let is_unwarned = |waiter: &Waiter| {
            waiter.by_agent && !waiter.unseen && notices.owes(waiter.scope, waiter.joined, Cause::StoreRollback)
        };
        let why = || {
            Code::CutOff.because(
                "this was not run now, because it may have run before the server's records went back; check, and send \
                 it again if it is still needed",
            )
        };
        for settled in self.pending.withhold_changes(is_unwarned, why) {
            self.deliver(settled);
        }
    }

    /// Nobody is left waiting.
    pub(super) fn fail_all(&mut self, error: &Error) {
        self.handle_backlog();
        while !self.held_answers.is_empty() {
            self.release_first_answer(Some(error.detail.clone()));
        }
        for mut settled in self.pending.abandon(error) {
            self.tails.fill(&mut settled.1);
            self.deliver(settled);
        }
        for request in self.requests.drain(..) {
            request.refuse(error.clone());
        }
    }
}

/// A fallback guest gets only the actions that it was started for.
fn admits(fallback_for: &Option<Vec<ActionId>>, id: ActionId) -> bool {
    fallback_for.as_ref().is_none_or(|ids| ids.contains(&id))
}
