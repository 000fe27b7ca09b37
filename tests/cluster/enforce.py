"""Stands in for a network plugin that enforces NetworkPolicy, which Debian and conda-forge lack.

On the first node, it knows the rules that name pods by their labels, and takes any other rule to allow everything. Like a
real plugin, it lags behind a pod's start. It passes over a server's pods if the file `unenforced/INSTANCE` exists.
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


def selects(selector, namespace, pod):
    labels = pod["metadata"].get("labels", {})
    return pod["metadata"]["namespace"] == namespace and selector.get("matchLabels", {}).items() <= labels.items()


def allowed_peers(pod, direction, pods, policies):
    """The addresses that a pod may have dealings with in one direction, or None for all."""
    namespace = pod["metadata"]["namespace"]
    own = [it["spec"] for it in policies if selects(it["spec"]["podSelector"], it["metadata"]["namespace"], pod)]
    own = [spec for spec in own if direction in spec["policyTypes"]]
    rules = [rule for spec in own for rule in spec.get(direction.lower(), [])]
    peers = [peer for rule in rules for peer in rule.get("to") or rule.get("from") or [{}]]
    if not own or any(peer.keys() != {"podSelector"} for peer in peers):
        return None
    return [it["status"]["podIP"] for it in pods if any(selects(peer["podSelector"], namespace, it) for peer in peers)]


def table(pods, policies):
    lines = ["*mangle", ":Egress - [0:0]", ":Ingress - [0:0]"]
    for pod in pods:
        if Path("unenforced", pod["metadata"].get("labels", {}).get("lifeboat.instance", "none")).exists():
            continue
        for direction, own, other in ("Egress", "-s", "-d"), ("Ingress", "-d", "-s"):
            if (peers := allowed_peers(pod, direction, pods, policies)) is not None:
                rule = f"-A {direction} {own} {pod['status']['podIP']}"
                lines += [f"{rule} {other} {peer} -j RETURN" for peer in peers] + [f"{rule} -j DROP"]
    return "\n".join([*lines, "COMMIT\n"])


for chain in "Egress", "Ingress":
    for command in f"-N {chain}", f"-A PREROUTING -m conntrack --ctstate NEW -j {chain}":
        subprocess.run(["iptables", "--wait", "-t", "mangle", *command.split()], check=True)
applied = None
while True:
    time.sleep(0.5)
    try:
        pods, policies = listed("api/v1/pods"), listed("apis/networking.k8s.io/v1/networkpolicies")
    except OSError:
        continue
    wanted = table([pod for pod in pods if "podIP" in pod["status"]], policies)
    if wanted != applied:
        subprocess.run(["iptables-restore", "--wait", "--noflush"], input=wanted, text=True, check=True)
        applied = wanted
