// The state, which mirrors the server's, and every request to it.
// `state.draft` is what the user has chosen. It is saved as it changes, so a reload loses nothing.

const POLL_MS = 250;
const CLOSED = "nearwise does not answer. If it was closed, start it again and open its new link.";

export const state = { commands: {}, files: {}, originals: {}, jobs: [], draft: {}, trouble: {}, offline: "" };
let draw = () => {};
let isDue = false;

export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => { isDue = false; draw(); });
}

export async function ask(path, body) {
  const sent = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, body === undefined ? {} : sent).catch(() => null);
  const offline = !response || response.status === 401 ? CLOSED : "";
  if (offline !== state.offline) { state.offline = offline; redraw(); }
  if (offline) throw new Error(offline);
  const answer = await response.json().catch(() => ({ error: "nearwise met a fault of its own. Its terminal has details." }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export async function load(drawing) {
  draw = drawing;
  Object.assign(state, await ask("state"));
  state.jobs.filter(isActive).forEach(follow);
}

/** Run a function that reaches the server. Its error is kept under `place`, to show beside its cause. */
export async function attempt(place, action) {
  delete state.trouble[place];
  try {
    return await action();
  } catch (error) {
    state.trouble[place] = error.message;
  } finally {
    redraw();
  }
}

/** A function that runs `action` one call at a time. Of the calls made meanwhile, only one follows. */
export function latest(action) {
  let isRunning = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    for (isRunning = true; isWanted; await action()) isWanted = false;
    isRunning = false;
  };
}

// The draft

const save = latest(() => ask("draft", state.draft).catch(() => {}));

/** The part of the draft at these keys. */
export const part = (...keys) => keys.reduce((held, key) => (held[`#${key}`] ??= {}), state.draft);

/** Change a part of the draft. Empty values are removed, and so get their defaults. */
export function set(held, changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value == null || value === "" || (Array.isArray(value) && !value.length)) delete held[name];
    else held[name] = value;
  }
  save();
  redraw();
}

// Files

export const isModel = (name) => name.endsWith(".nearwise");
export const stem = (name) => name.replace(/\..*/, "").slice(0, 30);
export const fileLink = (name, how = "files") => `${how}/${encodeURIComponent(name)}`;

export function upload(file, progress) {
  return new Promise((resolve, reject) => {
    if (file.size > state.max_upload) {
      const limit = `${state.max_upload / 1e9} GB`;
      throw new Error(`${file.name} is larger than ${limit}, the most that the app takes. Save it as Parquet, or use the command line.`);
    }
    const request = new XMLHttpRequest(); // fetch cannot report how much is sent
    request.open("POST", `api/files?name=${encodeURIComponent(file.name)}`);
    request.responseType = "json";
    request.upload.onprogress = (event) => progress(event.loaded / event.total);
    request.onerror = () => reject(new Error(`${file.name} could not be brought in. Check that it is a file, and that nearwise is still running.`));
    request.onload = () => {
      if (request.status !== 200) return reject(new Error(request.response?.error));
      state.files[request.response.name] = "brought";
      state.originals[request.response.name] = file.name;
      resolve(request.response.name);
    };
    request.send(file);
  });
}

// Jobs. An order is a command, its files and its options.

export const isActive = (job) => ["starting", "waiting", "running"].includes(job?.status);
export const isDone = (job) => job?.status === "done";
const keyOf = ({ command, files, options = {} }) => JSON.stringify([command, files, Object.entries(options).sort()]);
const unaccepted = new Map(); // jobs that the server has not yet taken, or has refused

/** The last job of this order, if any. */
export function jobOf(order) {
  const key = keyOf(order);
  return unaccepted.get(key) ?? state.jobs.findLast((job) => job && (job.key ??= keyOf(job.order)) === key);
}

/** Start a job. It resolves once the server has it. */
export async function start(order) {
  const key = keyOf(order);
  unaccepted.set(key, { order, status: "starting" });
  redraw();
  try {
    const job = await ask("jobs", order);
    unaccepted.delete(key);
    state.jobs[job.id] = job;
    follow(job);
  } catch (error) {
    unaccepted.set(key, { order, status: "failed", error: error.message });
  }
  redraw();
  return jobOf(order);
}

/** The job of this order, which is started if there has been none. */
export function need(order) {
  if (!jobOf(order)) start(order);
  return jobOf(order);
}

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export async function finished(job) {
  while (isActive(job)) await pause(POLL_MS / 5);
  return job;
}

async function follow(job) {
  for (let round = 1; isActive(job); round++) {
    await pause(Math.min(POLL_MS, 40 * round));
    const news = await ask(`jobs/${job.id}`).catch(() => ({}));
    if (isActive(job)) Object.assign(job, news);
    redraw();
  }
  if (isDone(job)) Object.values(job.outputs).forEach((name) => { state.files[name] = "made"; });
}

export const cancel = (job) => attempt("cancel", async () => Object.assign(job, await ask(`jobs/${job.id}/cancel`, {})));

const pages = new Map();

/** Some rows of a result's table, or its error. Until they come, those last shown, if any. */
export function rowsOf(file, start, count) {
  const key = JSON.stringify([file, start, count]);
  if (!pages.has(key)) {
    pages.set(key, undefined);
    ask("rows", { file, start, count }).catch((error) => ({ error: error.message }))
      .then((page) => { pages.set(key, { ...page, start }); redraw(); });
  }
  pages.set(file, pages.get(key) ?? pages.get(file));
  return pages.get(file);
}
