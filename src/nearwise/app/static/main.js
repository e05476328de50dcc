// The frame round every screen: the steps, the chosen model, and which screen shows.

import { h, patch } from "./dom.js";
import { choice, empty, heading, icon, link, note } from "./parts.js";
import { data } from "./screens/data.js";
import { downloads } from "./screens/downloads.js";
import { monitor } from "./screens/monitor.js";
import { predict } from "./screens/predict.js";
import { profiler } from "./screens/profiler.js";
import { results } from "./screens/results.js";
import { review } from "./screens/review.js";
import { setup } from "./screens/setup.js";
import { tools } from "./screens/tools.js";
import { why } from "./screens/why.js";
import { isActive, isDone, jobOf, load, redraw, set, state } from "./store.js";
import { go, label, model, models, open, tables } from "./work.js";

const SCREENS = {
  data: { group: "Build", title: "Data", icon: "table", draw: data },
  setup: { title: "Set up", icon: "sliders", draw: setup, needs: "table" },
  results: { group: "Understand", title: "Results", icon: "bars", draw: results, needs: "model" },
  profiler: { title: "Profiler", icon: "curve", draw: profiler, needs: "model" },
  review: { title: "Review", icon: "flag", draw: review, needs: "model" },
  predict: { group: "Use", title: "Predict", icon: "target", draw: predict, needs: "model" },
  monitor: { title: "Monitor", icon: "pulse", draw: monitor, needs: "model" },
  downloads: { title: "Take away", icon: "down", draw: downloads, needs: "model" },
  tools: { title: "Tools", icon: "tools", draw: tools, needs: "table" },
};
const here = () => (Object.hasOwn(SCREENS, location.hash.slice(1)) ? location.hash.slice(1) : "data");
const isReady = ({ needs }) => !needs || (needs === "table" ? tables().length > 0 : Boolean(model()));

function notYet({ title, icon: picture, needs }) {
  const next = tables().length ? link("Set up a model", "setup", "primary") : link("Bring a file", "data", "primary");
  return [heading(title), needs === "table"
    ? empty(picture, "There is no table yet", "Bring a table of past cases, with the outcome that you want to predict.", next)
    : empty(picture, "There is no model yet", "Fit one on your table, or bring one that you saved earlier.", next)];
}

function sidebar() {
  const step = ([name, screen]) => [screen.group && h("span.group", screen.group),
    h("a", { href: `#${name}`, "aria-current": name === here() ? "page" : null, class: !isReady(screen) && "later" }, icon(screen.icon), screen.title)];
  const pairs = models().map(({ name }) => [name, label(name)]);
  return h("aside.side",
    h("div.brand", h("img", { src: "logo.svg", alt: "" }), "nearwise", state.jobs.some(isActive) && h("i.spinner", { title: "Working" })),
    h("nav", { "aria-label": "Steps" }, Object.entries(SCREENS).map(step)),
    pairs.length > 0 && h("label.chosen", h("span.group", "Model in use"),
      choice("Model in use", pairs, model().name, (name) => set(state.draft, { model: name }))),
    h("p.private", icon("locked"), "Your data stays on this computer."));
}

/** A fit that ends leads to its results, unless the user has gone elsewhere meanwhile. */
function followFit() {
  if (!state.draft.fitting || !isDone(jobOf(state.draft.fitting))) return;
  set(state.draft, { fitting: null, model: jobOf(state.draft.fitting).outputs.model });
  if (["setup", "review"].includes(here())) go("results");
}

function draw() {
  followFit();
  const screen = SCREENS[here()];
  document.title = `${screen.title} · nearwise`;
  patch(document.getElementById("app"), [
    h("button.skip", { onclick: () => document.querySelector("h1").focus() }, "Skip to the content"),
    sidebar(),
    h("main", { key: here(), class: `on-${here()}` },
      state.offline && note("error", state.offline), isReady(screen) ? screen.draw(model()) : notYet(screen)),
    why(),
  ]);
}

addEventListener("hashchange", () => {
  draw();
  scrollTo(0, 0);
  document.querySelector("h1").focus();
});
// A file that misses its place would otherwise take the page's.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

await load(draw).catch(() => {});
if (state.draft.first) { // named on the command line
  open(state.draft.first);
  set(state.draft, { first: null });
}
redraw();
