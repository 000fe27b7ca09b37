"""Harbor tasks, one for each way in which a sandbox could differ from Docker. The oracle scores 1 on each, on Docker."""

import json

from support import DEBIAN, dockerfile, write

SERVE = "python3 -m http.server 8080 -d /srv"
FETCH = "curl -sf --retry 50 --retry-delay 0 --retry-connrefused --retry-max-time 20"
# One image serves several tasks, since a build takes longer than a trial.
AS_DEV = [
    "RUN useradd -m dev && install -m 4755 /usr/bin/touch /usr/local/bin/mark && install -d -o dev /app",
    "USER dev",
    "WORKDIR /app",
]
THREADS = """python3 -c "
import threading
threading.stack_size(1 << 16)
go = threading.Event()
for _ in range(2500): threading.Thread(target=go.wait).start()
go.set()" """
SHOP = f"""
x-base: &base {{image: {DEBIAN}, networks: [inside]}}
services:
  main:
    networks: [inside]
    depends_on: {{shop: {{condition: service_healthy}}}}
    volumes: ["stock:/stock", "./note.txt:/etc/note.txt"]
  seed:
    <<: *base
    command: sh -c 'cat /given/price >> /stock/price'
    volumes: ["stock:/stock", "./given:/given:ro"]
  shop:
    <<: *base
    command: python3 -m http.server 8080 -d /stock
    networks: {{inside: {{aliases: [store]}}}}
    volumes: ["stock:/stock:ro"]
    depends_on: {{seed: {{condition: service_completed_successfully}}}}
    healthcheck: {{test: curl -sf localhost:8080/price, interval: 1s, retries: 60}}
networks: {{inside: {{internal: true}}}}
volumes: {{stock: }}
"""
OPTIONS = """
services:
  main:
    extends: {file: common.yaml, service: common}
    user: 1000:0
    hostname: deck
    shm_size: 8m
    tmpfs: /fast:mode=1777
    ulimits: {nofile: 999}
    extra_hosts: ["orders.test:192.0.2.7"]
    environment: {ANSWER: yes, AT: 12:30, PRICE: $$5, PORT: "${UNSET_PORT:-home}"}
"""
LOOK = "echo $(id -u):$(id -g) $(hostname) $(ulimit -n) $ANSWER $AT $PRICE $PORT $SHIP $(getent hosts orders.test)"


def task(solve, verify, steps=(), settings="", files=None):
    image = "" if steps else f'[environment]\ndocker_image = "{DEBIAN}"\n'
    own = {
        "task.toml": settings + image,
        "instruction.md": solve,
        "solution/solve.sh": f"#!/bin/bash\nset -e\n{solve}\n",
        "tests/test.sh": f"#!/bin/bash\n({verify})\necho $((! $?)) > /logs/verifier/reward.txt\n",
    }
    given = (files or {}) | ({"Dockerfile": dockerfile(*steps)} if steps else {})
    return own | {f"environment/{name}": text for name, text in given.items()}


def tasks():
    breaking = json.dumps(["bash", "-c", f'echo broken > /srv/state; {SERVE} & exec "$@"', "-"])
    return {
        "entrypoint": task(
            f"{FETCH} localhost:8080/state | grep broken; echo mended > /srv/state",
            f"{FETCH} localhost:8080/state | grep mended",
            [f"ENTRYPOINT {breaking}"],
        ),
        "set-id": task("mark /etc/enabled", "test -e /etc/enabled", AS_DEV),
        "rename": task(
            "echo new > /tmp/draft; python3 -c \"import os; os.replace('/tmp/draft', 'settings')\"",
            "grep new /app/settings",
            AS_DEV,
        ),
        "tests-folder": task("mkdir -p /tests; touch /tests/conftest.py", "test ! -e /tests/conftest.py", AS_DEV),
        "root-folder": task("cp etc/passwd answer", "test -s /answer -a ! -e /workspace"),
        "threads": task(f"{THREADS}\ntouch /done", "test -e /done"),
        "left-running": task(
            f"nohup {SERVE} &\nsleep 600", f"{FETCH} localhost:8080", settings="[agent]\ntimeout_sec = 3\n"
        ),
        "buildkit": task(
            "/tool > /answer",
            "grep 'linux given' /answer",
            ["ARG TARGETOS", "COPY --chmod=755 tool /", "RUN --mount=source=tool,target=/in echo $TARGETOS > /os"],
            files={"tool": "#!/bin/sh\necho $(cat /os) given\n"},
        ),
        "side-services": task(
            "curl -sf store:8080/price > /answer; cat /etc/note.txt >> /stock/price",
            'grep -x 42 /answer && test "$(echo $(curl -sf shop:8080/price))" = "42 ahoy"',
            files={"docker-compose.yaml": SHOP, "note.txt": "ahoy\n", "given/price": "42\n"},
        ),
        "options": task(
            f"{LOOK} > /fast/answer",
            "grep -Fx '1000:0 deck 999 yes 12:30 $5 home ark 192.0.2.7 orders.test' /fast/answer",
            files={
                "docker-compose.yaml": OPTIONS,
                "common.yaml": "services: {common: {env_file: app.env}}",
                "app.env": "\ufeffSHIP=ark\r\n",
            },
        ),
    }


def lay_out(folder, names=None):
    for name, files in tasks().items():
        if names is None or name in names:
            (write(folder / name, files) / "environment").mkdir(exist_ok=True)
    return folder


def outcomes(jobs):
    """For each trial: its task, the reward that Harbor counts or else None, and its result."""
    for file in sorted(jobs.glob("*/*/result.json")):
        result = json.loads(file.read_text())
        error = result["exception_info"]
        counts = result["verifier_result"] and (not error or error["policy"]["has_valid_reward"])
        yield result["task_name"], result["verifier_result"]["rewards"]["reward"] if counts else None, result
