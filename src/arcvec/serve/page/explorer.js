// The page's entry point. It shows the selected node's details, recommendations, similar nodes and explanations.

import { createRequestSequencer, getJson } from "./api.js";
import {
  createHtml,
  createNodeLink,
  formatAttribute,
  formatCount,
  getAttributeColumn,
  getElement,
  getNodeHash,
  getNodeName,
} from "./dom.js";
import { loadMap, markOnMap } from "./map.js";
import { drawPaths } from "./paths.js";
import "./search.js";

const MAX_LINKS = 12;
const MAX_PATHS = 5;
const beginNodeRequest = createRequestSequencer();
const beginExplainRequest = createRequestSequencer();

function showError(text) {
  getElement("problem").textContent = text;
  getElement("problem").hidden = !text;
}

function createDetail(term, ...details) {
  return [createHtml("dt", {}, term), createHtml("dd", {}, ...details)];
}

function createLinksDetail(term, links) {
  if (!links.count) return [];
  const formatRelations = (node) => (node.relations ? ` (${node.relations.join(", ")})` : "");
  const children = links.first.flatMap((node) => [", ", createNodeLink(node), formatRelations(node)]).slice(1);
  const remaining = links.count - links.first.length;
  return createDetail(term, ...children, remaining ? ` and ${formatCount(remaining)} more` : "");
}

function showNodeDetails(node) {
  document.title = `${getNodeName(node)} – arcvec`;
  getElement("title").textContent = getNodeName(node);
  getElement("facts").replaceChildren(
    ...(node.name ? createDetail("id", String(node.id)) : []),
    ...(node.node_type ? createDetail("type", node.node_type) : []),
    ...(node.side ? createDetail("side", node.side) : []),
    ...Object.entries(node.attributes).flatMap(([key, value]) =>
      createDetail(getAttributeColumn(key), formatAttribute(key, value)),
    ),
    ...createLinksDetail("links to", node.outgoing),
    ...createLinksDetail("linked from", node.incoming),
  );
}

function showMatches(list, { results, remarks: warnings = ["None"] }, createRow) {
  const rows = results.map((match) => {
    const row = createRow(match);
    row.append(
      createHtml("span", {}, getNodeName(match)),
      createHtml("span", { class: "score" }, match.score.toFixed(2)),
    );
    return row;
  });
  if (!rows.length) rows.push(createHtml("p", { class: "quiet" }, warnings.join(" ")));
  list.replaceChildren(...rows.map((row) => createHtml("li", {}, row)));
}

async function showExplanation(button, source, target) {
  const isLatest = beginExplainRequest();
  for (const other of getElement("recommended").querySelectorAll("button"))
    other.setAttribute("aria-pressed", other === button);
  const explanation = await getJson("explain", {
    source: source.id,
    target: target.id,
    source_type: source.node_type,
    target_type: target.node_type,
    k: MAX_PATHS,
  });
  if (!isLatest()) return;
  getElement("why").hidden = false;
  getElement("why-title").replaceChildren("Why ", createNodeLink(source), " → ", createNodeLink(target));
  getElement("reasons").replaceChildren(...explanation.summary.split("\n").map((line) => createHtml("li", {}, line)));
  drawPaths(getElement("paths"), explanation.paths);
  getElement("why").scrollIntoView({ block: "nearest" });
}

function showRecommended(node, direction, response) {
  const isOut = direction === "out";
  getElement("recommended-title").textContent = isOut ? "Recommended" : "Recommended to";
  showMatches(getElement("recommended"), response, (match) => {
    const button = createHtml("button", { "aria-pressed": false, title: "Show why" });
    button.onclick = () => (isOut ? showExplanation(button, node, match) : showExplanation(button, match, node));
    return button;
  });
}

// Show the node panel or the welcome text, and discard any pending explanation.
function showPanel(hasNode) {
  beginExplainRequest();
  showError("");
  getElement("why").hidden = true;
  getElement("node").hidden = !hasNode;
  getElement("welcome").hidden = hasNode;
}

async function showNodeFromHash() {
  const isLatest = beginNodeRequest();
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (!parameters.has("node")) {
    showPanel(false);
    return markOnMap([], []);
  }
  const node = await getJson("node", {
    node: parameters.get("node"),
    side: parameters.get("side"),
    node_type: parameters.get("node_type"),
    k: MAX_LINKS,
  });
  const direction = node.direction ?? (node.side === "target" ? "in" : "out");
  const [recommended, similar] = await Promise.all([
    getJson("recommend", { node: node.id, node_type: node.node_type, direction }),
    getJson("similar", { node: node.id, node_type: node.node_type, side: node.side }),
  ]);
  if (!isLatest()) return;
  showPanel(true);
  showNodeDetails(node);
  showRecommended(node, direction, recommended);
  showMatches(getElement("similar"), similar, (match) => createHtml("a", { href: getNodeHash(match) }));
  getElement("title").focus();
  return markOnMap([node], recommended.results);
}

getElement("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", getElement("token").value);
  location.reload();
};

window.onunhandledrejection = (event) => {
  event.preventDefault();
  showError(event.reason.message);
};

window.onhashchange = showNodeFromHash;
showNodeFromHash();
loadMap();
