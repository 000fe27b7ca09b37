// Asks for the server's key, and keeps it once the server has taken it.

import { ApiError, request, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { field } from "../parts/controls.js";

/** What a header can carry. */
const KEY = /^[ -~]+$/;

function complaint({ code, unreachable, message }) {
  if (unreachable) return t("problem.unreachable");
  return { unauthorized: t("sign_in.wrong"), forbidden: t("sign_in.runtime_key") }[code] ?? message;
}

export function signInView(signal) {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password", "aria-describedby": "refusal" });
  const refusal = h("p.refusal", { id: "refusal", role: "alert" }, session.expired && t("sign_in.expired"));
  async function onsubmit(event) {
    event.preventDefault();
    const key = input.value.trim();
    try {
      if (!KEY.test(key)) throw new ApiError({ code: "unauthorized" });
      await request("GET", "pool", { key, signal });
      session.setKey(key);
    } catch (error) {
      refusal.textContent = complaint(error);
      input.ariaInvalid = "true";
      input.select();
    }
  }
  const form = h(
    "form.card",
    { onsubmit },
    h("img", { src: "console/icon.svg", alt: "" }),
    h("h1", t("sign_in.title")),
    h("p.muted", t("sign_in.lead")),
    field(t("sign_in.key"), input),
    refusal,
    h("button.button.primary", t("sign_in.submit")),
    h("small.muted", t("sign_in.hint")),
  );
  document.title = "Lifeboat";
  return { node: h(".sign-in", form), show: () => input.focus() };
}
