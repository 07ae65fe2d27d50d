// Keeps the page in step with the daemon. What is being looked at lives in the address, so a link shares it.

import { el, number, redraw } from "./dom.js";
import { drawNode, drawTotals, updateTiles } from "./nodes.js";
import { drawExplanation, drawQueue } from "./pods.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 30000;
const byId = (id) => document.getElementById(id);
const view = () => new URLSearchParams(location.hash.slice(1));

function go(changes) {
  const fields = Object.entries({ ...Object.fromEntries(view()), ...changes }).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(fields)}`);
  ("pod" in changes ? explain : refresh)();
}

const requests = new Map();

/** Rejects with an AbortError if a newer request for the same path overtakes it. */
async function ask(path, query) {
  requests.get(path)?.abort();
  requests.set(path, new AbortController());
  const signal = AbortSignal.any([requests.get(path).signal, AbortSignal.timeout(PATIENCE_MS)]);
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, { signal });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

let timer;
let shownPage = 0;

async function refresh() {
  clearTimeout(timer);
  try {
    const page = Math.max(parseInt(view().get("page")) || 0, 0);
    if (!document.hidden) show(await ask("api/overview", { match: view().get("match") ?? "", page }));
    setStatus("Live", "live");
  } catch (error) {
    if (error.name === "AbortError") return;
    setStatus("No answer from the daemon: this is the last state seen", "bad");
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, REFRESH_MS);
}

function setStatus(text, className) {
  redraw(Object.assign(byId("status"), { className }), text, () => text);
}

function show(overview) {
  const { nodes, load, queued, tiles, page, pageSize, maps, waiting, matchingQueued } = overview;
  redraw(byId("totals"), { nodes, load, queued }, drawTotals);

  const paged = tiles.length > pageSize;
  const first = page * pageSize;
  shownPage = page;
  byId("fleet").hidden = !paged;
  updateTiles(byId("tiles"), overview);
  byId("range").textContent = paged ? `${number(first + 1)} to ${number(first + maps.length)} of ${number(tiles.length)}` : "";
  Object.assign(byId("previous"), { hidden: !paged, disabled: page === 0 });
  Object.assign(byId("next"), { hidden: !paged, disabled: first + pageSize >= tiles.length });
  redraw(byId("nodes"), maps, () => (maps.length ? maps.map(drawNode) : el("p.quiet", "No node to show.")));

  const part = waiting.length < matchingQueued ? `first ${waiting.length} of ` : "";
  byId("queued").textContent = part + number(matchingQueued);
  redraw(byId("queue"), waiting, drawQueue);
}

/** Only on a click: an explanation costs the daemon as much as an attempt does. */
async function explain() {
  const pod = view().get("pod");
  const panel = byId("explanation");
  panel.hidden = !pod;
  if (!pod) return;
  redraw(panel, { pod, message: "Asking…" }, drawExplanation);
  try {
    redraw(panel, await ask("api/explain", { pod }), drawExplanation);
  } catch (error) {
    if (error.name !== "AbortError") redraw(panel, { pod, message: error.message }, drawExplanation);
  }
}

function start() {
  byId("match").value = view().get("match") ?? "";
  refresh();
  explain();
}

document.addEventListener("click", ({ target }) => {
  const { pod, page } = target.closest("[data-pod], [data-page]")?.dataset ?? {};
  if (page !== undefined) go({ page: Number(page) });
  if (pod !== undefined) go({ pod });
  if (pod) byId("explanation").scrollIntoView({ block: "nearest" });
});
document.addEventListener("keydown", ({ key }) => key === "Escape" && go({ pod: "" }));
document.addEventListener("visibilitychange", refresh);
window.addEventListener("hashchange", start);
byId("match").addEventListener("input", ({ target }) => go({ match: target.value, page: 0 }));
byId("previous").addEventListener("click", () => go({ page: shownPage - 1 }));
byId("next").addEventListener("click", () => go({ page: shownPage + 1 }));
start();
