// Screens are functions of the state that return `h` trees, and `patch` makes the page match.
// Elements are kept where they can be, so focus, scrolling and a drag survive a redraw.
// A string always becomes a text node, and so users' text stays text.

const SVG = "http://www.w3.org/2000/svg";
const LIVE = new Set(["value", "checked"]); // properties, since the user changes them too

/** h("p.note", {id: "x"}, "text", [more]). The attributes are optional. False and null are skipped. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const hasProps = rest[0]?.constructor === Object && !rest[0].isNode;
  const props = hasProps ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  // A skipped child keeps its place, so that its siblings keep their elements.
  const children = rest.flat(Infinity).map((c) => (c?.isNode ? c : c === false ? "" : String(c ?? "")));
  return { isNode: true, tag: tag || "div", props, children };
}

export function patch(parent, children) {
  children.forEach((child, position) => {
    const old = parent.childNodes[position];
    const fits = child.isNode
      ? old?.drawn?.tag === child.tag && old.drawn.props.key === child.props.key
      : old?.nodeType === Node.TEXT_NODE;
    const node = fits ? old : create(parent, child);
    if (child.isNode) update(node, child);
    else if (node.data !== child) node.data = child;
    if (!old) parent.append(node);
    else if (!fits) old.replaceWith(node);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function create(parent, child) {
  if (!child.isNode) return document.createTextNode(child);
  const isDrawing = child.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function update(element, node) {
  const before = element.drawn?.props ?? {};
  const changed = Object.keys({ ...before, ...node.props }).filter((n) => before[n] !== node.props[n]);
  element.drawn = node;
  for (const name of changed) {
    const value = node.props[name];
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") Object.entries(value ?? {}).forEach((pair) => element.style.setProperty(...pair));
    else if (name === "key" || LIVE.has(name)) continue;
    else if (value == null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
    else element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
  patch(element, node.children);
  // Last, since a list's value needs its options. What is being typed is left alone.
  for (const name of LIVE) {
    const isDue = name in node.props && (changed.includes(name) || node.tag === "select" || name === "checked");
    if (isDue && element[name] !== node.props[name]) element[name] = node.props[name] ?? "";
  }
}
