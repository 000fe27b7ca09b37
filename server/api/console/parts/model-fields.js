// The fields that choose a model: a saved profile, or a name with its key.

import { get, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { field, given, textInput } from "./controls.js";

/** `current` is the `llm` that is to be changed, if any. */
export function modelFields({ current, hint, onchange = () => {} }) {
  const profile = h("select", { onchange: draw }, h("option", { value: "" }, t("model.other")));
  const model = textInput({ placeholder: "anthropic/claude-sonnet-4-5", value: current?.model, oninput: draw });
  const apiKey = textInput({ type: "password", autocomplete: "new-password", placeholder: current && t("model.same_key") });
  const baseUrl = textInput({ type: "url", value: current?.base_url, placeholder: t("new.base_url_hint") });
  const saveAs = textInput({ placeholder: t("model.save_hint"), pattern: "[A-Za-z0-9][\\w.\\-]{0,63}" });
  const ofProfiles = h("fieldset", { disabled: true }, field(t("model.profile"), profile));
  const ofKey = h("fieldset", field(t("new.api_key"), apiKey));
  const details = h("fieldset.pair", field(t("new.base_url"), baseUrl), !current && field(t("model.save"), saveAs));
  const typed = h("fieldset", h(".pair", field(t("new.model"), model, hint), ofKey), details);
  const isChosen = () => Boolean(profile.value || given(model));

  function draw() {
    typed.disabled = Boolean(profile.value);
    ofKey.disabled = details.disabled = !given(model);
    onchange(isChosen());
  }

  // Without the list, a model can still be typed.
  get("profiles").then(({ profiles, active_profile: active }) => {
    profile.prepend(...profiles.map(({ name, model }) => h("option", { value: name }, `${name} · ${model}`)));
    ofProfiles.disabled = !profiles.length;
    profile.value = (!given(model) && (active ?? profiles[0]?.name)) || "";
    draw();
  }, console.error);
  ofKey.disabled = details.disabled = !current;

  return {
    nodes: [ofProfiles, typed],
    isChosen,
    /** For a new agent. A profile's key comes sealed, so this page never holds it. */
    async llm() {
      if (profile.value) return (await (await request("GET", `profiles/${profile.value}`, { headers: { "x-expose-secrets": "encrypted" } })).json()).config;
      const llm = { model: given(model), api_key: given(apiKey), base_url: given(baseUrl) };
      if (given(saveAs)) await request("POST", `profiles/${given(saveAs)}`, { body: { llm } });
      return llm;
    },
    /** For one that exists. Its address is shown without any password, so it is sent only if it was edited. */
    change() {
      if (profile.value) return { profile: profile.value };
      return { model: given(model), api_key: given(apiKey), base_url: baseUrl.value === baseUrl.defaultValue ? undefined : baseUrl.value };
    },
  };
}
