// The totals, the tile of every node, and the cards and cores of the nodes on this page.

import { bytes, counted, el, number, podButton, short, styled, titled } from "./dom.js";

const GPU_MEMORY = "koordinator.sh/gpu-memory";
const GPU_CORE = "koordinator.sh/gpu-core";
/** A narrower slice has no room for a name. */
const NAMED_PERCENT = 15;
const HUES = [205, 38, 158, 335, 265, 85, 15, 185, 300, 58];

export function drawTotals({ nodes, load, queued }) {
  const total = (label, value, detail, use) =>
    el(
      "div.panel.total",
      el("span.quiet", label),
      el("p", el("strong", value), " ", el("span.quiet", detail)),
      use ? styled(el("div.meter"), { "--full": `${Math.min((100 * use.used) / (use.capacity || 1), 100)}%` }) : null,
    );
  const share = (label, use, unit = 1) =>
    total(label, number(use.used / unit), `of ${number(use.capacity / unit)}`, use);
  return [
    total("Nodes", number(nodes), load.sick ? counted(load.sick, "sick device") : ""),
    share("Cards in use", load.gpus),
    share("CPUs requested", load.cpu, 1000),
    share("CPUs pinned", load.pinned),
    total("Pods", number(load.pods), `and ${number(queued)} queued`),
  ];
}

/** Changes only the tiles that differ: there may be thousands. */
export function updateTiles(container, { tiles, page, pageSize }) {
  while (container.children.length > tiles.length) container.lastChild.remove();
  container.append(...tiles.slice(container.children.length).map(() => el("i")));
  container.classList.toggle("many", tiles.length > 1000);
  [...container.children].forEach((tile, index) => {
    const [name, percent, sick] = tiles[index];
    const title = `${name}: ${percent}%`;
    const itsPage = Math.floor(index / pageSize);
    if (tile.title !== title) styled(titled(tile, title), { "--full": `${Math.min(percent, 100)}%` });
    tile.classList.toggle("sick", sick);
    tile.classList.toggle("shown", itsPage === page);
    if (!tile.dataset.page) tile.dataset.page = itsPage;
  });
}

export function drawNode(node) {
  const owners = [...new Set([...node.devices.flatMap((device) => device.slices), ...node.pins].map(({ pod }) => pod))];
  const owned = (spec, pod, ...children) =>
    styled(podButton(`${spec}.owned`, pod, ...children), { "--hue": HUES[owners.indexOf(pod) % HUES.length] });
  const { cpu, memory, pods } = node.load;
  return el(
    "article.panel.node",
    el("div.heading", el("h3", node.name), el("span", badge(node.model), badge(node.cordoned && "cordoned", ".bad"))),
    el(
      "p.quiet",
      `${counted(pods, "pod")} · CPU ${number(cpu.used / 1000)} of ${number(cpu.capacity / 1000)}`,
      ` · memory ${bytes(memory.used)} of ${bytes(memory.capacity)}`,
    ),
    el("div.rows", node.devices.map((device) => drawDevice(device, owned)), drawCores(node, owned)),
    node.pins.length > 0 &&
      el("p.pins", node.pins.map(({ pod, cpus }) => owned("pin", pod, short(pod), " ", el("span", cpus)))),
  );
}

const badge = (text, kind = "") => (text ? el(`span.badge${kind}`, text) : null);

function drawDevice(device, owned) {
  const slices = device.slices.map(({ pod, percent, resources }) => {
    const figures = [`${number(percent)}%`];
    if (resources[GPU_MEMORY]) figures.push(bytes(resources[GPU_MEMORY]));
    if (resources[GPU_CORE]) figures.push(`${resources[GPU_CORE]}% compute`);
    const title = `${pod}: ${figures.join(", ")}`;
    const slice = Object.assign(owned("slice", pod, percent >= NAMED_PERCENT && short(pod)), { title, ariaLabel: title });
    return styled(slice, { width: `${percent}%` });
  });
  const wrong = device.health !== "healthy" ? device.health : device.percent > 100.5 && `${number(device.percent, 0)}%`;
  const size = device.capacity[GPU_MEMORY] ? ` of ${bytes(device.capacity[GPU_MEMORY])}` : "";
  return [
    titled(el("span.label", `${device.type} ${device.minor}`), device.id),
    el(wrong ? "div.bar.sick" : "div.bar", slices),
    wrong ? el("span.figure.bad", wrong) : el("span.figure", `${number(device.percent, 0)}%${size}`),
  ];
}

function drawCores(node, owned) {
  const reserved = new Set(cpuIds(node.reservedCpus));
  const owners = new Map(node.pins.flatMap(({ pod, cpus }) => cpuIds(cpus).map((cpu) => [cpu, pod])));
  const thread = (cpu) => {
    const pod = owners.get(cpu);
    const cell = pod ? owned("thread", pod) : el(reserved.has(cpu) ? "i.thread.reserved" : "i.thread");
    cell.tabIndex = -1; // the keyboard reaches the pod once, by its name below
    return titled(cell, `CPU ${cpu}: ${pod ?? (reserved.has(cpu) ? "reserved" : "not pinned")}`);
  };
  const zones = [...new Set(node.cores.map(({ numa }) => numa))].sort((a, b) => a - b);
  return zones.flatMap((zone) => {
    const cores = node.cores.filter(({ numa }) => numa === zone).map(({ cpus }) => cpuIds(cpus));
    const pinned = cores.flat().filter((cpu) => owners.has(cpu)).length;
    return [
      el("span.label", `numa ${zone}`),
      el("div.cores", cores.map((cpus) => el("span.core", cpus.map(thread)))),
      el("span.figure", `${pinned} of ${cores.flat().length}`),
    ];
  });
}

/** From a Linux CPU list, such as "0-3,8". */
function cpuIds(list) {
  return list.split(",").filter(Boolean).flatMap((span) => {
    const [first, last = first] = span.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, step) => first + step);
  });
}
