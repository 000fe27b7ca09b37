"""However long the log is, the page holds a window on it. The events are made up, as real ones would take minutes."""

import json
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect
from support import button, signed_in, until, watch

EVENTS, BURST = 10_000, 300
MOST_ENTRIES, MOST_ELEMENTS = 250, 5_000
TOP_OF = "node => node.getBoundingClientRect().top"


class LongLog:
    """Stands in for a conversation's log: its first action and observation over and over, each pair numbered."""

    def __init__(self, page, conversation):
        conversation.sh("echo sample")
        self.samples = [*conversation.events("observation"), *conversation.events("action")]
        self.length, self.served, self.socket = EVENTS, 0, None
        self.asked_about = []
        self.snapshot = conversation.state()
        page.route("**/api/conversations?*", lambda route: route.fulfill(json=[self.snapshot | {"last_seq": EVENTS}]))
        page.route("**/log?*", self.serve)
        page.route("**/changes?*", self.serve_changes)
        page.route_web_socket("**/log/socket?*", lambda socket: setattr(self, "socket", socket))

    def event(self, seq):
        number = (seq + 1) // 2
        numbered = json.dumps(self.samples[seq % 2]).replace("sample", f"step-{number}")
        return json.loads(numbered) | {"seq": seq, "action_id": str(number)}

    def serve(self, route):
        query = parse_qs(urlsplit(route.request.url).query)
        after, limit = (int(query[name][0]) for name in ("after", "limit"))
        items = [self.event(seq) for seq in range(after + 1, min(after + limit, self.length) + 1)]
        self.served += len(items)
        route.fulfill(json={"items": items})

    def serve_changes(self, route):
        self.asked_about += parse_qs(urlsplit(route.request.url).query)["action_id"]
        route.fulfill(json={"items": [{"path": "/note", "change": "modified"}]})

    def grow(self, count):
        for _ in range(count):
            self.length += 1
            self.socket.send(json.dumps(self.event(self.length)))


def steps(page):
    """The numbers of the commands on the page, which must be few and have no gap."""
    numbers = [int(text.removeprefix("echo step-")) for text in page.locator(".subject").all_text_contents()]
    assert numbers == list(range(numbers[0], numbers[-1] + 1)) and len(numbers) <= MOST_ENTRIES
    assert page.locator("*").count() <= MOST_ELEMENTS
    return numbers


def test_ten_thousand_events_stay_a_window_that_follows_or_holds_still(own_window, converse):
    page, conversation = signed_in(own_window()), converse()
    log = LongLog(page, conversation)
    watch(page, conversation)
    scroller, last = page.get_by_role("log"), page.locator(".entry").last
    expect(last).to_contain_text(f"step-{EVENTS // 2}")
    expect(last).to_be_in_viewport()
    assert log.served < EVENTS / 20
    expect(last).to_contain_text("1 file changed")
    assert len(set(log.asked_about)) == len(log.asked_about) < 10

    def scroll_to_the_top():
        first = steps(page)[0]
        reading = page.get_by_text(f"echo step-{first}", exact=True)
        place = reading.evaluate("node => (node.closest('[role=log]').scrollTop = 0, node.getBoundingClientRect().top)")
        until(lambda: steps(page)[0] < first)
        assert abs(reading.evaluate(TOP_OF) - place) < 2
        return reading, place

    for _ in range(4):
        reading, place = scroll_to_the_top()
    assert steps(page)[-1] < EVENTS // 2

    later = page.locator(".edge").last
    log.grow(BURST)
    expect(later).to_have_text(f"Later events ({log.length - 2 * steps(page)[-1]})")
    assert abs(reading.evaluate(TOP_OF) - place) < 2
    end = steps(page)[-1]
    scroller.evaluate("node => node.scrollTop = node.scrollHeight")
    until(lambda: steps(page)[-1] > end)

    button(page, "Jump to the latest").click()
    log.grow(BURST)
    expect(last).to_contain_text(f"step-{log.length // 2}")
    expect(last).to_be_in_viewport()
    steps(page)
