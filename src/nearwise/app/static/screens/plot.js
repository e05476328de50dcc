// One panel of the profiler: a curve with its range, on the scale that all panels share.

import { h } from "../dom.js";
import { given } from "../parts.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [240, 158, 38, 232, 6, 138];
const [LETTERS, CAPITALS] = [36, 27]; // that fit along the axis
const FEWEST_LETTERS = 5; // of a label that is cut short
const DAY_MS = 86_400_000;
const KEYS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -5, PageUp: 5, Home: -Infinity, End: Infinity };

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function ticks(low, high, most) {
  const step = roundStep((high - low) / most);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, at) => Number(((first + at) * step).toPrecision(12)));
}

/** A scale that holds these heights. The `earlier` one stays unless they leave it or shrink to a half. */
export function sharedScale(heights, earlier) {
  const [least, most] = heights.length ? heights.reduce(([a, b], y) => [Math.min(a, y), Math.max(b, y)], [Infinity, -Infinity]) : [0, 1];
  if (earlier && least >= earlier.low && most <= earlier.high && most - least > (earlier.high - earlier.low) / 2) return earlier;
  const step = roundStep((most - least || Math.abs(most) || 1) / 20);
  const low = Math.floor(least / step) * step;
  return { low, high: Math.max(low + step, Math.ceil(most / step) * step) };
}

/** A tick's label, such as 25K where all the `marks` can be told apart so. */
function brief(value, marks) {
  const largest = Math.max(...marks.map(Math.abs));
  const isCompact = largest >= 1e4 && marks[1] - marks[0] >= largest / 100;
  return value.toLocaleString("en", isCompact ? { notation: "compact", maximumSignificantDigits: 3 } : { maximumSignificantDigits: 8, useGrouping: false });
}

/** Where a column's values lie along a panel, its labels, and the value at a place. */
function axisOf({ kind, curve: { value: values } }) {
  if (kind !== "number" && kind !== "date") {
    const width = (RIGHT - LEFT) / values.length;
    const room = Math.floor((values.some((value) => /\p{Lu}{3}/u.test(value)) ? CAPITALS : LETTERS) / values.length);
    const short = (text) => (text.length > room ? `${text.slice(0, room - 1)}…` : text);
    const isLegible = room >= FEWEST_LETTERS || values.every((value) => given(value).length <= room);
    const x = (value) => (values.includes(value) ? LEFT + width * (values.indexOf(value) + 0.5) : null);
    const at = (place) => values[Math.min(values.length - 1, Math.floor((place - LEFT) / width))];
    return { x, at, labels: isLegible ? values.map((value) => [x(value), short(given(value))]) : [[(LEFT + RIGHT) / 2, "Drag, or choose from the list"]] };
  }
  const measure = kind === "date" ? (value) => Date.parse(value?.length > 10 ? `${value.replace(" ", "T")}Z` : value) : (value) => value ?? NaN;
  const [low, high] = [values[0], values.at(-1)].map(measure);
  const x = (value) => (Number.isFinite(measure(value)) ? LEFT + (RIGHT - LEFT) * Math.min(1, Math.max(0, (measure(value) - low) / (high - low))) : null);
  const measureAt = (place) => low + (high - low) * (place - LEFT) / (RIGHT - LEFT);
  if (kind === "date") {
    const hasDays = values.every((value) => measure(value) % DAY_MS === 0);
    const at = (place) => new Date(measureAt(place) + (hasDays ? DAY_MS / 2 : 0)).toISOString().slice(0, hasDays ? 10 : 19).replace("T", " ");
    return { x, at, isLine: true, labels: [[LEFT, values[0].slice(0, 10), "start"], [RIGHT, values.at(-1).slice(0, 10), "end"]] };
  }
  const step = Math.max(roundStep((high - low) / 400), values.every(Number.isInteger) ? 1 : 0);
  const at = (place) => Math.min(high, Math.max(low, Number((Math.round(measureAt(place) / step) * step).toPrecision(12))));
  const marks = ticks(low, high, 5.5).filter((mark) => Number.isInteger(mark) || !values.every(Number.isInteger));
  return { x, at, isLine: true, labels: marks.map((mark) => [x(mark), brief(mark, marks)]) };
}

