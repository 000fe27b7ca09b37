"""Stands in for a network plugin that enforces NetworkPolicy, which Debian and conda-forge lack.

It drops all that a pod sends if policies of the type Egress select it and none has a rule. Like a real plugin, it lags
behind a pod's start. It passes over the pods of a server for which the file `unenforced/INSTANCE` exists.
"""

import json
import ssl
import subprocess
import time
import urllib.request
from pathlib import Path

TOKEN = Path("tokens.csv").read_text().partition(",")[0]
TLS = ssl.create_default_context(cafile="tls.crt")


def listed(path):
    request = urllib.request.Request(f"https://10.99.0.1/{path}", headers={"Authorization": f"Bearer {TOKEN}"})
    with urllib.request.urlopen(request, context=TLS, timeout=60) as answer:
        return json.load(answer)["items"]


def is_closed(pod, policies):
    labels = pod["metadata"].get("labels", {})
    specs = [policy["spec"] for policy in policies if policy["metadata"]["namespace"] == pod["metadata"]["namespace"]]
    own = [spec for spec in specs if spec["podSelector"].get("matchLabels", {}).items() <= labels.items()]
    rules = [spec.get("egress") for spec in own if "Egress" in spec["policyTypes"]]
    return rules and not any(rules) and not Path("unenforced", labels.get("lifeboat.instance", "none")).exists()


subprocess.run("iptables -t raw -N closed && iptables -t raw -A PREROUTING -j closed", shell=True, check=True)
applied = None
while True:
    time.sleep(0.5)
    try:
        pods, policies = listed("api/v1/pods"), listed("apis/networking.k8s.io/v1/networkpolicies")
    except OSError:
        continue
    closed = {pod["status"]["podIP"] for pod in pods if "podIP" in pod["status"] and is_closed(pod, policies)}
    if closed != applied:
        table = "*raw\n:closed - [0:0]\n" + "".join(f"-A closed -s {address} -j DROP\n" for address in closed)
        subprocess.run(["iptables-restore", "--wait", "--noflush"], input=f"{table}COMMIT\n", text=True, check=True)
        applied = closed
