// The bar above every view: home, whether the server answers, language, theme, and signing out.

import { session } from "../lib/api.js";
import { fill, h, patch } from "../lib/dom.js";
import { chooseLanguage, language, LANGUAGES, t, term } from "../lib/i18n.js";
import { badge, button, iconButton } from "../parts/controls.js";

const THEMES = ["auto", "light", "dark"];
const CHOICE = "lifeboat.theme";

function themeSwitch() {
  const node = h("span");
  function apply(theme) {
    document.documentElement.dataset.theme = theme;
    const next = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    patch(node, iconButton(theme, term("theme", theme), () => {
      localStorage.setItem(CHOICE, next);
      apply(next);
    }));
  }
  apply(THEMES.find((theme) => theme === localStorage.getItem(CHOICE)) ?? "auto");
  return node;
}

export function topBar(main) {
  const reach = h(".reach", { role: "status" });
  const signOut = iconButton("leave", t("bar.sign_out"), () => session.setKey(null));
  const others = Object.entries(LANGUAGES).filter(([code]) => code !== language);
  function draw() {
    signOut.hidden = !session.key;
    fill(reach, session.key && !session.reachable && badge("warn", t("bar.reconnecting")));
  }
  session.addEventListener("key", draw);
  session.addEventListener("reach", draw);
  draw();
  return h(
    "header.top-bar",
    button(null, t("bar.skip"), () => main.focus(), { class: "skip" }),
    h("a.brand", { href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "Lifeboat"),
    reach,
    h("a.button.quiet", { href: "docs/", target: "_blank", rel: "noopener" }, "API"),
    others.map(([code, name]) => button("globe", name, () => chooseLanguage(code), { class: "quiet", lang: code })),
    themeSwitch(),
    signOut,
  );
}
