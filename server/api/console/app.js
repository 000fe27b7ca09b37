// Shows the view that the address names, or the sign-in form.
//
// A view is a function that takes an AbortSignal, which ends its polls and sockets, and returns `{node, show}`.
// `show` gets the rest of the address, so a tab or a filter can change while a terminal or a draft lives on.

import { session } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { loadErrorCodes } from "./lib/i18n.js";
import { currentRoute } from "./lib/routes.js";
import { conversationView } from "./views/conversation.js";
import { overviewView } from "./views/overview.js";
import { runtimeView } from "./views/runtime.js";
import { signInView } from "./views/sign-in.js";
import { topBar } from "./views/top-bar.js";

const VIEWS = { overview: overviewView, conversations: conversationView, runtimes: runtimeView };

const main = h("main", { tabindex: -1 });
let current = null;

function navigate() {
  const route = currentRoute();
  const name = session.key ? `${route.view}/${route.id}` : "sign-in";
  if (current?.name !== name) {
    current?.lifetime.abort();
    const lifetime = new AbortController();
    const view = (session.key ? VIEWS[route.view] : signInView)(lifetime.signal, route.id);
    main.replaceChildren(view.node);
    main.scrollTop = 0;
    if (current) main.focus();
    current = { name, lifetime, view };
  }
  current.view.show(route);
}

async function start() {
  if (session.key) await loadErrorCodes();
  navigate();
}

document.body.append(topBar(main), main);
addEventListener("hashchange", navigate);
session.addEventListener("key", start);
session.addEventListener("reach", () => session.reachable && session.key && loadErrorCodes());
start();
