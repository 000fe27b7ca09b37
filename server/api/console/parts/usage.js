// A runtime's CPU and memory over the last minutes, with a mark at its latest recovery.

import { h, svg } from "../lib/dom.js";
import { bytes, percent } from "../lib/format.js";
import { t } from "../lib/i18n.js";

const [WIDTH, HEIGHT] = [200, 40];
const MIB = 2 ** 20;
// Without a floor under the scale, an idle runtime's noise would fill the plot.
const [LEAST_CORES, LEAST_BYTES] = [0.25, 32 * MIB];

function plot({ name, samples, read, format, limit, least, mark }) {
  const [times, values] = [samples.map((sample) => Date.parse(sample.at)), samples.map(read)];
  const peak = Math.max(0, ...values);
  const top = Math.max(peak * 1.15, least);
  const x = (time) => (((time - times[0]) / (times.at(-1) - times[0])) * WIDTH).toFixed(1);
  const y = (value) => (HEIGHT - 1 - (value / top) * (HEIGHT - 2)).toFixed(1);
  const line = times.at(-1) > times[0] && `M${values.map((value, index) => `${x(times[index])} ${y(value)}`).join("L")}`;
  const label = t("usage.peak", { name, peak: format(peak) });
  const drawing = line && [
    svg("path.plot-area", { d: `${line}V${HEIGHT}H0z` }),
    svg("path.plot-line", { d: line }),
    mark > times[0] && svg("path.plot-mark", { d: `M${x(Math.min(mark, times.at(-1)))} 0V${HEIGHT}` }),
  ];
  const latest = values.length ? format(values.at(-1)) : "–";
  return [
    h("figcaption", h("span.muted", name), h("span", latest, limit ? h("span.muted", ` / ${format(limit)}`) : null)),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img" }, svg("title", label), drawing),
  ];
}

/** `usage` is the answer of `/api/usage`. */
export function usagePlots(runtime, usage) {
  const samples = usage.items.find((item) => item.runtime_id === runtime.id)?.samples ?? [];
  const both = { samples, mark: Date.parse(runtime.last_recovery?.at) };
  const cpu = { name: t("usage.cpu"), read: (sample) => sample.cpu, format: percent, limit: runtime.cpus, least: LEAST_CORES };
  const memory = { name: t("usage.memory"), read: (sample) => sample.memory_bytes, format: bytes, limit: runtime.memory_mb * MIB, least: LEAST_BYTES };
  return h(".plots", h("figure.plot.cpu", plot({ ...both, ...cpu })), h("figure.plot.memory", plot({ ...both, ...memory })));
}
