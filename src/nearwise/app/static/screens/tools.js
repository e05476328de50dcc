// Every command that turns a table into another and has no screen of its own.

import { h } from "../dom.js";
import { both, form, labelOf } from "../form.js";
import { button, card, download, fileButton, fold, given, heading, note, notices, repeat, sentence, standing, table, waiting } from "../parts.js";
import { isActive, isDone, jobOf, part, rowsOf, set, start, state, stem } from "../store.js";
import { columnNames, optionsOf, reading, tables } from "../work.js";
import { readingRemedies } from "./setup.js";

const TITLES = { neighbors: "Similar rows", impute: "Fill in blanks" };
const SHOWN = 10;

export function tools() {
  const isTool = ([name, { files, options }]) => files[0] === "DATA" && options.output && name !== "audit";
  return [heading("Tools", `For ${tables()[0]}. They need no model.`), Object.entries(state.commands).filter(isTool).map(tool)];
}

function tool([command, about]) {
  const [file] = tables();
  const values = part("tool", command, file);
  const order = (format) => ({ command, files: [file], options: { ...reading(), ...values, output: `${stem(file)}-${command}.${format}` } });
  const job = jobOf(order("csv"));
  const own = form(command, optionsOf(command, "Parameters", "Distance"), values, { columns: columnNames(), error: job?.error });
  const word = both(own.word, readingRemedies());
  const input = ({ name }) => (values[name] ? button(`${labelOf(name)}: ${values[name]} ×`, () => set(values, { [name]: null }))
    : fileButton(`${command}-${name}`, labelOf(name), (brought) => set(values, { [name]: brought })));
  return card(TITLES[command] ?? sentence(command), about.help,
    h("div.actions", button("Run", () => isActive(job) || start(order("csv")), "primary", { "aria-label": `Run ${TITLES[command] ?? command}` }),
      Object.values(about.options).filter((option) => option.kind === "input").map(input),
      isDone(job) && [download("CSV", order("csv")), download("Excel", order("xlsx"))]),
    standing(job, "Working", word), notices(job, word), isDone(job) && firstRows(job.outputs.output),
    h("div", fold("Settings", own.fields(), own.columns), repeat(job)));
}

function firstRows(file) {
  const page = rowsOf(file, 0, SHOWN);
  if (!page || page.error) return page ? note("error", page.error) : waiting("Opening the result");
  return [table(file, page.columns, page.rows.map((row) => row.map(given))), page.more && h("p.quiet", `The first ${SHOWN} rows. The download has them all.`)];
}
