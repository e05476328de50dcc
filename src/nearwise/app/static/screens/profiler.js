// The profiler: one case, its prediction as each column moves, and the real rows nearest it.

import { h } from "../dom.js";
import { amount, badge, button, card, choice, download, entry, given, heading, icon, note, percent, table, targetChoice, tick, trouble, waiting } from "../parts.js";
import { ask, attempt, latest, part, set, state } from "../store.js";
import { ofTarget, summaryOf } from "../work.js";
import { finder, neverMoved, typed } from "./finder.js";
import { plot, sharedScale } from "./plot.js";
import { whyButton } from "./why.js";

const MAX_PANELS = 12; // at first, of the columns that move the prediction most
const MAX_CLASSES = 6; // as many as have colours that can be told apart
const LEVELS = [0.5, 0.8, 0.9, 0.95, 0.99];

let wanted = null; // the request that the screen stands for
let shown = {}; // the last answer, what it was of, and what must stay still as the case moves

const refresh = latest(() => attempt("profile", async () => {
  const asked = JSON.parse(wanted);
  const view = await ask("profile", asked);
  const subject = JSON.stringify([asked.model, asked.target]);
  shown = { ...(shown.subject === subject ? shown : {}), subject, view };
}));

export function profiler(chosen) {
  const summary = summaryOf(chosen).result;
  const target = summary?.targets ? ofTarget(summary).target : null;
  const own = part("profiler", chosen.name);
  const request = JSON.stringify({ model: chosen.name, target, case: own.case ?? {}, level: own.level ?? 0.9 });
  if (request !== wanted) { wanted = request; refresh(); }
  const reset = () => { shown.scale = null; set(own, { case: null, locked: null }); };
  const title = (...actions) => heading("Profiler", "Drag any panel or type a value. Each curve shows the prediction if only that column moved.",
    targetChoice(summary), button("Reset to typical", reset), actions);
  if (shown.subject !== JSON.stringify([chosen.name, target])) return [title(), trouble("profile") || waiting("Preparing the profiler")];

  const { view } = shown;
  const values = { ...view.case, ...own.case };
  const move = (changes) => {
    const partners = Object.keys(changes).flatMap((name) => together(view, name)).map((name) => [name, view.case[name]]);
    set(own, { case: { ...Object.fromEntries(partners), ...own.case, ...changes } });
  };
  const control = (name) => {
    const put = (value) => move({ [name]: value });
    const levels = Object.hasOwn(view.levels, name) && view.levels[name];
    if (!levels) return entry(name, chosen.name, name, values[name], put, { placeholder: "Missing" });
    return choice(name, [...levels.map((level, at) => [at, given(level)]), [-1, "(missing)"]], levels.indexOf(values[name]), (at) => put(levels[at] ?? null));
  };
  const lines = linesOf(view);
  // Single claims or faults vary so much more than their rate that their range would flatten every curve.
  const hasRange = !view.classes.length && !(own.bare ?? view.roles.exposure);
  const swing = (panel) => Math.max(...lines.map(({ key }) => Math.max(...panel.curve[key]) - Math.min(...panel.curve[key])));
  shown.order ??= view.panels.toSorted((a, b) => swing(b) - swing(a)).map((panel) => panel.column);
  const byName = new Map(view.panels.map((panel) => [panel.column, panel]));
  const panels = shown.order.slice(0, own.all ? undefined : MAX_PANELS).map((name) => byName.get(name));
  // A range far from the data may be cut off, or it would flatten every curve.
  const ranges = (curve) => [curve.lower, curve.upper].map((ends) => ends.filter((_, at) => curve.supported[at]));
  const heights = panels.flatMap(({ curve }) => [...lines.map(({ key }) => curve[key]), hasRange ? ranges(curve) : []].flat(2));
  shown.scale = sharedScale(heights.filter((height) => height != null), shown.scale);
  const style = { lines, hasRange, scale: shown.scale, isShare: view.classes.length > 0, prediction: view.prediction };
  const others = [...Object.keys(view.case), ...view.texts].filter((name) => !byName.has(name));
  const picture = { command: "profile", files: [chosen.name], options: { ...typed("set", own.case ?? {}, view, own), plot: "profile.png" } };
  return [
    title(download("Picture", picture)),
    h("div.with-aside.profiler",
      h("div.stack",
        readout(view, own, lines, hasRange),
        !panels.length && note("info", "The model has no number, date or category that varies, so there is nothing to move."),
        h("div.panels", panels.map((panel) => h("section.panel", { key: panel.column },
          h("header", h("h2", { title: panel.column }, panel.column), lock(panel.column, view, own)),
          plot(panel, values[panel.column], style, (value) => move({ [panel.column]: value })),
          control(panel.column)))),
        shown.order.length > MAX_PANELS && button(own.all ? "Show only those that matter most" : `Show all ${shown.order.length} columns`, () => set(own, { all: !own.all })),
        others.length > 0 && card("Other values", null, h("div.fields", others.map((name) => h("div.field", h("div.spread", h("span", name), lock(name, view, own)),
          control(name))))),
        nearest(view, values, whyButton("Explain this case", [chosen.name], typed("set", values, view, {}), "Explain this prediction"), move)),
      finder(chosen, view, values, own, move)),
  ];
}

