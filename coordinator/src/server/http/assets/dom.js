// Builds and updates the page. Strings only ever become text nodes or attribute values.

const SVG_TAGS = new Set(["svg", "path", "rect", "title"]);
const HANDLERS = ["onclick", "oninput", "onsubmit"];

/** An element. Children that are null, undefined or false are left out. */
export function h(tag, attributes, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Makes `old` like `next` with few changes, so that focus, selection and open details stay. */
export function patch(old, next) {
  // A field keeps what was typed into it, so it must not be reused for another.
  if (old.nodeName !== next.nodeName || old.name !== next.name) return old.replaceWith(next);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!next.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = next[name];
  const [olds, nexts] = [[...old.childNodes], [...next.childNodes]];
  nexts.forEach((child, place) => (olds[place] ? patch(olds[place], child) : old.append(child)));
  olds.slice(nexts.length).forEach((child) => child.remove());
}
