// Times that tick by themselves, by the server's clock.

import { session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { age, dateAndTime, stopwatch } from "../lib/format.js";

export const now = () => Date.now() + session.skew;

const FACES = {
  ago: (at) => age(now() - at),
  since: (at) => stopwatch(now() - at),
  until: (at) => stopwatch(at - now()),
};

/** `face` is `ago`, `since` or `until`. */
export function clock(face, timestamp) {
  const attributes = { datetime: timestamp, title: dateAndTime(timestamp), "data-face": face };
  return h("time", attributes, FACES[face](Date.parse(timestamp)));
}

setInterval(() => {
  for (const time of document.querySelectorAll("time[data-face]")) {
    const text = FACES[time.dataset.face](Date.parse(time.dateTime));
    if (time.textContent !== text) time.textContent = text;
  }
}, 1000);
