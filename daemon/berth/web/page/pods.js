// The queue, and one pod's explanation.

import { counted, el, number, podButton, short } from "./dom.js";

const VERDICTS = { fits: "would fit", preempts: "would preempt", waits: "waits", placed: "placed", ended: "ended" };

export function drawQueue(waiting) {
  if (!waiting.length) return el("p.quiet", "No pod is waiting.");
  return waiting.map(({ pod, priority, state, reason }) =>
    podButton(
      "waiting",
      pod,
      el("span.heading", el("b", short(pod)), el("span.badge", priority ? `${state} · priority ${priority}` : state)),
      el("span.reason", reason || "Not tried yet."),
    ),
  );
}

/** `answer` is the server's, or {pod, message} if there is none. */
export function drawExplanation({ pod, verdict, message, place, feasible, nodes, ...lists }) {
  const { candidates = [], obstacles = [], victims = [], notes = [] } = lists;
  const close = Object.assign(podButton("close", "", "×"), { ariaLabel: "Close" });
  return [
    el("div.heading", el("h2", short(pod)), verdict ? el(`span.badge.${verdict}`, VERDICTS[verdict]) : null, close),
    place && el("div.place", el("b", place.node), place.grants.map((grant) => el("span", grant))),
    message && el("p.message", message),
    ...notes.map((note) => el("p.quiet", note)),
    ...part("It would evict", victims.map(drawVictim)),
    ...part(`It fits on ${number(feasible ?? 0)} of ${counted(nodes ?? 0, "node")}`, drawScores(candidates)),
    ...part(verdict === "fits" ? "Why not the others" : "Why not", obstacles.map(drawObstacle)),
  ];
}

const part = (heading, children) => (children.length ? [el("h3", heading), ...children] : []);

function drawVictim({ pod, priority, place }) {
  return el("p", podButton("link", pod, short(pod)), el("span.quiet", ` priority ${priority} ${place.grants.join(", ")}`));
}

/** Lets a long CamelCase name wrap between its words. */
const byWords = (name) => name.split(/(?=[A-Z][a-z])/).flatMap((word) => [word, el("wbr")]);

function drawScores(candidates) {
  const best = candidates.slice(0, 3);
  if (!best.length) return [];
  const row = (label, cell) => el("tr", el("th", label), best.map((candidate) => el("td", cell(candidate))));
  const plugins = best[0].scores.map(({ plugin, weight }, index) =>
    row([...byWords(plugin), weight !== 1 && ` ×${weight}`], ({ scores }) => number(scores[index].score)),
  );
  return [el("table", row("", ({ node }) => node), plugins, row("Total", ({ total }) => number(total)))];
}

function drawObstacle({ plugin, reason, nodes, passing, nearest }) {
  const more = nodes - nearest.length;
  return el(
    "div.obstacle",
    el("p", el("b", reason), passing && " (for the moment)"),
    el("p.quiet", `${counted(nodes, "node")} · ${plugin}`),
    nearest.map(({ node, shortfall }) => el("p.miss", el("b", node), " ", shortfall)),
    more > 0 && el("p.miss.quiet", `and ${number(more)} more`),
  );
}
