// Line icons on a grid of 16. They only decorate: each stands beside words, or in a control that has a label.

import { svg } from "../lib/dom.js";

const ring = (radius) => `M${8 - radius} 8a${radius} ${radius} 0 1 0 ${2 * radius} 0a${radius} ${radius} 0 1 0 ${-2 * radius} 0`;

const PATHS = {
  agent: "M8 1.5c.6 3.9 2.6 5.9 6.5 6.5-3.9.6-5.9 2.6-6.5 6.5-.6-3.9-2.6-5.9-6.5-6.5 3.9-.6 5.9-2.6 6.5-6.5z",
  alert: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.4v.1",
  auto: `${ring(6)}M8 2v12M8 5l3.5-1.8M8 8.5l5.5-2.8M8 12l5.8-3`,
  box: "M8 1.5l5.5 3v7l-5.5 3-5.5-3v-7zM2.5 4.5l5.5 3 5.5-3M8 7.5v7",
  buoy: `${ring(6.3)}${ring(2.6)}M3.6 3.6l2.5 2.5M12.4 3.6l-2.5 2.5M3.6 12.4l2.5-2.5M12.4 12.4l-2.5-2.5`,
  chat: "M2 3h12v8.5h-6.5l-3 2.5v-2.5h-2.5z",
  check: "M3 8.5l3.3 3.3 6.7-7.3",
  chevron: "M6 3.5l4.5 4.5-4.5 4.5",
  clock: `${ring(6)}M8 4.5v3.7l2.3 1.5`,
  close: "M4 4l8 8M12 4l-8 8",
  dark: "M13.5 9.5a6 6 0 1 1-7-7 4.8 4.8 0 0 0 7 7z",
  dot: ring(1.5),
  down: "M8 3v10M4 9l4 4 4-4",
  download: "M8 2v8M4.8 7l3.2 3.2 3.2-3.2M2.5 13.5h11",
  edit: "M2.5 13.5l.7-3.2 7.8-7.8 2.5 2.5-7.8 7.8zM9.5 4l2.5 2.5",
  file: "M3.5 1.8h5.5l3.5 3.5v8.9h-9zM9 1.8v3.5h3.5",
  flag: "M3.5 14.5v-12h9l-2 3 2 3h-9",
  folder: "M1.8 3h4.4l1.5 2h6.5v8h-12.4z",
  globe: `${ring(6)}M2 8h12M8 2c-3.3 3.5-3.3 8.5 0 12M8 2c3.3 3.5 3.3 8.5 0 12`,
  info: `${ring(6)}M8 7.5v3.5M8 5v.1`,
  leave: "M6.5 2.5h-4v11h4M6.5 8h7.5M11 5l3 3-3 3",
  light: `${ring(2.8)}M8 1.2v1.3M8 13.5v1.3M1.2 8h1.3M13.5 8h1.3M3.2 3.2l.9.9M11.9 11.9l.9.9M3.2 12.8l.9-.9M11.9 4.1l.9-.9`,
  link: "M9 2.5h4.5v4.5M13.5 2.5l-6 6M12 10v3.5h-9.5v-9.5h3.5",
  pause: "M5.5 3v10M10.5 3v10",
  person: "M5.2 5a2.8 2.8 0 1 0 5.6 0a2.8 2.8 0 1 0-5.6 0M2.8 14c.4-5 10-5 10.4 0",
  play: "M4.5 2.8l8.5 5.2-8.5 5.2z",
  plus: "M8 3v10M3 8h10",
  retry: "M13.3 9a5.4 5.4 0 1 1-1-4.3M13 1.8v3.4h-3.4",
  rewind: "M2.7 9a5.4 5.4 0 1 0 1-4.3M3 1.8v3.4h3.4",
  search: "M2.5 7a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0M10.4 10.4l3.4 3.4",
  send: "M8 13v-10M4 7l4-4 4 4",
  stop: "M4 4h8v8h-8z",
  terminal: "M3 4.5l3.5 3.5-3.5 3.5M8.5 12h4.5",
  tool: "M6 1.8v3.2M10 1.8v3.2M4 5h8v2.5a4 4 0 0 1-8 0zM8 11.5v3",
  trash: "M2.5 4h11M6 4v-2h4v2M4 4l.6 10h6.8l.6-10",
  upload: "M8 10.5v-8M4.8 5.5l3.2-3.2 3.2 3.2M2.5 13.5h11",
};

export const icon = (name) => svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