/** It is a slider too: drag it, or use the arrow keys. */
export function plot(panel, value, { lines, hasRange, scale, isShare, prediction }, put) {
  const { curve } = panel;
  const axis = axisOf(panel);
  const xs = curve.value.map(axis.x);
  const y = (height) => BOTTOM - (BOTTOM - TOP) * Math.min(1, Math.max(0, (height - scale.low) / (scale.high - scale.low)));
  const points = (heights, absent) => xs.map((x, at) => `${x.toFixed(1)},${y(heights[at] ?? absent).toFixed(1)}`);
  const edges = [LEFT, ...xs.slice(1).map((x, at) => (x + xs[at]) / 2), RIGHT];
  const gaps = xs.map((_, at) => (curve.supported[at] ? "" : `M${edges[at]} ${TOP}H${edges[at + 1]}V${BOTTOM}H${edges[at]}z`)).join("");
  const marks = ticks(scale.low, scale.high, 5.5);
  const here = axis.x(value);

  const drag = (event) => {
    if (event.type === "pointerdown") event.currentTarget.setPointerCapture(event.pointerId);
    else if (!event.currentTarget.hasPointerCapture(event.pointerId)) return;
    const box = event.currentTarget.getBoundingClientRect();
    const found = axis.at(Math.min(RIGHT, Math.max(LEFT, (event.clientX - box.left) * WIDTH / box.width)));
    if (found !== value) put(found);
  };
  const onkeydown = (event) => {
    if (!(event.key in KEYS)) return;
    event.preventDefault();
    const steps = KEYS[event.key];
    const beyond = curve.value.filter((_, at) => here == null || (xs[at] - here) * steps > 0);
    if (beyond.length) put(beyond.at(steps > 0 ? Math.min(steps, beyond.length) - 1 : Math.max(steps, -beyond.length)));
  };
  const slider = {
    role: "slider", tabindex: 0, "aria-label": `Move ${panel.column}`, "aria-valuetext": given(value) || "missing",
    "aria-valuenow": Math.round(100 * ((here ?? LEFT) - LEFT) / (RIGHT - LEFT)), onpointerdown: drag, onpointermove: drag, onkeydown,
  };
  const range = () => (axis.isLine
    ? h("polygon.band", { points: [...points(curve.upper, Infinity), ...points(curve.lower, -Infinity).reverse()].join(" ") })
    : h("path.whiskers", { d: xs.map((x, at) => `M${x} ${y(curve.lower[at] ?? -Infinity)}V${y(curve.upper[at] ?? Infinity)}`).join(""), "stroke-width": Math.min(16, 120 / xs.length) }));
  const line = ({ key }, number) => h("g", { class: `line-${number}` }, axis.isLine
    ? h("polyline", { points: points(curve[key]).join(" ") })
    : xs.map((x, at) => h("circle", { cx: x, cy: y(curve[key][at]), r: 3.2 })));

  return h("svg.plot", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, ...slider },
    h("pattern", { id: "hatch", width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" }, h("rect.hatch", { width: 1.2, height: 5 })),
    h("path", { d: gaps, fill: "url(#hatch)", class: "gaps" }),
    h("path.grid", { d: marks.map((mark) => `M${LEFT} ${y(mark)}H${RIGHT}`).join("") }),
    h("g", marks.map((mark) => h("text", { x: LEFT - 5, y: y(mark) + 3.5, "text-anchor": "end" }, isShare ? `${Number((100 * mark).toPrecision(6))}%` : brief(mark, marks)))),
    h("g", axis.labels.map(([x, text, anchor = "middle"]) => h("text", { x, y: BOTTOM + 15, "text-anchor": anchor }, text))),
    hasRange && range(), h("g", lines.map(line)),
    here != null && h("g.case", h("path", { d: `M${here} ${TOP}V${BOTTOM}` }), lines.map(({ key }, number) => h("circle", { class: lines.length > 1 && `line-${number}`, cx: here, cy: y(prediction[key]), r: 4.4 }))));
}
