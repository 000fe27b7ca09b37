//! What a pod's status means.

use jiff::Timestamp;
use lifeboat_protocol::{Code, Error, observation::Cause};
use serde_json::Value;

use crate::{
    client::{items, text},
    objects::{SANDBOX, SETUP},
};

const KILLED_EXIT_CODE: i64 = 128 + 9;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PodState {
    Starting,
    Running,
    /// Its node does not answer, so it may or may not be running.
    Unreachable,
    Ended(Cause),
}

pub fn pod_state(pod: &Value) -> PodState {
    let status = &pod["status"];
    let state = state_of(pod, SANDBOX);
    let death = &state["terminated"];
    let disruption = condition(pod, "DisruptionTarget");
    let over = death.is_object() || matches!(text(&status["phase"]), "Succeeded" | "Failed");
    let disrupted_by = if disruption["status"] == "True" { text(&disruption["reason"]) } else { "" };
    // The kubelet changes the two together, unless a webhook has added a gate. The node controller changes only one.
    let ready = condition(pod, "Ready");
    let node_silent = ready["status"] == "False"
        && ready["reason"] != "ReadinessGatesNotReady"
        && condition(pod, "ContainersReady")["status"] == "True";
    if node_silent && !over {
        PodState::Unreachable
    } else if matches!(disrupted_by, "DeletionByTaintManager" | "DeletionByPodGC")
        || matches!(text(&status["reason"]), "NodeLost" | "NodeShutdown" | "Terminated")
    {
        PodState::Ended(Cause::NodeLost)
    } else if pod["metadata"]["deletionTimestamp"].is_string() || status["reason"] == "Evicted" {
        PodState::Ended(Cause::Removed)
    } else if over {
        PodState::Ended(match text(&death["reason"]) {
            "OOMKilled" if death["exitCode"] == KILLED_EXIT_CODE => Cause::Oom,
            // The node came back without it.
            "Unknown" | "ContainerStatusUnknown" => Cause::NodeLost,
            _ => Cause::Killed,
        })
    } else if state["running"].is_object() {
        PodState::Running
    } else {
        PodState::Starting
    }
}

/// For how many seconds its node has not answered, or has not confirmed its deletion.
pub fn silence(pod: &Value) -> Option<f64> {
    let unreachable = (pod_state(pod) == PodState::Unreachable).then(|| &condition(pod, "Ready")["lastTransitionTime"]);
    let times = unreachable.into_iter().chain([&pod["metadata"]["deletionTimestamp"]]);
    let since = times.filter_map(|time| text(time).parse::<Timestamp>().ok()).min()?;
    Some(Timestamp::now().duration_since(since).as_secs_f64())
}

/// The scheduler has had two wordings for a node that is free, and is not the volume's.
pub fn blames_volumes_node(reason: &str) -> bool {
    reason.contains("volume node affinity") || reason.contains("PersistentVolume's node affinity")
}

/// Has one of `waiting`, `running` and `terminated`, once the kubelet has spoken.
pub fn state_of<'a>(pod: &'a Value, container: &str) -> &'a Value {
    containers(pod).find(|status| status["name"] == container).map_or(&Value::Null, |status| &status["state"])
}

pub fn has_set_up(pod: &Value) -> bool {
    state_of(pod, SETUP)["terminated"]["exitCode"] == 0
}

/// Why a pod will never start, in Kubernetes' words.
pub fn failure(pod: &Value) -> Option<Error> {
    let of_container = |status: &Value| {
        let waiting = &status["state"]["waiting"];
        let ended = &status["state"]["terminated"];
        let reason = text(&waiting["reason"]);
        if reason.contains("Image") || matches!(reason, "RegistryUnavailable" | "SignatureValidationFailed") {
            return Some(Code::ImageUnavailable.because(format!("Kubernetes: {}", reason_text(waiting))));
        }
        let failed = ended["exitCode"].as_i64().is_some_and(|code| code != 0).then_some(ended);
        let state = failed.or(reason.ends_with("Error").then_some(waiting))?;
        let advice = match text(&state["message"]).contains("\"sh\"") {
            true => "; an image with no shell needs `[kubernetes] guest_image`",
            false => "",
        };
        let container = text(&status["name"]);
        Some(
            Code::EngineRefused
                .because(format!("the pod's container `{container}` failed: {}{advice}", reason_text(state))),
        )
    };
    let of_pod = || Code::EngineRefused.because(format!("the pod failed: {}", reason_text(&pod["status"])));
    containers(pod).find_map(of_container).or_else(|| (pod["status"]["phase"] == "Failed").then(of_pod))
}

