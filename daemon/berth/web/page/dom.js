// Builds elements. Strings only ever become text nodes, so no name or message can be markup.

/** `spec` is a tag and its classes, such as "span.quiet". Children that are false or null are left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  element.append(...children.flat(2).filter((child) => child !== false && child !== null));
  return element;
}

export function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

export const titled = (element, title) => Object.assign(element, { title });

/** A click on it explains the pod. */
export function podButton(spec, pod, ...children) {
  const button = el(`button.${spec}`, ...children);
  button.dataset.pod = pod;
  return button;
}

const drawn = new WeakMap();

/** Redraws only when the data has changed, so that focus, tooltips and selected text outlive a refresh. */
export function redraw(container, data, draw) {
  const version = JSON.stringify(data);
  if (drawn.get(container) === version) return;
  drawn.set(container, version);
  container.replaceChildren(...[draw(data)].flat().filter(Boolean));
}

export const number = (figure, places = 1) => figure.toLocaleString("en", { maximumFractionDigits: places });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const short = (pod) => pod.replace(/^default\//, "");

export function bytes(figure) {
  const power = Math.min(Math.floor(Math.log2(figure || 1) / 10), 4);
  return number(figure / 1024 ** power) + ["", "Ki", "Mi", "Gi", "Ti"][power];
}
