//! Network policies. The only hosts are the tests' own, on loopback.

use lifeboat_tests::{
    Api, Context, Origins, Replied, Reply, Result, Sandbox, TestServer, Value, assert_contains, assert_has, docker,
    eventually, in_time, json, text,
};
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixtures::{set_mcp_servers, tool};

const TOKEN: &str = "token-7f3a-7f3a-7f3a";

async fn set(api: &Api, sandbox: &Sandbox, policy: Value) -> Result<Reply> {
    api.request(Method::PUT, &format!("{}/network", sandbox.runtime_path())).json(&policy).reply().await
}

#[tokio::test]
async fn real_tools_work_with_a_credential_that_is_nowhere_in_the_sandbox_through_failures_and_a_fork() -> Result<()> {
    let origins = Origins::start().await?;
    let Origins { plain, secure, .. } = &origins;
    let mut server = origins.server().start().await?;
    let credential = json!({"origin": secure, "header": "Authorization", "value": format!("Bearer {TOKEN}")});
    let network = json!({"allow": [plain, secure], "credentials": [credential]});
    let sandbox = server.conversation(json!({"network": network})).await?;
    let work = format!(
        "git clone -q https://{secure}/ship.git && git -C ship -c user.name=a -c user.email=a@a commit -qm Keel --allow-empty &&
        git -C ship push -q origin HEAD && python3 -m pip download -q --index-url https://{secure}/simple oar && ls oar-1.0* &&
        echo 'deb [trusted=yes] https://{secure}/ ./' >own.list && own='-o Dir::Etc::SourceList=/workspace/own.list -o Dir::Etc::SourceParts=-' &&
        apt-get $own -qq update && apt-cache $own show oar && curl -s http://{plain}/large | wc -c && curl -s https://{secure}/large | wc -c"
    );
    let printed = sandbox.sh(&work).await?;
    assert!(printed.contains("Package: oar") && printed.ends_with("67108864\n67108864"), "{printed}");
    assert_eq!(origins.answer_to(&sandbox).await?, format!("{plain} False"));
    let fronted = format!("curl -s -H 'Host: other.test' https://{secure}/who");
    assert_eq!(sandbox.sh(&fronted).await?, format!("{secure} True"));
    assert_contains!(sandbox.sh(&format!("curl -s -X TRACE https://{secure}/")).await?, "refused");
    let search = "grep -rla 'token-7f3[a]' /proc/[0-9]*/environ /.lifeboat /dev/.lifeboat* /etc /root /tmp /var /workspace; true";
    assert_eq!(sandbox.sh(search).await?, "");

    // What is read can be sent back, though it has no value.
    let mut shown = sandbox.runtime().await?["network"].take();
    assert_eq!(shown["credentials"], json!([{"origin": secure, "header": "Authorization"}]));
    shown["allow"] = json!([secure]);
    set(&server, &sandbox, shown).await?.ok()?;
    let checkpoint = server.post(&format!("{}/checkpoints", sandbox.runtime_path()), json!({})).await?.ok()?;
    sandbox.remove_container().await?;
    server.kill().await?;
    for name in ["lifeboat.db", "lifeboat.db-wal"] {
        assert!(!String::from_utf8_lossy(&std::fs::read(server.data_dir().join(name))?).contains(TOKEN));
    }
    server.restart().await?;
    let of_step = json!({"from": {"runtime_id": sandbox.runtime_id}, "network": {"allow": [secure]}});
    let of_step = server.runtime(of_step).await?;
    for it in [&sandbox, &of_step, &server.runtime(json!({"checkpoint": checkpoint["id"]})).await?] {
        assert_contains!(it.sh(&format!("git ls-remote https://{secure}/ship.git")).await?, "refs/heads");
        assert_contains!(origins.answer_to(it).await?, "not in the allowlist");
    }
    assert!(!server.output().contains(TOKEN));
    Ok(())
}

