//! The values that are expected here are those that Compose 5.5 gives for the same files.

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::api::{ComposePlan, PlannedCopy, TaskFile};
use serde_json::{Value, json};

use super::*;

/// Answers the reader's questions as a client does. A name that ends in `/` is a folder.
fn plan(files: &[(&str, &str)]) -> Result<ComposePlan> {
    let compose_files = files.iter().filter(|(name, _)| name.starts_with("compose"));
    let compose_files = compose_files.map(|(name, _)| format!("/task/{name}")).collect();
    let mut request = ComposeRequest { compose_files, ..ComposeRequest::default() };
    loop {
        let needs = match read(&request)?.answer {
            ComposeAnswer::Plan(plan) => return Ok(*plan),
            ComposeAnswer::Needs(needs) => needs,
        };
        for path in needs.files.into_iter().chain(needs.paths) {
            let found = match files.iter().find(|(name, _)| path == format!("/task/{}", name.trim_end_matches('/'))) {
                Some((name, _)) if name.ends_with('/') => TaskFile::Folder,
                Some((_, text)) => TaskFile::File { base64: Some(BASE64_STANDARD.encode(text)) },
                None => TaskFile::Missing,
            };
            request.files.insert(path, found);
        }
        let value = |name: &str| (name == "SHIP").then(|| "ark".to_owned());
        request.variables.extend(needs.variables.iter().map(|name| (name.clone(), value(name))));
    }
}

fn main_runtime(files: &[(&str, &str)]) -> Value {
    json!(plan(files).unwrap().project.services["main"].runtime)
}

#[test]
fn values_mean_what_they_do_to_compose_however_the_file_was_saved() {
    let text = r#"x-a: &a {image: app, hostname: first}
x-b: &b {<<: *a, read_only: "yes"}
services:
  main:
    <<: *b
    hostname: own
    user: 1000:0
    mem_limit: 1.5GiB
    entrypoint: "sh -c 'x y' \"a\\$$b\" c\\ d #e && f; g"
    env_file: [app.env, {path: none.env, required: false}]
    environment: {A: yes, B: 12:30, C: 1.10, D: true, E: "${U:+x}${U-${V:-d}} $ $1 $$SHIP $SHIP $PORT", SHIP: , U: }
"#;
    let env_file = "export N=1 # c\nO=\"a\\nb $N \\$N\"\n\n# note\nP='$N\\n'\nQ: z\nR\nS=a#b $$ \nA=lost";
    for save in [str::to_owned as fn(&str) -> String, |text| format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let (text, env_file, dotenv) = (save(text), save(env_file), save("SHIP=raft\nPORT=home\n"));
        let spec = main_runtime(&[("compose.yaml", &text), ("app.env", &env_file), (".env", &dotenv)]);
        let env = json!({"A": "yes", "B": "12:30", "C": "1.1", "D": "true", "E": "d $ $1 $SHIP ark home", "N": "1",
            "O": "a\nb 1 $N", "P": "$N\\n", "Q": "z", "S": "a#b $", "SHIP": "ark"});
        assert_eq!(spec["env"], env);
        assert_eq!(spec["container"]["entrypoint"], json!(["sh", "-c", "x y", "a$b", "c d", "#e"]));
        let rest =
            [&spec["image"], &spec["user"], &spec["memory_mb"], &spec["read_only"], &spec["container"]["hostname"]];
        assert_eq!(json!(rest), json!(["app", "1000:0", 1536, true, "own"]));
    }
}

#[test]
fn a_later_file_is_laid_over_an_earlier_one() {
    let first = "services: {main: {image: a, command: [x, y], dns: 1.1.1.1, dns_search: [a], user: ann, \
                 environment: [A=1, B=1], volumes: ['/srv/a:/data:ro']}}";
    let second = "services: {main: {command: [z], dns: [8.8.8.8], dns_search: !override [b], user: !reset null, \
                  environment: {B: 2}, volumes: ['/srv/b:/data']}}";
    let spec = main_runtime(&[("compose.yaml", first), ("compose.more.yaml", second)]);
    let options = &spec["container"];
    assert_eq!(
        json!([options["command"], options["dns"], options["dns_search"], spec["user"], spec["env"]]),
        json!([["z"], ["1.1.1.1", "8.8.8.8"], ["b"], null, {"A": "1", "B": "2"}])
    );
    assert_eq!(options["host_mounts"], json!([{"source": "/srv/b", "path": "/data", "read_only": false}]));
}

