// DOM and formatting helpers. Data from the model is always inserted as text, never as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

export const getElement = (id) => document.getElementById(id);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const createHtml = (tag, attributes, ...children) =>
  populateElement(document.createElement(tag), attributes, children);
export const createSvg = (tag, attributes, ...children) =>
  populateElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);

// An id may be in several node types, so an unnamed node shows its type too.
export const getNodeName = (node) => node.name ?? (node.node_type ? `${node.node_type} ${node.id}` : String(node.id));
export const formatCount = (count) => count.toLocaleString("en");

export function truncateText(text, maxLength) {
  const characters = [...text];
  return characters.length > maxLength ? `${characters.slice(0, maxLength - 1).join("")}…` : text;
}

// The URL hash stores the selected node, so that the Back button and bookmarks work.
export function getNodeHash(node) {
  const idSpace = node.node_type ? { node_type: node.node_type } : node.side && { side: node.side };
  return `#${new URLSearchParams({ node: node.id, ...idSpace })}`;
}

export const createNodeLink = (node) => createHtml("a", { href: getNodeHash(node) }, getNodeName(node));

// An attribute's key is its kind and its column, as in "date:published".
export const getAttributeKind = (key) => key.slice(0, key.indexOf(":"));
export const getAttributeColumn = (key) => key.slice(key.indexOf(":") + 1);

const MIN_TIMESTAMP = 1e8; // a smaller date is a year or a step count, not seconds since 1970
const MAX_TIMESTAMP = 1e10;

export function formatAttribute(key, value) {
  const isTimestamp =
    getAttributeKind(key) === "date" && Math.abs(value) > MIN_TIMESTAMP && Math.abs(value) < MAX_TIMESTAMP;
  return isTimestamp ? new Date(1000 * value).toISOString().slice(0, 10) : String(value);
}
