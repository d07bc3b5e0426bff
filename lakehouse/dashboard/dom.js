// Building the page. Strings only ever become text nodes, so no name, value or error can be markup.

const SVG_TAGS = new Set(["svg", "path", "line", "circle", "foreignObject"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onpointermove", "onpointerleave"];
const PROPERTIES = [...HANDLERS, "value", "checked"];

/** `h("a.button", {href}, "text")`. A child or attribute that is null or false is left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (PROPERTIES.includes(name)) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...rest.flat(Infinity).filter((child) => child !== false && child != null));
  return node;
}

/** Give `parent` these children by changing those that it has, so focus, selection and scrolling stay. */
export function draw(parent, children) {
  const wanted = [children].flat(Infinity).filter(Boolean);
  wanted.forEach((next, index) => {
    const node = parent.childNodes[index];
    if (!node) parent.append(next);
    else if (node.nodeName !== next.nodeName || node.id !== next.id) node.replaceWith(next);
    else if (node.nodeType !== Node.TEXT_NODE) update(node, next);
    else if (node.data !== next.data) node.data = next.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(node, next) {
  for (const { name } of [...node.attributes]) if (!next.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of next.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  for (const name of node.nodeName === "INPUT" ? PROPERTIES : HANDLERS) if (node[name] !== next[name]) node[name] = next[name];
  draw(node, [...next.childNodes]);
}