#[test]
fn paths_in_an_included_or_extended_file_start_at_that_file() {
    let plan = plan(&[
        ("compose.yaml", "include: [db/db.yaml]\nservices: {main: {extends: {file: lib/base.yaml, service: base}}}"),
        ("db/db.yaml", "services: {db: {image: 'db:$TAG', volumes: ['./init:/init:ro', './a.conf:/a.conf']}}"),
        ("db/.env", "TAG=7"),
        ("db/init/", ""),
        ("db/a.conf", ""),
        ("lib/base.yaml", "services: {base: {build: {dockerfile: Other}, links: ['db:store']}, unused: {pid: host}}"),
    ])
    .unwrap();
    assert_eq!(plan.builds["main"].dockerfile, "/task/lib/Other");
    let db = &plan.project.services["db"];
    assert_eq!((db.runtime.image.as_deref(), &db.networks["default"][..]), (Some("db:7"), &["store".to_owned()][..]));
    let copies = [
        PlannedCopy::Folder { source: "/task/db/init".into(), volume: "./db/init".into() },
        PlannedCopy::File { source: "/task/db/a.conf".into(), service: "db".into(), path: "/a.conf".into() },
    ];
    assert_eq!((&plan.copies[..], plan.project.hold), (&copies[..], true));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (keys, words) in [
        ("pid: host", "service `main`: `pid` is not supported"),
        ("network_mode: 'service:db'", "service `main`: `network_mode: service:db` is not"),
        ("deploy: {replicas: 2}", "`deploy.replicas: 2` is not"),
        ("build: {ssh: [default]}", "`build.ssh` is not"),
        ("networks: {default: {ipv4_address: 10.0.0.2}}", "`networks.default.ipv4_address` is not"),
        ("security_opt: ['seccomp:own.json']", "`seccomp=own.json` is not"),
        ("depends_on: [main]", "wait for each other: main -> main"),
        ("depends_on: [db]", "service `main`: depends_on: there is no service `db`"),
        ("extends: main", "extend each other: main -> main"),
        ("volumes: ['../keys:/keys']", "service `main`: volumes: `../keys` is outside the task's folder"),
        ("volumes: ['~/.ssh:/keys']", "outside the task's folder"),
        ("env_file: /etc/environment", "service `main`: env_file: `/etc/environment` is outside"),
        ("build: ..", "service `main`: build: `..` is outside"),
        ("volumes: ['data:/data']", "the volume `data` is not declared"),
        ("user: '${WHO:?name one}'", "services.main.user: the variable WHO must be set: name one"),
        ("mem_limit: lots", "mem_limit: `lots` is not a size"),
        ("healthcheck: {interval: 5}", "healthcheck.interval: `5` is not a duration"),
    ] {
        let error = plan(&[("compose.yaml", &format!("services: {{main: {{image: a, {keys}}}}}"))]).unwrap_err();
        assert!(error.detail.contains(words), "{keys}: {error}");
    }
    let error = plan(&[("compose.yaml", "include: [b.yaml]"), ("b.yaml", "include: [compose.yaml]")]).unwrap_err();
    assert!(error.detail.ends_with("compose.yaml -> b.yaml -> compose.yaml"), "{error}");
}

#[test]
fn fuzz_compose_files() {
    let example = "x-a: &a {image: \"a:${SHIP:-$B}\", mem_limit: 1.5g}\nservices:\n  main:\n    <<: *a\n    command: a 'b c'\n    env_file: a.env\n    \
    volumes: [\"v:/a:ro\"]\n    healthcheck: {test: a, interval: 1m2s}\n    depends_on: [b]\n  b: {extends: main, depends_on: !reset []}\n\
    volumes: {v: }\n\0export A=\"b\\n${SHIP}\" # c\nB='d'\n";
    lifeboat_fuzz::text(&[example], |text| {
        let (compose, variables) = text.split_once('\0').unwrap_or((text, ""));
        if let Err(error) = plan(&[("compose.yaml", compose), ("a.env", variables)]) {
            assert_ne!(error.code, Code::Internal);
        }
    });
}
