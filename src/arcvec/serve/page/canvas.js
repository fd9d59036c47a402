// The map's canvas: drawing, zooming, panning and hit testing. Points are in the unit square; sizes are in CSS pixels.

import { getElement, getNodeHash, getNodeName, truncateText } from "./dom.js";

const MARGIN = 16;
const MAX_ZOOM = 64;
const ZOOM_STEP = 1.5;
const WHEEL_DELTA_PER_DOUBLING = 300;
const PAN_STEP = 40;
const PAN_DIRECTIONS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const POINT_RADIUS = 2.5;
const RING_RADIUS = 5.5;
const HIT_RADIUS = 10; // a pointer within this distance hits a point; one that moves farther is dragging
const LABEL_HEIGHT = 14;
const CANVAS_WIDTH_PER_CHARACTER = 18; // limits the length of a label, so that it fits in half of the canvas
const FOREGROUND_COLOR = "#1c2330";
const FULL_VIEW = { x: 0.5, y: 0.5, zoom: 1 }; // x and y are the coordinates at the center of the canvas

const canvas = getElement("map");
const context = canvas.getContext("2d");
const scene = { points: [], colors: [], selected: [], recommended: [], hovered: [] };
let view = FULL_VIEW;
let drag = null;

const getScales = () => [canvas.clientWidth, canvas.clientHeight].map((size) => (size - 2 * MARGIN) * view.zoom);
const clampValue = (value, low, high) => Math.min(high, Math.max(low, value));

// Return a function that converts a point to canvas pixels in the current view.
function createProjection() {
  const [xScale, yScale] = getScales();
  const [xCenter, yCenter] = [canvas.clientWidth / 2, canvas.clientHeight / 2];
  return (point) => [xCenter + (point.x - view.x) * xScale, yCenter + (point.y - view.y) * yScale];
}

function traceCircle([x, y], radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
}

// Skip any label that would overlap an earlier one.
function drawLabels(points, project) {
  const labelBounds = [];
  Object.assign(context, { font: "12px system-ui", textBaseline: "middle", lineJoin: "round", lineWidth: 4 });
  Object.assign(context, { fillStyle: FOREGROUND_COLOR, strokeStyle: "white" });
  for (const point of points) {
    const text = truncateText(getNodeName(point), Math.floor(canvas.clientWidth / CANVAS_WIDTH_PER_CHARACTER));
    const { width } = context.measureText(text);
    const [x, y] = project(point);
    const left = x + HIT_RADIUS + width < canvas.clientWidth ? x + HIT_RADIUS : x - HIT_RADIUS - width;
    const overlaps = (other) => Math.abs(other.y - y) < LABEL_HEIGHT && other.left < left + width && left < other.right;
    if (labelBounds.some(overlaps)) continue;
    labelBounds.push({ y, left, right: left + width });
    context.strokeText(text, left, y);
    context.fillText(text, left, y);
  }
}

function drawScene() {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  context.scale(devicePixelRatio, devicePixelRatio);
  const project = createProjection();
  scene.points.forEach((point, index) => {
    context.fillStyle = scene.colors[index];
    traceCircle(project(point), POINT_RADIUS * view.zoom ** 0.2);
    context.fill();
  });
  Object.assign(context, { fillStyle: FOREGROUND_COLOR, strokeStyle: FOREGROUND_COLOR, lineWidth: 1.5 });
  for (const point of scene.recommended) {
    traceCircle(project(point), RING_RADIUS);
    context.stroke();
  }
  for (const point of scene.selected) {
    traceCircle(project(point), RING_RADIUS + 1);
    context.fill();
  }
  drawLabels([...scene.hovered, ...scene.selected, ...scene.recommended], project);
}

function setView(x, y, zoom) {
  view = { x: clampValue(x, 0, 1), y: clampValue(y, 0, 1), zoom };
  drawScene();
}

function panView(deltaX, deltaY) {
  const [xScale, yScale] = getScales();
  setView(view.x - deltaX / xScale, view.y - deltaY / yScale, view.zoom);
}

// Multiply the zoom by `factor`, keeping the point `anchor` at the same position on the canvas.
function zoomView(factor, anchor) {
  const zoom = clampValue(view.zoom * factor, 1, MAX_ZOOM);
  const ratio = view.zoom / zoom;
  if (zoom === 1) setView(FULL_VIEW.x, FULL_VIEW.y, zoom);
  else setView(anchor.x + (view.x - anchor.x) * ratio, anchor.y + (view.y - anchor.y) * ratio, zoom);
}

function isVisible(point) {
  const [x, y] = createProjection()(point);
  return x >= 0 && x <= canvas.clientWidth && y >= 0 && y <= canvas.clientHeight;
}

// Return the point nearest to the pointer within HIT_RADIUS, or null.
function findPointAt(event) {
  const project = createProjection();
  let [nearest, minDistance] = [null, HIT_RADIUS];
  for (const point of [...scene.selected, ...scene.recommended, ...scene.points]) {
    const [x, y] = project(point);
    const distance = Math.hypot(x - event.offsetX, y - event.offsetY);
    if (distance < minDistance) [nearest, minDistance] = [point, distance];
  }
  return nearest;
}

// Merge `changes` into the scene and redraw. Center the view on a newly selected point that is not visible.
export function updateScene(changes) {
  Object.assign(scene, changes);
  const [selected] = changes.selected ?? [];
  if (selected && !isVisible(selected)) setView(selected.x, selected.y, view.zoom);
  else drawScene();
}

const getZoomAnchor = () => scene.selected.find(isVisible) ?? view;
const zoomIn = () => zoomView(ZOOM_STEP, getZoomAnchor());
const zoomOut = () => zoomView(1 / ZOOM_STEP, getZoomAnchor());
const ZOOM_ACTIONS = { "+": zoomIn, "=": zoomIn, "-": zoomOut };
getElement("zoom-in").onclick = zoomIn;
getElement("zoom-out").onclick = zoomOut;
getElement("zoom-reset").onclick = () => zoomView(0, view);

canvas.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key in PAN_DIRECTIONS) panView(...PAN_DIRECTIONS[event.key].map((sign) => sign * PAN_STEP));
  else if (event.key in ZOOM_ACTIONS) ZOOM_ACTIONS[event.key]();
  else return;
  event.preventDefault();
};

canvas.onwheel = (event) => {
  event.preventDefault();
  const [xScale, yScale] = getScales();
  const x = view.x + (event.offsetX - canvas.clientWidth / 2) / xScale;
  const y = view.y + (event.offsetY - canvas.clientHeight / 2) / yScale;
  zoomView(2 ** (-event.deltaY / WHEEL_DELTA_PER_DOUBLING), { x, y });
};

canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  drag = { x: event.clientX, y: event.clientY, distance: 0 };
};

canvas.onpointermove = (event) => {
  if (!drag) {
    updateScene({ hovered: [findPointAt(event)].filter(Boolean) });
    return;
  }
  const [deltaX, deltaY] = [event.clientX - drag.x, event.clientY - drag.y];
  drag = { x: event.clientX, y: event.clientY, distance: drag.distance + Math.hypot(deltaX, deltaY) };
  panView(deltaX, deltaY);
};

canvas.onpointerup = (event) => {
  const clicked = drag?.distance < HIT_RADIUS && findPointAt(event);
  drag = null;
  if (clicked) location.hash = getNodeHash(clicked);
};

canvas.onpointerleave = () => {
  drag = null;
  updateScene({ hovered: [] });
};

new ResizeObserver(drawScene).observe(canvas);
