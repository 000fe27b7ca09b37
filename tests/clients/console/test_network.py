"""A refusal by the network policy, and the button that allows the host."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect
from support import button, watch


def test_a_refused_host_is_shown_and_can_be_allowed(page, converse, tmp_path):
    (tmp_path / "chart").write_text("reef")
    with ThreadingHTTPServer(("127.0.0.2", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as origin:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        address = f"127.0.0.2:{origin.server_port}"
        conversation = converse(runtime={"network": {"allow": []}})
        watch(page, conversation)
        assert "not in the allowlist" in conversation.sh(f"curl -s http://{address}/chart")
        button(page, f"Allow {address}").click()
        expect(page.get_by_text("Allowed", exact=True)).to_be_visible()
        assert conversation.sh(f"curl -s http://{address}/chart") == "reef"
