//! The callers who use a runtime's steps: they ask for one, rewind to one, take a rewind back, or fork from one.

use lifeboat_core::{Core, project_lifecycle};
use lifeboat_history::{Mark, Step};
use lifeboat_protocol::{
    Result, RuntimeId, Status,
    state::{ForkPoint, RuntimeSpec, RuntimeStatus},
};
use lifeboat_runtime::{Moment, Runtime};

use crate::{
    callers::keyed,
    containers::Fact,
    expected::StepFiles,
    world::{Millis, Shared, World},
};

impl World {
    /// When what the mark follows had ended, and when its caller knew that. `None` for an action that did not complete.
    fn times_of(&self, mark: &Mark) -> Option<(Millis, Millis)> {
        match *mark {
            Mark::Message { seq: sent_at, .. } => Some((sent_at, sent_at)),
            Mark::Action { id, .. } => {
                let job = self.work.job(id);
                let (answered_at, _) = job.answer.as_ref().filter(|(_, answer)| answer.status == Status::Completed)?;
                Some((job.ended_at? + 1, *answered_at))
            }
        }
    }

    /// A whole step, and what it must hold: all that came before its mark, and nothing of an action that was sent later.
    fn pick_step(&mut self, runtime: RuntimeId, steps: &[Step]) -> Option<(u64, StepFiles)> {
        let mut choices = Vec::new();
        for step in steps.iter().filter(|step| step.omission.is_none()) {
            choices.extend(step.all_marks().filter_map(|mark| self.times_of(mark)).map(|times| (step, times)));
        }
        let (step, (ended_at, known_at)) = self.chance.pick(&choices)?;
        let later = self.work.jobs_on(runtime).filter(|job| job.writes.is_some() && job.sent_at > known_at);
        let next_change = later.filter_map(|job| job.ended_at).min().unwrap_or(Millis::MAX);
        // A store that went back may have an action start twice, and a step follow either end.
        let is_known = !self.has_befallen(runtime, &[Fact::RolledBack]);
        let expected = &self.engine.sandbox(runtime).expected;
        let moments = if is_known { expected.moments_between(ended_at, next_change) } else { Vec::new() };
        Some((step.number, StepFiles { moments, is_inexact: step.is_inexact }))
    }
}

/// The simulated time stands in for the message's number, so that its step says when it was sent.
pub fn mark_message(core: &Core, shared: &Shared, runtime: RuntimeId) -> Result<()> {
    let now = shared.lock().now;
    shared.lock().log("a message asks for a step");
    core.runtimes.get(runtime).map(|runtime| runtime.mark_message(now, Default::default()))
}

async fn pick_step(shared: &Shared, runtime: &Runtime) -> Result<Option<(u64, StepFiles)>> {
    let steps = shared.in_turn(runtime.steps()).await?;
    Ok(shared.lock().pick_step(runtime.id(), &steps))
}

pub async fn rewind(core: &Core, shared: &Shared, id: RuntimeId) -> Result<()> {
    let runtime = core.runtimes.get(id)?;
    let mut next = pick_step(shared, &runtime).await?;
    while let Some((step, files)) = next {
        shared.lock().log(format_args!("a rewind to step {step} is asked for: {files:?}"));
        shared.lock().engine.sandbox(id).expected.steps.insert(step, files);
        let rewound = shared.in_turn(runtime.rewind(Moment::Step(step), None)).await;
        let mut world = shared.lock();
        let outcome = rewound.as_ref().map(|rewound| rewound.previous_step).map_err(|error| error.code);
        world.log(format_args!("the rewind to step {step} is answered: {outcome:?}"));
        let previous = rewound?.previous_step;
        let stored = world.engine.sandbox(id).expected.last_rewind.clone().filter(|(stored, _)| *stored == step);
        if stored.is_none() {
            world.violate(format_args!("the rewind to step {step} was answered, and never stored"));
        }
        let is_undone = !world.faults.are_over() && world.chance.percent(30);
        next = stored.filter(|_| is_undone).map(|(_, before)| (previous, before));
    }
    Ok(())
}

pub async fn fork_from_step(core: &Core, shared: &Shared, parent: RuntimeId) -> Result<()> {
    if let Some((step, files)) = pick_step(shared, &core.runtimes.get(parent)?).await? {
        let from = Some(ForkPoint { runtime_id: parent, action_id: None, step: Some(step) });
        shared.lock().add_fork(parent, RuntimeSpec { from, ..RuntimeSpec::default() }, files);
    }
    Ok(())
}

pub async fn fork_from_checkpoint(core: &Core, shared: &Shared, parent: RuntimeId) -> Result<()> {
    let asked_at = shared.lock().now;
    let was_stopped = core.runtimes.get(parent)?.record().status == RuntimeStatus::Stopped;
    let key = keyed(shared.lock().chance.id());
    let taken = shared
        .in_turn(project_lifecycle::checkpoint_runtime(core, core.runtimes.get(parent)?, Default::default(), key))
        .await?;
    let mut world = shared.lock();
    let mut moments = world.engine.sandbox(parent).expected.moments_between(asked_at, Millis::MAX);
    // A stopped runtime is not woken for it, so the checkpoint has the files that the store knows of.
    if was_stopped && world.has_befallen(parent, &[Fact::RolledBack]) {
        moments.clear();
    }
    let spec = RuntimeSpec { checkpoint: Some(taken.id), ..RuntimeSpec::default() };
    world.add_fork(parent, spec, StepFiles { moments, is_inexact: false });
    Ok(())
}
