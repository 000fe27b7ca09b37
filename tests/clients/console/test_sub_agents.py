"""Sub-agents, hooks, and what an agent lacks."""

from model import call, say, terminal
from playwright.sync_api import expect
from support import button, entries, send, status, watch


def test_a_sub_agents_call_is_confirmed_in_full_and_its_page_is_a_click_away(page, converse, model):
    conversation = converse(
        agent=model.agent() | {"tools": [{"name": "task_tool_set"}, {"name": "browser_tool_set"}]},
        agent_definitions=[{"name": "hand", "tools": ["terminal"], "permission_mode": "always_confirm"}],
        hook_config={"stop": [{"hooks": [{"command": "exit 1"}]}]},
    )
    watch(page, conversation)
    task = call("task", prompt="Haul.", subagent_type="hand", description="<b>Haul</b>")
    model.play(task, terminal("echo hauled"), say("It is hauled."), say("Done."))
    send(page, "Go.")
    expect(entries(page, "left_out")).to_contain_text("has no Chromium")
    expect(entries(page, "confirmation")).to_contain_text("echo hauled")
    button(page, "Allow").click()
    expect(status(page)).to_have_text("Finished")
    expect(entries(page, "call")).to_contain_text("It is hauled.")
    expect(entries(page, "hook")).to_contain_text("A Stop hook gave no verdict")
    entries(page, "sub_agent").first.get_by_role("link", name="<b>Haul</b> · hand").click()
    expect(entries(page, "action")).to_contain_text("hauled")
    expect(page.locator(f"dd a[href$='{conversation.id}']")).to_be_visible()
