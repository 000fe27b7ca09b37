// Numbers, sizes and times, in the reader's language.

import { language, t } from "./i18n.js";

const numbers = (options) => new Intl.NumberFormat(language, options).format;
const tenths = numbers({ maximumFractionDigits: 1 });
const relative = new Intl.RelativeTimeFormat(language, { style: "narrow" });
const AGES = [["day", 86400], ["hour", 3600], ["minute", 60]];

export const count = numbers({ maximumFractionDigits: 0 });
export const percent = numbers({ style: "percent" });
export const dollars = numbers({ style: "currency", currency: "USD", maximumFractionDigits: 3 });
export const list = (items) => new Intl.ListFormat(language).format(items);

const times = (options) => {
  const format = new Intl.DateTimeFormat(language, { hourCycle: "h23", ...options });
  return (timestamp) => format.format(new Date(timestamp));
};
export const timeOfDay = times({ timeStyle: "medium" });
export const dateAndTime = times({ dateStyle: "medium", timeStyle: "medium" });

/** The start of an id is its time, which neighbours share. */
export const shortId = (id) => id.slice(-8);

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 4);
  return `${tenths(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** As a stopwatch shows it: `4:05`, or `1:04:05`. */
export function stopwatch(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  const padded = (value) => String(value).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(seconds % 60)}`;
}

export function duration(milliseconds) {
  if (milliseconds < 1000) return `${count(milliseconds)} ms`;
  return milliseconds < 60_000 ? `${tenths(milliseconds / 1000)} s` : stopwatch(milliseconds);
}

export function age(milliseconds) {
  const [unit, seconds] = AGES.find(([, seconds]) => milliseconds >= seconds * 1000) ?? [];
  return unit ? relative.format(-Math.floor(milliseconds / seconds / 1000), unit) : t("time.now");
}
