//! Which of a runtime's containers is its own.
//!
//! That one has the runtime's name. A successor has another until it is seen to work, and only then is the old
//! container removed.

use bollard::{
    models::{ContainerInspectResponse, ContainerStateStatusEnum as Status},
    query_parameters::RenameContainerOptions,
};
use lifeboat_protocol::{Code, Result, RuntimeId};
use lifeboat_runtime::engine::{ContainerPlan, Purpose};

use crate::{Daemon, client::Answer, names};

impl Daemon {
    /// A name that `create` may take from whatever container has it.
    pub(crate) async fn name_for(&self, plan: &ContainerPlan<'_>) -> Result<String> {
        let successor = names::successor(plan.runtime);
        Ok(match plan.purpose {
            Purpose::First => names::container(plan.runtime),
            Purpose::Bare => names::bare_container(plan.runtime),
            // It took over, but could not be renamed.
            Purpose::Replace(old) if self.find_container(old).await?.is_some_and(|old| is_named(&old, &successor)) => {
                names::container(plan.runtime)
            }
            Purpose::Replace(_) => successor,
        })
    }

    pub(crate) async fn keep_only(&self, runtime: RuntimeId, container: &str) -> Result<()> {
        let kept = self.find_container(container).await?.filter(|kept| !is_going(kept));
        let kept = kept.ok_or_else(|| Code::NotFound.because(format!("the container {container} is gone")))?;
        let name = names::container(runtime);
        for other in [&name, &names::successor(runtime), &names::bare_container(runtime)] {
            if !is_named(&kept, other) {
                self.remove_leftover(other).await?;
            }
        }
        if !is_named(&kept, &name) {
            let api = self.client.api().await?;
            api.quick.rename_container(container, RenameContainerOptions { name }).await.to("rename the container")?;
        }
        Ok(())
    }

    pub(crate) async fn current(&self, runtime: RuntimeId) -> Result<Option<String>> {
        let Some(found) = self.find_container(&names::container(runtime)).await? else { return Ok(None) };
        let labels = found.config.as_ref().and_then(|config| config.labels.as_ref());
        let is_ours = labels.and_then(|labels| labels.get(names::INSTANCE)) == Some(&self.names.instance);
        let has_worked = status(&found) != Some(Status::CREATED) && !is_going(&found);
        Ok(found.id.filter(|_| is_ours && has_worked))
    }

    /// By its id or its name.
    pub(crate) async fn find_container(&self, container: &str) -> Result<Option<ContainerInspectResponse>> {
        self.client.api().await?.quick.inspect_container(container, None).await.found("inspect a container")
    }
}

fn is_named(container: &ContainerInspectResponse, name: &str) -> bool {
    container.name.as_deref().is_some_and(|own| own.trim_start_matches('/') == name)
}

fn status(container: &ContainerInspectResponse) -> Option<Status> {
    container.state.as_ref()?.status
}

fn is_going(container: &ContainerInspectResponse) -> bool {
    matches!(status(container), Some(Status::REMOVING | Status::DEAD))
}
