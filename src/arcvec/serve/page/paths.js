// An SVG diagram of the paths between two nodes, with one column per step. Line width grows with `path.share`.
// `path.word` is the metapath: a string with one step type per character. In a model with relations,
// `path.relations` has each step's relation, which labels its line.

import { createSvg, getNodeHash, getNodeName, truncateText } from "./dom.js";

const ROW_HEIGHT = 32;
const LABELED_ROW_HEIGHT = 44;
const BOX_HEIGHT = 22;
const BOX_WIDTH_FRACTION = 0.7; // of a column's width
const LABELED_BOX_WIDTH_FRACTION = 0.55;
const CHARACTER_WIDTH = 7.5;
const LABEL_CHARACTER_WIDTH = 5;
const LABEL_OFFSET = 10; // above the line's midpoint
const ARROWHEAD = "M1 -4.5L10 0L1 4.5z";
const MAX_LINE_WIDTH = 3;
const ARROWS = { O: "→", I: "←", M: "↔" }; // any other step type joins attribute neighbors

function formatStep(stepType, relation) {
  if (relation == null) return ARROWS[stepType] ?? "≈";
  return `${stepType === "O" ? "-" : "←"}${relation}${stepType === "I" ? "-" : "→"}`;
}

function formatPath(path) {
  const steps = [...path.word].map(
    (stepType, step) => ` ${formatStep(stepType, path.relations?.[step])} ${getNodeName(path.nodes[step + 1])}`,
  );
  return getNodeName(path.nodes[0]) + steps.join("");
}

// Return the boxes of each column and the lines between them. Paths with the same node in the same column use
// one box, and lines between the same boxes are merged by summing their fractions.
function layOutPaths(paths) {
  const lastColumn = Math.max(...paths.map((path) => path.word.length));
  const columns = Array.from({ length: lastColumn + 1 }, () => new Map());
  const lines = new Map();
  for (const path of paths) {
    const boxes = path.nodes.map((node, step) => {
      const column = step === path.word.length ? lastColumn : step;
      const key = getNodeHash(node);
      if (!columns[column].has(key)) columns[column].set(key, { node, column, row: columns[column].size });
      return columns[column].get(key);
    });
    let line;
    [...path.word].forEach((stepType, step) => {
      const [from, to] = boxes.slice(step);
      const key = [from.column, from.row, to.column, to.row].join();
      if (!lines.has(key)) lines.set(key, { from, to, stepTypes: "", relations: new Map(), fraction: 0 });
      line = lines.get(key);
      line.stepTypes += stepType;
      const relation = path.relations?.[step];
      if (relation != null) line.relations.set(formatStep(stepType, relation), relation);
      line.fraction += path.share;
    });
    // Reserve an empty row in each column that a short path's last line crosses, so that no box covers the line.
    for (let column = path.word.length; column < lastColumn; column++) {
      if (!columns[column].has(line)) columns[column].set(line, { column, row: columns[column].size });
      line.via = new Set(line.via).add(columns[column].get(line));
    }
  }
  return { columns, lines: [...lines.values()] };
}

// Draw the arrowhead just past the midpoint, because arrowheads at the endpoint would overlap.
function createArrowhead([fromX, fromY], [toX, toY]) {
  const degrees = (Math.atan2(toY - fromY, toX - fromX) * 180) / Math.PI;
  const transform = `translate(${(fromX + toX) / 2} ${(fromY + toY) / 2}) rotate(${degrees})`;
  return createSvg("path", { d: ARROWHEAD, transform });
}

// Label a line with its relations, as far as they fit. The tooltip lists all of them, with their directions.
// Lines that cross may have the same midpoint, so the label moves down past any of `otherLabels` that it would cover.
function createRelationLabel([fromX, fromY], [toX, toY], relations, otherLabels) {
  const x = (fromX + toX) / 2;
  let y = (fromY + toY) / 2 - LABEL_OFFSET;
  const overlaps = (label) =>
    Math.abs(label.getAttribute("x") - x) < 1 && Math.abs(label.getAttribute("y") - y) < LABEL_OFFSET;
  while (otherLabels.some(overlaps)) y += LABEL_OFFSET;
  const text = [...new Set(relations.values())].join(", ");
  return createSvg(
    "text",
    { x, y, class: "relation" },
    createSvg("title", {}, [...relations.keys()].join(", ")),
    truncateText(text, Math.max(2, Math.floor((toX - fromX) / LABEL_CHARACTER_WIDTH))),
  );
}

export function drawPaths(svgElement, paths) {
  svgElement.toggleAttribute("hidden", !paths.length);
  if (!paths.length) return;
  const { columns, lines } = layOutPaths(paths);
  const width = svgElement.getBoundingClientRect().width;
  const hasLabels = lines.some((line) => line.relations.size);
  const rowHeight = hasLabels ? LABELED_ROW_HEIGHT : ROW_HEIGHT;
  const height = rowHeight * Math.max(...columns.map((column) => column.size));
  const boxWidth = ((hasLabels ? LABELED_BOX_WIDTH_FRACTION : BOX_WIDTH_FRACTION) * width) / columns.length;
  const getLeft = (box) => 1 + (box.column * (width - boxWidth - 2)) / (columns.length - 1);
  const getCenterY = (box) => height / 2 + rowHeight * (box.row - (columns[box.column].size - 1) / 2);
  const getEntryPoint = (box) => [getLeft(box), getCenterY(box)];
  const getExitPoint = (box) => [getLeft(box) + boxWidth, getCenterY(box)];
  const maxFraction = Math.max(...lines.map((line) => line.fraction));

  const labels = [];
  const lineElements = lines.flatMap(({ from, to, via = [], stepTypes, relations, fraction }) => {
    const points = [
      getExitPoint(from),
      ...[...via].flatMap((spacer) => [getEntryPoint(spacer), getExitPoint(spacer)]),
      getEntryPoint(to),
    ];
    if (relations.size) labels.push(createRelationLabel(points[0], points[1], relations, labels));
    const arrowheads = [];
    if (/[OM]/.test(stepTypes)) arrowheads.push(createArrowhead(points[0], points[1]));
    if (/[IM]/.test(stepTypes)) arrowheads.push(createArrowhead(points[1], points[0]));
    const line = createSvg("polyline", {
      points: points.join(" "),
      class: arrowheads.length ? "" : "alike",
      "stroke-width": 1 + ((MAX_LINE_WIDTH - 1) * fraction) / maxFraction,
    });
    return [line, ...arrowheads];
  });
  const boxes = columns.flatMap((column) => [...column.values()]).filter((box) => box.node);
  const boxElements = boxes.map((box) => {
    const [x, y] = getEntryPoint(box);
    const isEndpoint = box.column === 0 || box.column === columns.length - 1;
    const label = truncateText(getNodeName(box.node), Math.floor(boxWidth / CHARACTER_WIDTH));
    return createSvg(
      "a",
      { href: getNodeHash(box.node), class: isEndpoint ? "end" : "" },
      createSvg("title", {}, getNodeName(box.node)),
      createSvg("rect", { x, y: y - BOX_HEIGHT / 2, width: boxWidth, height: BOX_HEIGHT, rx: 5 }),
      createSvg("text", { x: x + boxWidth / 2, y }, label),
    );
  });
  svgElement.setAttribute("viewBox", `0 0 ${width} ${height}`);
  svgElement.setAttribute("aria-label", paths.map(formatPath).join("; "));
  svgElement.replaceChildren(...lineElements, ...labels, ...boxElements);
}
