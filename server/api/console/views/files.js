// The file browser: a folder's entries or one file, with upload and download.

import { get, ticketed, upload } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { language, t } from "../lib/i18n.js";
import { button, emptyState, iconButton } from "../parts/controls.js";
import { dialog } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";
import { problem, problemSlot } from "../parts/problem.js";
import { editFile, fileContents } from "./file-contents.js";

const ICONS = { directory: "folder", symlink: "link" };
const byName = new Intl.Collator(language, { numeric: true }).compare;

const join = (folder, name) => `${folder.replace(/\/$/, "")}/${name}`;
const isFolder = (entry) => entry.kind === "directory";

export function filesPanel(signal, runtime, link) {
  const route = (name) => `runtimes/${runtime.id}/${name}`;
  const linkTo = (path) => `${link}?${new URLSearchParams({ path })}`;
  const [crumbs, tools, uploads] = [h("nav.crumbs.mono", { "aria-label": t("files.path") }), h(".controls"), h("ul.uploads", { "aria-live": "polite" })];
  const [body, failure] = [h(".files-body", { tabindex: -1 }), problemSlot()];
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => send([...picker.files]) });
  /** `entries` is null unless `path` is a folder that was listed. `isFile` is what the listing before said of it. */
  let [path, entries, isFile, loading] = [runtime.working_dir, null, false, new AbortController()];

  function download(target, folder) {
    failure.attempt(async () => {
      const scope = { scope: "file", runtime_id: runtime.id, path: target };
      const href = await ticketed(scope, route(folder ? "archive" : "files"), { path: target }, signal);
      const name = target.split("/").findLast(Boolean) ?? "root";
      h("a", { href, download: folder ? `${name}.tar` : name }).click();
    });
  }

  async function send(files) {
    const [folder, taken] = [path, files.filter((file) => entries.some((entry) => entry.path === file.name))];
    picker.value = "";
    const question = { title: t("files.replace_title"), verb: t("files.replace"), dangerous: true };
    if (taken.length && !(await dialog({ ...question, contents: h("ul.mono", taken.map((file) => h("li", file.name))) }))) return;
    fill(uploads);
    for (const file of files) {
      const progress = h("progress", { value: 0, "aria-label": file.name });
      const row = uploads.appendChild(h("li", h("span.mono.clip", file.name), progress));
      try {
        await upload(route("files"), { path: join(folder, file.name) }, file, (share) => (progress.value = share));
        row.remove();
      } catch (error) {
        progress.replaceWith(problem(error));
      }
    }
    if (path === folder) load();
  }

  function row(entry) {
    const target = join(path, entry.path);
    const save = entry.kind !== "other" && iconButton("download", t("files.download_named", { name: entry.path }), () => download(target, isFolder(entry)));
    return h(
      "li.file-row",
      { "data-kind": entry.kind },
      icon(ICONS[entry.kind] ?? "file"),
      h("a.cover.clip", { href: linkTo(target) }, entry.path),
      h("span.muted", entry.kind === "file" && bytes(entry.size)),
      save,
    );
  }

  function listing({ items, truncated }) {
    if (!items.length) return emptyState("folder", t("files.empty"), h("p", t("files.empty_hint")));
    const sorted = items.toSorted((a, b) => isFolder(b) - isFolder(a) || byName(a.path, b.path));
    return [h("ul.card.rows", sorted.map(row)), truncated && h("p.footnote", t("files.truncated"))];
  }

  function drawBar(found, text) {
    const names = path.split("/").filter(Boolean);
    const crumb = (name, depth) => h("a", { href: linkTo(`/${names.slice(0, depth).join("/")}`), "aria-current": depth === names.length && "location" }, name);
    fill(crumbs, crumb("/", 0), names.map((name, index) => [index > 0 && h("span.muted", "/"), crumb(name, index + 1)]));
    fill(
      tools,
      iconButton("retry", t("files.refresh"), load),
      text != null && button("edit", t("files.edit"), () => editFile(route("files"), path, text, signal).then(load)),
      found && button("download", t("files.download"), () => download(path, Boolean(entries))),
      entries && button("upload", t("files.upload"), () => entries && picker.click(), { class: "primary" }),
    );
  }

  async function load() {
    loading.abort();
    loading = new AbortController();
    const wanted = AbortSignal.any([signal, loading.signal]);
    let [contents, folder] = [null, null];
    body.ariaBusy = "true";
    const found = await failure.attempt(async () => {
      // A link may lead to either, so a path is taken for a file only once it proves to be no folder.
      const notFolder = (error) => (error.code === "not_a_directory" ? null : Promise.reject(error));
      if (!isFile) folder = await get(route("entries"), { path }, wanted).catch(notFolder);
      contents = folder ? { nodes: listing(folder) } : await fileContents(route("files"), path, wanted);
    });
    if (wanted.aborted) return;
    entries = folder?.items ?? null;
    const hadFocus = node.contains(document.activeElement);
    body.ariaBusy = null;
    drawBar(found, contents?.text);
    fill(body, contents?.nodes);
    if (hadFocus) body.focus();
  }

  function drag(event) {
    if (!entries || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    node.classList.toggle("dropping", event.type === "dragover");
    if (event.type === "drop") send([...event.dataTransfer.files]);
  }

  const node = h(".panel.padded.files", { ondragover: drag, ondragleave: drag, ondrop: drag }, h(".toolbar", crumbs, tools, picker), failure.node, uploads, body);
  return {
    node,
    show(query) {
      const next = query.get("path") || runtime.working_dir;
      if (next !== path) {
        isFile = Boolean(entries?.some((entry) => entry.kind === "file" && join(path, entry.path) === next));
        [path, entries] = [next, null];
      }
      load();
    },
  };
}
