// A runtime's page: its conversations, its files and a terminal.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { poll } from "../lib/poll.js";
import { runtimeLink } from "../lib/routes.js";
import { button, statusBadge } from "../parts/controls.js";
import { conversationList } from "./conversation-list.js";
import { newConversation } from "./new-conversation.js";
import { deleteButton, runtimeFacts, workspace } from "./workspace.js";

export function runtimeView(signal, id) {
  const conversations = conversationList(signal, () => refresh());
  const page = workspace(signal, runtimeLink(id), { name: "conversations", node: h(".panel.padded", conversations.node) });
  const refresh = poll(signal, page.failure, async () => {
    const answers = [get(`runtimes/${id}`, {}, signal), get("usage", {}, signal), conversations.load({ runtime_id: id })];
    const [runtime, usage, overview] = await Promise.all(answers);
    conversations.draw(overview, []);
    page.draw({
      runtime,
      title: t("runtime.title", { id: shortId(id) }),
      badge: statusBadge(runtime.status),
      controls: [
        button("plus", t("new.title"), () => newConversation(id)),
        deleteButton(t("runtime.delete"), t("runtime.delete_warning"), `runtimes/${id}`),
      ],
      side: runtimeFacts(runtime, usage),
    });
  });
  return page;
}