#[tokio::test]
async fn whatever_is_not_listed_gets_nowhere_and_is_told_why() -> Result<()> {
    let origins = Origins::start().await?;
    let server = origins.server().start().await?;
    // It never answers, and keeps each connection open.
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let port = silent.local_addr()?.port();
    let sandbox = server.conversation(json!({"network": {"allow": ["localhost"]}})).await?;
    assert_eq!(sandbox.sh("ls /sys/class/net/*/carrier").await?, "/sys/class/net/lo/carrier");
    let refused = sandbox.run(&format!("curl -s https://{}/", origins.secure)).await?;
    assert_contains!(refused["notes"].to_string(), &format!("refused {}: it is not in the allowlist", origins.secure));
    assert_has!(sandbox.until_logged("egress_denied").await?, {"host": "127.0.0.2", "entry": origins.secure});
    assert_contains!(sandbox.sh(&format!("curl -s --noproxy '' http://localhost:{port}/")).await?, "is not public");

    set(&server, &sandbox, json!({"allow": ["localhost", format!("127.0.0.1:{port}")]})).await?.ok()?;
    let through = format!("curl -s --noproxy '' --connect-to other.test:443:localhost:{port} https://other.test/");
    assert_contains!(sandbox.run(&through).await?["notes"].to_string(), "refused other.test");
    drop(silent.accept().await?);
    let held = json!({"kind": "run", "command": format!("curl -s --noproxy '' https://localhost:{port}/")});
    let held = sandbox.begin(held).await?;
    let _open = in_time("the connection", silent.accept()).await??;
    set(&server, &sandbox, json!({"allow": [origins.plain]})).await?.ok()?;
    assert_has!(sandbox.outcome(&held).await?, {"status": "completed", "exit_code": 35});

    for way in ["", "--proxytunnel"] {
        assert_has!(sandbox.run(&format!("curl -s {way} -o part http://{}/cut", origins.plain)).await?, {"exit_code": 56});
    }

    let flood = format!(
        "curl --no-progress-meter --parallel --parallel-immediate --parallel-max 300 'http://{}/who' 'http://refused[1-600].test/' | wc -l",
        origins.plain
    );
    assert_eq!(sandbox.sh(&flood).await?, "600");
    assert!(sandbox.logged("egress_denied").await?.len() <= 40);
    assert_has!(sandbox.runtime().await?, {"recoveries": 0});
    Ok(())
}

#[tokio::test]
async fn the_default_holds_for_side_services_too_and_a_runtimes_key_stays_under_the_ceiling() -> Result<()> {
    let origins = Origins::start().await?;
    let settings = format!(
        "[runtimes]\nidle_seconds = 1\n[network]\ndefault = ['@own']\nceiling = ['*.ship.test:443']\nsets.own = ['{}']",
        origins.plain
    );
    let server = origins.server().config(settings).start().await?;
    let sandbox = server.runtime(json!({"user": "nobody", "read_only": true})).await?;
    assert_contains!(origins.answer_to(&sandbox).await?, "False");
    assert_contains!(sandbox.sh("head -qn3 $SSL_CERT_FILE").await?, "CERTIFICATE");
    let own = server.with_key(text(&sandbox.runtime().await?, "key"));
    for (allow, status) in
        [(json!(["@own", "a.ship.test:443"]), 200), (json!(["a.ship.test"]), 403), (json!(["@public"]), 403)]
    {
        assert_eq!(set(&own, &sandbox, json!({"allow": allow})).await?.status, status, "{allow}");
    }
    for entry in ["https://ship.test", "@none"] {
        let refusal = server.post("/api/runtimes", json!({"network": {"allow": [entry]}})).await?;
        assert_contains!(refusal.problem(422, "invalid_request")?, entry);
    }
    eventually("waiting for connections is no use", async || Ok(sandbox.runtime().await?["status"] == "stopped"))
        .await?;
    assert_contains!(origins.answer_to(&sandbox).await?, "False");

    let service =
        |command: &str| json!({"runtime": {"container": {"command": ["sh", "-c", command]}}, "networks": {"deck": []}});
    let services = json!({"main": service("sleep 1000"), "web": service("python3 -m http.server 8000")});
    let project = server.post("/api/projects", json!({"services": services, "networks": {"deck": {}}})).await?.ok()?;
    let runtimes = server.items("/api/runtimes").await?;
    let main =
        runtimes.iter().find(|it| it["service"] == "main" && it["project_id"] == project["id"]).context("no main")?;
    let main = server.existing_runtime(text(main, "id"));
    main.sh("until curl -sf http://web:8000/ >/dev/null; do sleep 0.05; done").await?;
    assert_contains!(origins.answer_to(&main).await?, "False");
    let container = docker::inspect(&main.container().await?).await?;
    let joined = container["NetworkSettings"]["Networks"].as_object().context("no networks")?;
    assert_eq!(joined.len(), 1);
    for name in joined.keys() {
        let closed = json!({"com.docker.network.bridge.inhibit_ipv4": "true"});
        assert_has!(docker::inspect(name).await?, {"Internal": true, "Options": closed});
    }
    Ok(())
}

