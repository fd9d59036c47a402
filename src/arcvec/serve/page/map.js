// The map's data: a sample of the model's nodes, their colors, and the selected node with its recommendations.

import { createRequestSequencer, getJson, postJson } from "./api.js";
import { updateScene } from "./canvas.js";
import { computeColors } from "./colours.js";
import { createHtml, formatCount, getAttributeColumn, getElement } from "./dom.js";

const menu = getElement("colouring");
const beginRequest = createRequestSequencer();
let map;

function createLegendEntry([color, text]) {
  const swatch = createHtml("i", { class: "mark" });
  swatch.style.background = color;
  return createHtml("span", {}, swatch, text);
}

function updateColors() {
  const { colors, legend } = computeColors(map, menu.value);
  getElement("legend").replaceChildren(...legend.map(createLegendEntry));
  updateScene({ points: map.points, colors });
}

export async function loadMap() {
  getElement("map-note").textContent = "Drawing the map…";
  const health = await getJson("health");
  const relationCount = health.relations?.length > 1 ? `, ${formatCount(health.relations.length)} relations` : "";
  const sizes = `${formatCount(health.nodes)} nodes, ${formatCount(health.edges)} edges${relationCount}`;
  getElement("model").textContent = health.two_sided ? `${sizes}, two sides` : sizes;
  map = await getJson("map");

  const selectedKey = menu.value in map.colourings ? menu.value : "";
  const columns = Object.keys(map.colourings).map((key) => new Option(getAttributeColumn(key), key));
  menu.replaceChildren(new Option("community", ""), ...columns);
  menu.value = selectedKey;
  const sampleNote = `A sample of ${formatCount(map.points.length)} nodes; any other is shown on the one most like it.`;
  getElement("map-note").textContent = map.points.length < health.nodes ? sampleNote : "";
  updateColors();
}

// Send one request for each node type, and one even without nodes, because the caller needs the model's version.
async function fetchCoordinates(nodes) {
  const nodeTypes = nodes.length ? [...new Set(nodes.map((node) => node.node_type))] : [undefined];
  const responses = await Promise.all(
    nodeTypes.map((nodeType) => {
      const ids = nodes.filter((node) => node.node_type === nodeType).map((node) => node.id);
      return postJson("map/places", { nodes: ids, side: nodes[0]?.side, node_type: nodeType });
    }),
  );
  return { version: responses[0].version, points: responses.flatMap((response) => response.points) };
}

export async function markOnMap(selected, recommended) {
  const isLatest = beginRequest();
  const [selectedResult, recommendedResult] = await Promise.all([
    fetchCoordinates(selected),
    fetchCoordinates(recommended),
  ]);
  if (map && map.version !== selectedResult.version) await loadMap(); // the model has been replaced
  if (isLatest()) updateScene({ selected: selectedResult.points, recommended: recommendedResult.points });
}

menu.onchange = updateColors;