/** What is drawn: the prediction, or each class's chance. Of two classes, one says it all. */
function linesOf(view) {
  if (!view.classes.length) return [{ key: "prediction", name: "Prediction" }];
  const lines = view.classes.map((name) => ({ key: `probability_${name}`, name: `Chance of ${name}` }));
  if (!shown.lines?.some(({ key }) => key === `probability_${view.prediction.prediction}`)) shown.lines = null;
  shown.lines ??= lines.length === 2 ? [lines[view.positive]] : lines.toSorted((a, b) => view.prediction[b.key] - view.prediction[a.key]).slice(0, MAX_CLASSES);
  return shown.lines;
}

function readout(view, own, lines, hasRange) {
  const { prediction, lower, upper, supported, rate } = view.prediction;
  const isAmount = !view.classes.length;
  const spread = (shown.scale.high - shown.scale.low) / 10;
  const per = rate != null && view.roles.exposure && ` for ${view.roles.exposure} = ${given(view.case[view.roles.exposure])}`;
  const level = choice("Share of outcomes in the range", LEVELS.map((each) => [each, `${100 * each}%`]), own.level ?? 0.9, (picked) => set(own, { level: Number(picked) }));
  if (state.trouble.profile) return h("section.card.readout", trouble("profile")); // and no number of an earlier case
  return h("section.card.readout",
    h("div.numbers",
      h("div", h("p.quiet", `Predicted ${view.target}`, per), h("output.figure", { id: "prediction" }, isAmount ? amount(prediction, spread) : given(prediction))),
      isAmount ? h("div", h("p.quiet", level, " of outcomes fall in"), h("p.second", lower == null || upper == null ? "Too few rows to say" : `${amount(lower, spread)} to ${amount(upper, spread)}`))
        : lines.map(({ key, name }, at) => h("div", h("p.quiet", h("i.key", { class: `line-${at}` }), name), h("p.second", percent(view.prediction[key]))))),
    h("div.legend",
      isAmount && [h("span", h("i.key.line-0"), "Prediction"), tick([h("i.key.range"), "Range"], hasRange, (on) => { shown.scale = null; set(own, { bare: !on }); })],
      h("span", h("i.key.case"), "This case"), h("span", h("i.key.gap"), "No data nearby"),
      supported ? badge([icon("tick"), "Within the data"], "good") : badge([icon("warning"), "No real cases are like this"], "warning")));
}

/** A place's two columns move and lock as one. */
const together = (view, name) => view.places.find((pair) => pair.includes(name)) ?? [name];

function lock(name, view, own) {
  if (neverMoved(view).includes(name)) return null;
  const locked = own.locked ?? [];
  const isLocked = locked.includes(name);
  const onclick = () => set(own, { locked: isLocked ? locked.filter((each) => !together(view, name).includes(each)) : [...locked, ...together(view, name)] });
  return h("button.lock", { type: "button", "aria-pressed": isLocked, "aria-label": `Lock ${name}`, title: "A locked value is kept when settings are found", onclick }, icon(isLocked ? "locked" : "unlocked"));
}

function nearest(view, values, explain, move) {
  if (!view.nearest.length) return null;
  const names = [...new Set([...shown.order, ...Object.keys(view.case)])].filter((name) => name in view.nearest[0].values).slice(0, 3 * MAX_PANELS);
  const cell = (near, name) => given(near.values[name]) || "–";
  const name = (near) => (near.id == null ? `Row ${near.row}` : String(near.id));
  // The time and the exposure belong to the case that is being tried, and not to the past row.
  const take = (near) => () => move(Object.fromEntries(Object.entries(near.values).filter(([column]) => column in view.case && !neverMoved(view).includes(column))));
  const start = (near) => button(name(near), take(near), "text");
  return card(null, null, h("div.spread", h("div", h("h2", "The real cases nearest to this one"), h("p.quiet", "Press one to start from its values.")), explain), table("Nearest cases", ["Row", `Actual ${view.target}`, ...names], [
    ["This case", "", ...names.map((name) => given(values[name]))],
    ...view.nearest.map((near) => [start(near), given(near.outcome), ...names.map((name) => cell(near, name))]),
  ], { rowClasses: ["marked"], columnClasses: [, "main"] }));
}