/// Whether the kubelet has failed only because its node is busy, and will try again. Its back-off need not repeat the
/// cause, so that counts as the failure `before` it did.
pub fn is_held_up(pod: &Value, before: bool) -> bool {
    containers(pod).map(|status| &status["state"]["waiting"]).any(|waiting| {
        let says = |words| text(&waiting["message"]).contains(words);
        match text(&waiting["reason"]) {
            "ErrImagePull" => says("pull QPS exceeded"),
            "ImagePullBackOff" => before || says("pull QPS exceeded"),
            "CreateContainerError" => says("context deadline exceeded") || says("is reserved"),
            _ => false,
        }
    })
}

/// The scheduler's reason, while it has found no node.
pub fn unschedulable(pod: &Value) -> Option<String> {
    Some(condition(pod, "PodScheduled")).filter(|scheduled| scheduled["status"] == "False").map(reason_text)
}

/// The image that a probe ran, by its digest where that leads back to the repository that was `asked` for.
pub fn pinned_image(pod: &Value, asked: &str) -> String {
    let untagged = asked.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(asked, |(name, _)| name);
    // Not by its place: a webhook may have added containers.
    let id = containers(pod).find(|status| status["name"] == SETUP).map_or("", |status| text(&status["imageID"]));
    let same = |repository: &str| repository == untagged || repository.ends_with(&format!("/{untagged}"));
    let pinned = !id.contains("://") && id.split_once('@').is_some_and(|(repository, _)| same(repository));
    if pinned { id } else { asked }.to_owned()
}

/// Of anything with a `reason` and a `message`.
pub fn reason_text(state: &Value) -> String {
    format!("{}: {}", text(&state["reason"]), text(&state["message"]).trim())
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["status"]["initContainerStatuses"]).iter().chain(items(&pod["status"]["containerStatuses"]))
}

fn condition<'a>(pod: &'a Value, name: &str) -> &'a Value {
    items(&pod["status"]["conditions"]).iter().find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(state: Value, conditions: Value) -> Value {
        json!({"status": {"conditions": conditions, "containerStatuses": [{"name": SANDBOX, "state": state}]}})
    }

    #[test]
    fn a_pod_on_a_silent_node_has_not_ended_even_once_it_is_being_deleted() {
        let conditions = json!([
            {"type": "Ready", "status": "False"},
            {"type": "ContainersReady", "status": "True"},
            {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"},
        ]);
        let mut unreachable = pod(json!({"running": {}}), conditions);
        unreachable["metadata"] = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
        assert_eq!(pod_state(&unreachable), PodState::Unreachable);
        unreachable["status"]["phase"] = "Failed".into();
        assert_eq!(pod_state(&unreachable), PodState::Ended(Cause::NodeLost));
    }

    #[test]
    fn a_readiness_gate_is_not_taken_for_a_silent_node() {
        let conditions = json!([
            {"type": "Ready", "status": "False", "reason": "ReadinessGatesNotReady"},
            {"type": "ContainersReady", "status": "True"},
        ]);
        assert_eq!(pod_state(&pod(json!({"running": {}}), conditions)), PodState::Running);
    }

    #[test]
    fn a_busy_node_holds_a_pod_up_and_a_missing_image_does_not() {
        let mut held_up = false;
        for (reason, message, expected) in [
            ("ErrImagePull", "pull QPS exceeded", true),
            ("ImagePullBackOff", "Back-off pulling image", true),
            ("ErrImagePull", "context deadline exceeded", false),
            ("ImagePullBackOff", "Back-off pulling image", false),
            ("CreateContainerError", "context deadline exceeded", true),
            ("CreateContainerError", "no such user", false),
        ] {
            held_up = is_held_up(&pod(json!({"waiting": {"reason": reason, "message": message}}), json!([])), held_up);
            assert_eq!(held_up, expected, "{reason}: {message}");
        }
    }

    #[test]
    fn memory_is_blamed_only_for_a_guest_that_was_killed() {
        let ended = |code| pod_state(&pod(json!({"terminated": {"reason": "OOMKilled", "exitCode": code}}), json!([])));
        assert_eq!([ended(137), ended(0)], [PodState::Ended(Cause::Oom), PodState::Ended(Cause::Killed)]);
    }

    #[test]
    fn an_image_is_pinned_only_to_a_digest_that_another_node_could_pull() {
        let statuses = |id| json!([{"name": "a-sidecar", "imageID": "mesh@sha256:2"}, {"name": SETUP, "imageID": id}]);
        let pinned = |id, asked| pinned_image(&json!({"status": {"containerStatuses": statuses(id)}}), asked);
        assert_eq!(pinned("docker.io/library/python@sha256:1", "python:3"), "docker.io/library/python@sha256:1");
        assert_eq!(pinned("host:5000/app@sha256:1", "host:5000/app"), "host:5000/app@sha256:1");
        assert_eq!(pinned("docker.io/library/import-2026@sha256:1", "python:3"), "python:3");
        assert_eq!(pinned("sha256:1", "python:3"), "python:3");
    }
}
