// Runs beside a page, in a world of its own that the page's scripts cannot reach. An element keeps its number for as
// long as its document lives.
globalThis.lifeboat ??= (() => {
  const [LABEL_CHARACTERS, CONTENT_CHARACTERS, MOST_ELEMENTS, NEARBY_PIXELS] = [100, 25000, 200, 1500];
  const CONTROLS = "a[href],button,input,select,textarea,summary,[onclick],[contenteditable=''],[contenteditable=true],[tabindex]:not([tabindex='-1'])";
  const ROLES = /^(button|link|checkbox|radio|switch|tab|menuitem\w*|option|combobox|textbox|searchbox|slider|treeitem)$/;
  const SILENT = /^(script|style|noscript|template|head|svg)$/;
  const [numbers, elements] = [new WeakMap(), []];

  const styleOf = (element) => element.ownerDocument.defaultView.getComputedStyle(element);
  const tidy = (text) => (text ?? "").replace(/\s+/g, " ").trim();
  const isUndrawn = (element) => SILENT.test(element.localName) || styleOf(element).display === "none" || styleOf(element).visibility === "hidden";
  // Pages hide a field for files behind a button of their own.
  const isHidden = (element) => isUndrawn(element) && !element.matches("input[type=file]");

  /** As they are drawn: through open shadow roots, slots, and frames of the same origin. */
  function childrenOf(node) {
    if (node.localName === "iframe") return node.contentDocument?.body ? [node.contentDocument.body] : [];
    if (node.localName === "details" && !node.open) return node.querySelectorAll(":scope > summary");
    const slotted = node.assignedNodes?.() ?? [];
    return slotted.length ? slotted : (node.shadowRoot ?? node).childNodes;
  }

  function isControl(element) {
    if (element.matches(CONTROLS) || ROLES.test(element.getAttribute("role") ?? "") || element.getAttribute("draggable") === "true") return true;
    return styleOf(element).cursor === "pointer" && element.parentElement && styleOf(element.parentElement).cursor !== "pointer";
  }

  function numberOf(element) {
    if (!numbers.has(element)) numbers.set(element, elements.push(new WeakRef(element)));
    return numbers.get(element);
  }

  function numbered(number) {
    const element = elements[number - 1]?.deref();
    if (!element?.isConnected) throw `there is no element ${number} on this page now; look at the page again`;
    return element;
  }

  function describe(element) {
    const isField = element.matches("input,textarea,select");
    const named = [element.getAttribute("aria-label"), element.labels?.[0]?.innerText, !isField && element.innerText, element.title, element.querySelector("img")?.alt];
    const isToggle = ["checkbox", "radio"].includes(element.type);
    return {
      index: numberOf(element),
      tag: element.localName,
      text: tidy(named.find((name) => name && tidy(name))).slice(0, LABEL_CHARACTERS),
      role: element.getAttribute("role") ?? undefined,
      type: element.localName === "input" ? element.type : undefined,
      placeholder: element.placeholder || undefined,
      href: element.getAttribute("href")?.slice(0, 3 * LABEL_CHARACTERS),
      value: (isField && !isToggle && element.type !== "password" && element.value.slice(0, LABEL_CHARACTERS)) || undefined,
      checked: isToggle ? element.checked : undefined,
      options: element.localName === "select" ? [...element.options].slice(0, 50).map((option) => option.label) : undefined,
      disabled: element.disabled || undefined,
    };
  }

  function* controlsIn(node) {
    for (const child of childrenOf(node)) {
      if (child.nodeType !== Node.ELEMENT_NODE || isHidden(child)) continue;
      if (isControl(child)) yield child;
      yield* controlsIn(child);
    }
  }

  /** In the window of the page itself, whichever frame it is in. */
  function boxOf(element) {
    const { x, y, width, height } = element.getClientRects()[0] ?? element.getBoundingClientRect();
    const frame = element.ownerDocument.defaultView.frameElement;
    if (!frame) return { x, y, width, height };
    const [outer, { paddingLeft, paddingTop }] = [boxOf(frame), styleOf(frame)];
    return { x: x + outer.x + frame.clientLeft + parseFloat(paddingLeft), y: y + outer.y + frame.clientTop + parseFloat(paddingTop), width, height };
  }

  function outline(node, lines) {
    for (const child of childrenOf(node)) {
      if (child.nodeType === Node.TEXT_NODE && tidy(child.data)) lines.push(tidy(child.data));
      if (child.nodeType !== Node.ELEMENT_NODE || isHidden(child)) continue;
      if (isControl(child)) {
        const { index, tag, text, role, ...rest } = describe(child);
        const facts = Object.entries(rest).filter(([, value]) => value !== undefined);
        lines.push([`[${index}]`, role ?? (tag === "a" ? "link" : tag), JSON.stringify(text), ...facts.map(([name, value]) => `${name}=${JSON.stringify(value)}`)].join(" "));
        if (child.matches("select,textarea") || (text.length < LABEL_CHARACTERS && controlsIn(child).next().done)) continue;
      } else if (/^h[1-6]$/.test(child.localName)) lines.push("heading:");
      else if (child.localName === "img" && child.alt) lines.push(`image ${JSON.stringify(child.alt)}`);
      outline(child, lines);
    }
    return lines;
  }

  function markdown(node, links) {
    if (node.nodeType === Node.TEXT_NODE) return node.data.replace(/\s+/g, " ");
    if (node.nodeType !== Node.ELEMENT_NODE || isHidden(node)) return "";
    const name = node.localName;
    if (name === "pre") return `\n\n\`\`\`\n${node.innerText.trimEnd()}\n\`\`\`\n\n`;
    const inner = [...childrenOf(node)].map((child) => markdown(child, links)).join("");
    if (/^h[1-6]$/.test(name)) return `\n\n${"#".repeat(name[1])} ${tidy(inner)}\n\n`;
    const special = {
      a: () => (links && node.href ? `[${tidy(inner)}](${node.href})` : inner),
      img: () => (node.alt ? `![${node.alt}]` : ""),
      br: () => "\n",
      li: () => `\n- ${inner.trim()}`,
      code: () => `\`${inner}\``,
      tr: () => `\n| ${inner.trim()}`,
      td: () => ` ${tidy(inner)} |`,
      th: () => ` ${tidy(inner)} |`,
    };
    if (Object.hasOwn(special, name)) return special[name]();
    return styleOf(node).display.startsWith("inline") ? inner : `\n\n${inner.trim()}\n\n`;
  }

  const items = (storage) => Object.entries(storage).map(([name, value]) => ({ name, value }));
  const changed = (element) => ["input", "change"].forEach((kind) => element.dispatchEvent(new Event(kind, { bubbles: true })));

  return {
    element: numbered,
    isLoaded: () => document.readyState === "complete",
    tree: () => outline(document.documentElement, []).join("\n").replaceAll("heading:\n", "heading: "),
    state() {
      const all = [...controlsIn(document.documentElement)];
      const distance = (element) => Math.max(0, -boxOf(element).y, boxOf(element).y - innerHeight);
      const nearby = all.map((element) => [element, distance(element)]).filter(([, far]) => far < NEARBY_PIXELS);
      const nearest = new Set(nearby.sort((one, other) => one[1] - other[1]).slice(0, MOST_ELEMENTS).map(([element]) => element));
      const { scrollWidth, scrollHeight } = document.documentElement;
      return {
        url: location.href,
        title: document.title,
        interactive_elements: all.filter((element) => nearest.has(element)).map(describe),
        elements_to_scroll_to: all.length - nearest.size,
        viewport: { width: innerWidth, height: innerHeight },
        page: { width: scrollWidth, height: scrollHeight },
        scroll: { x: Math.round(scrollX), y: Math.round(scrollY) },
      };
    },
    content(links, start) {
      const whole = [...markdown(document.documentElement, links).replace(/ *\n\n\s*/g, "\n\n").trim()];
      if (start > whole.length) throw `the page has only ${whole.length} characters`;
      const end = start + CONTENT_CHARACTERS;
      const more = end < whole.length ? `\n[The page has ${whole.length} characters. It goes on at ${end}.]` : "";
      return `<url>${location.href}</url>\n<content>\n${whole.slice(start, end).join("")}\n</content>${more}`;
    },
    /** Brings it into view, and gives the point at which the mouse reaches it. */
    locate(number) {
      const element = numbered(number);
      element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
      const own = element.getClientRects()[0];
      if (!own) throw `element ${number} is not visible`;
      const top = element.getRootNode().elementFromPoint(own.x + own.width / 2, own.y + own.height / 2);
      const isReached = !top || element.contains(top) || top.contains(element) || top.closest("label")?.control === element;
      if (!isReached) throw `element ${number} is covered by a <${top.localName}> with the text ${JSON.stringify(tidy(top.innerText).slice(0, LABEL_CHARACTERS))}`;
      const { x, y, width, height } = boxOf(element);
      return { x: x + width / 2, y: y + height / 2 };
    },
    focus: (number) => numbered(number).focus(),
    /** True if the text is still to be typed over what is now selected. */
    prepare(number, text) {
      const element = numbered(number);
      if (element.localName === "select") return this.select(number, [text]);
      const isField = element.matches("textarea,input:not([type=checkbox],[type=radio],[type=file],[type=button],[type=submit])");
      if (element.disabled || element.readOnly || !(isField || element.isContentEditable)) throw `element ${number} takes no text`;
      element.focus();
      if (/^(date|time|month|week|color|range)/.test(element.type ?? "")) {
        element.value = text;
        if (element.value !== text) throw `element ${number} does not take that as a ${element.type}`;
        return changed(element);
      }
      if (isField) element.select();
      else element.ownerDocument.getSelection().selectAllChildren(element);
      return true;
    },
    select(number, wanted) {
      const options = [...(numbered(number).options ?? [])];
      const chosen = wanted.map((name) => options.find((option) => option.value === name) ?? options.find((option) => option.label === name));
      if (chosen.includes(undefined)) throw `element ${number} has no option ${JSON.stringify(wanted[chosen.indexOf(undefined)])}`;
      for (const option of options) option.selected = chosen.includes(option);
      changed(numbered(number));
    },
    /** Moves whatever scrolls in the middle of the window, else the page. */
    scroll(left, top) {
      const canScroll = (element) => /auto|scroll/.test(styleOf(element).overflowY) && element.scrollHeight > element.clientHeight;
      let area = document.elementFromPoint(innerWidth / 2, innerHeight / 2);
      while (area && area !== document.body && !canScroll(area)) area = area.parentElement;
      const isPage = !area || area === document.body || document.documentElement.scrollHeight > innerHeight;
      (isPage ? window : area).scrollBy({ left, top, behavior: "instant" });
    },
    storage: () => (origin.startsWith("http") ? { origin, localStorage: items(localStorage), sessionStorage: items(sessionStorage) } : null),
    store(area, given) {
      for (const { name, value } of given) globalThis[area].setItem(name, value);
    },
  };
})();