#[tokio::test]
async fn a_half_closed_tunnel_gets_its_answer_and_a_request_waits_for_the_next_server() -> Result<()> {
    const HALF_CLOSES: &str = r"
import socket
tunnel = socket.create_connection(('127.0.0.1', 61080))
tunnel.sendall(b'CONNECT ADDRESS HTTP/1.1\r\n\r\n')
answer = tunnel.makefile()
while answer.readline().strip(): pass
tunnel.sendall(b'ahoy')
tunnel.shutdown(socket.SHUT_WR)
print(answer.read())";
    let origins = Origins::start().await?;
    let shouter = tokio::net::TcpListener::bind("127.0.0.2:0").await?;
    let address = shouter.local_addr()?.to_string();
    let mut server = origins.server().start().await?;
    let sandbox = server.runtime(json!({"network": {"allow": [address, origins.plain]}})).await?;
    let cell = sandbox.begin(json!({"kind": "python", "code": HALF_CLOSES.replace("ADDRESS", &address)})).await?;
    let (mut connection, _) = in_time("the tunnel", shouter.accept()).await??;
    let mut heard = String::new();
    in_time("its end", connection.read_to_string(&mut heard)).await??;
    connection.write_all(heard.to_uppercase().as_bytes()).await?;
    drop(connection);
    assert_has!(sandbox.outcome(&cell).await?, {"output": "AHOY\n"});

    let container = sandbox.container().await?;
    let fetch = format!("until [ -e go ]; do sleep 0.02; done; curl -sv http://{}/who 2>trace", origins.plain);
    let fetch = sandbox.begin(json!({"kind": "run", "command": format!("touch trace; {fetch}")})).await?;
    sandbox.file_appears("trace").await?;
    server.kill().await?;
    let sent = "cd /workspace; touch go; until grep -q '> GET' trace; do sleep 0.02; done";
    docker::docker(&["exec", &container, "sh", "-c", sent]).await?;
    server.restart().await?;
    assert_has!(sandbox.outcome(&fetch).await?, {"exit_code": 0, "output": format!("{} False", origins.plain)});
    Ok(())
}

#[tokio::test]
async fn chromium_and_a_stdio_mcp_server_are_held_to_the_policy() -> Result<()> {
    let server = TestServer::docker().start().await?;
    // The browser takes no address of 127/8 to a proxy, so this origin is another sandbox.
    let origin = server.runtime(json!({})).await?;
    origin
        .sh("touch harbour; python3 -m http.server 80 2>/dev/null & until curl -s localhost; do sleep 0.05; done")
        .await?;
    let address = docker::address_of(&origin.container().await?).await?;
    let sandbox = server.runtime(json!({"image": docker::CHROMIUM, "network": {"allow": [address]}})).await?;
    for (host, seen) in [(address.as_str(), "harbour"), ("refused.test", "not in the allowlist")] {
        let url = format!("http://{host}/");
        let page =
            sandbox.act(json!({"kind": "browser", "steps": [{"do": "navigate", "url": url}, {"do": "tree"}]})).await?;
        assert_contains!(page.to_string(), seen);
        // It speaks no MCP, so what it printed is in the error.
        let fetcher =
            json!({"command": "sh", "args": ["-c", "echo $(curl -s $0 | grep -e harbour -e allowlist)", url]});
        set_mcp_servers(&sandbox, json!({"fetcher": fetcher})).await?;
        assert_contains!(text(&sandbox.act(tool("fetcher", "any")).await?["error"], "message"), seen);
    }
    Ok(())
}

#[tokio::test]
async fn a_fork_of_a_runtime_with_no_network_is_refused_a_policy() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let parent = server.runtime(json!({"network": "none"})).await?;
    let fork = json!({"from": {"runtime_id": parent.runtime_id}, "network": {"allow": []}});
    assert_contains!(server.post("/api/runtimes", fork).await?.problem(409, "conflict")?, "had none");
    Ok(())
}

#[tokio::test]
async fn the_local_engine_refuses_a_policy() -> Result<()> {
    let server = TestServer::builder().engine("local").start().await?;
    let refusal = server.post("/api/runtimes", json!({"network": {"allow": []}})).await?;
    assert_contains!(refusal.problem(501, "unsupported")?, "network.allow");
    Ok(())
}
