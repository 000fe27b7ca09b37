//! Builds, entrypoints, and the options of `docker run`.

use lifeboat_tests::{
    Api, Replied, Result, Value, assert_contains, assert_has,
    docker::BUSYBOX,
    eventually, json,
    kubernetes::{PUSHED_BUSYBOX, get},
    text,
};
use reqwest::Method;

use crate::{settings, start, with_registry};

/// The last line of the answer.
async fn build(server: &Api, query: &str, steps: &str) -> Result<Value> {
    let recipe = format!("FROM {BUSYBOX}\n{steps}");
    let mut archive = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(recipe.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, "Dockerfile", recipe.as_bytes())?;
    let reply =
        server.request(Method::POST, &format!("/api/images?{query}")).body(archive.into_inner()?).reply().await?;
    Ok(serde_json::from_str(reply.text().lines().last().unwrap_or_default())?)
}

#[tokio::test]
async fn a_built_image_is_pushed_and_its_entrypoint_runs_in_each_pod() -> Result<()> {
    let (server, _node) = start(with_registry().await?).await?;
    let steps = r#"RUN cat /proc/sys/kernel/random/uuid >/build
        ENTRYPOINT ["sh", "-c", "echo $0 >>/starts; exec sleep 600"]
        CMD ["ahoy"]"#;
    let built = build(&server, "", steps).await?;
    assert_has!(built, {"kind": "image"});
    let name = text(&built, "name");
    assert_has!(server.get(&format!("/api/images?name={name}")).await?.ok()?, {"name": name});
    let spec = json!({"image": name, "as_docker": true});
    let sandbox = server.runtime(spec.clone()).await?;
    sandbox.file_appears("/starts").await?;
    let first_build = sandbox.sh("cat /build").await?;
    sandbox.saved().await?;

    // A forced build is for new runtimes alone.
    assert_has!(build(&server, "force=true", steps).await?, {"name": name});
    assert_ne!(server.runtime(spec).await?.sh("cat /build").await?, first_build);
    sandbox.remove_container().await?;
    assert_eq!(sandbox.sh("cat /build").await?, first_build);
    eventually("the entrypoint runs again", async || Ok(sandbox.download("/starts").await?.text() == "ahoy\nahoy\n"))
        .await?;

    assert_contains!(build(&server, "", "RUN echo no such tool; false").await?.to_string(), "no such tool");
    server.get(&format!("/api/images?name={PUSHED_BUSYBOX}:absent")).await?.problem(404, "not_found").map(drop)
}

#[tokio::test]
async fn an_entrypoint_that_no_registry_shows_is_refused_unless_it_is_stated() -> Result<()> {
    let (server, _node) = start(with_registry().await?).await?;
    let unlisted = "127.0.0.1:1/unlisted";
    let mut tag = tokio::process::Command::new("ctr");
    tag.args(["--namespace=k8s.io", "images", "tag", "--force"]);
    lifeboat_tests::output(tag.args([format!("docker.io/{BUSYBOX}:latest"), format!("{unlisted}:latest")])).await?;
    let mut spec = json!({"image": unlisted, "as_docker": true});
    let refusal = server.post("/api/runtimes", spec.clone()).await?;
    assert_contains!(refusal.problem(422, "image_unavailable")?, "container.entrypoint");
    spec["container"] = json!({"entrypoint": ["touch", "/ran"]});
    server.runtime(spec).await?.file_appears("/ran").await?;

    let without_builder = settings().start().await?;
    assert_contains!(build(&without_builder, "", "").await?.to_string(), "`[kubernetes] builder`");
    Ok(())
}

#[tokio::test]
async fn the_options_that_a_pod_has_apply_and_the_others_are_refused_by_name() -> Result<()> {
    let (server, _node) = start(with_registry().await?).await?;
    let spec = |container| json!({"image": PUSHED_BUSYBOX, "as_docker": true, "container": container});
    let sandbox = server
        .runtime(spec(json!({
            "hostname": "deck", "extra_hosts": ["orders.test:192.0.2.7"], "dns": ["192.0.2.53"], "shm_bytes": 8 << 20,
            "tmpfs": {"/fast": "size=4m"}, "sysctls": {"net.ipv4.ip_unprivileged_port_start": "77"},
            "memory_reservation_bytes": 16 << 20,
        })))
        .await?;
    let look = "echo $(hostname; grep orders /etc/hosts; grep nameserver /etc/resolv.conf; \
                df -k /dev/shm /fast | awk 'NR > 1 { print $2 }'; cat /proc/sys/net/ipv4/ip_unprivileged_port_start)";
    assert_eq!(sandbox.sh(look).await?, "deck 192.0.2.7 orders.test nameserver 192.0.2.53 8192 4096 77");
    let pod = get(&["pod", &sandbox.container().await?]).await?;
    assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["memory"], "16777216");

    for (container, status, code, words) in [
        (json!({"memory_swap_bytes": 1 << 30}), 501, "unsupported", "memory_swap_bytes"),
        (json!({"tmpfs": {"/fast": "uid=5"}}), 501, "unsupported", "uid=5"),
    ] {
        assert_contains!(server.post("/api/runtimes", spec(container)).await?.problem(status, code)?, words);
    }
    Ok(())
}
