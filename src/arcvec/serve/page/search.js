// The search box, with its list of suggestions.

import { createRequestSequencer, getJson } from "./api.js";
import { createHtml, getElement, getNodeHash, getNodeName } from "./dom.js";

const DEBOUNCE_MS = 120;
const INDEX_STEPS = { ArrowDown: 1, ArrowUp: -1 };
const input = getElement("query");
const list = getElement("found");
const beginRequest = createRequestSequencer();
let suggestions = [];
let activeIndex = 0;
let timer;

function setListOpen(isOpen) {
  list.hidden = !isOpen;
  input.setAttribute("aria-expanded", isOpen);
}

// Hide the suggestions, and discard any pending search.
function closeList() {
  clearTimeout(timer);
  beginRequest();
  suggestions = [];
  setListOpen(false);
}

function activateSuggestion(targetIndex) {
  activeIndex = targetIndex;
  [...list.children].forEach((item, index) => item.setAttribute("aria-selected", index === targetIndex));
  input.setAttribute("aria-activedescendant", `found-${targetIndex}`);
}

function selectNode(node) {
  closeList();
  input.value = "";
  location.hash = getNodeHash(node);
}

function createSuggestion(node, index) {
  const details = [...(node.name ? [node.id, node.node_type] : []), node.node_type ? null : node.side]
    .filter((detail) => detail != null)
    .join(", ");
  const item = createHtml(
    "li",
    { id: `found-${index}`, role: "option" },
    getNodeName(node),
    " ",
    createHtml("small", {}, details),
  );
  item.onmousedown = () => selectNode(node); // a click event would fire after the input's blur event closes the list
  return item;
}

async function fetchSuggestions() {
  const isLatest = beginRequest();
  const { results } = await getJson("search", { q: input.value });
  if (!isLatest()) return;
  suggestions = results;
  list.replaceChildren(...suggestions.map(createSuggestion));
  if (suggestions.length) activateSuggestion(0);
  else list.append(createHtml("li", { class: "quiet" }, "Nothing found"));
  setListOpen(true);
}

input.oninput = () => {
  closeList();
  if (input.value) timer = setTimeout(fetchSuggestions, DEBOUNCE_MS);
};

input.onblur = closeList;

input.onkeydown = (event) => {
  if (event.key === "Escape") closeList();
  if (!(event.key in INDEX_STEPS) || !suggestions.length) return;
  event.preventDefault();
  activateSuggestion((activeIndex + INDEX_STEPS[event.key] + suggestions.length) % suggestions.length);
};

getElement("search").onsubmit = async (event) => {
  event.preventDefault();
  clearTimeout(timer);
  if (!suggestions.length && input.value) await fetchSuggestions();
  if (suggestions.length) selectNode(suggestions[activeIndex]);
};
