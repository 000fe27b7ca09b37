//! The loss of a Kubernetes node.

use futures::future::try_join_all;
use lifeboat_tests::{
    Result, eventually,
    kubernetes::{cordon_first_node, cut_off_second_node, get, kubectl, until_second_node_is_ready},
    list,
};

use crate::stream::Stream;

/// Any stream may have its pod on that node, and so lose what is unsaved, as in a wipe.
pub async fn cut_off(target: &Stream, streams: &[Stream]) -> Result<()> {
    move_to_second_node(target).await?;
    let first_unsaved = try_join_all(streams.iter().map(Stream::first_unsaved_line)).await?;
    let cut = cut_off_second_node().await?;
    for (stream, first) in streams.iter().zip(first_unsaved) {
        // One more, for an answer that was on its way.
        stream.wiped.borrow_mut().push(first..=stream.position() + 1);
    }
    try_join_all(streams.iter().map(Stream::first_unsaved_line)).await?;
    drop(cut);
    until_second_node_is_ready().await
}

async fn move_to_second_node(stream: &Stream) -> Result<()> {
    let pods = format!("--selector=lifeboat.runtime={}", stream.sandbox.runtime_id);
    let _cordon = cordon_first_node().await?;
    kubectl(&["delete", "pods", &pods, "--field-selector=spec.nodeName=localhost"]).await?;
    eventually("the pod is on the second node", async || {
        let there = get(&["pods", &pods, "--field-selector=spec.nodeName=second,status.phase=Running"]).await?;
        Ok(!list(&there, "items").is_empty())
    })
    .await
}
