// Map colors. Each function returns `colors`, one per point, and a `legend` of [color, label] pairs.

import { formatAttribute, getAttributeKind, getNodeName, truncateText } from "./dom.js";

const PALETTE = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf"];
const GRAY = "#c4c4c4";
const MAX_LEGEND_LENGTH = 24;

function colorByCategory(values, formatValue) {
  const counts = new Map();
  for (const value of values) if (value !== null) counts.set(value, (counts.get(value) ?? 0) + 1);
  const mostFrequent = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a)).slice(0, PALETTE.length);
  const colors = values.map((value) => PALETTE[mostFrequent.indexOf(value)] ?? GRAY);
  const legend = mostFrequent.map((value, index) => [PALETTE[index], formatValue(value)]);
  if (colors.includes(GRAY)) legend.push([GRAY, "other or none"]);
  return { colors, legend };
}

// Use ranks instead of values, so that an outlier does not compress all other values into one color.
function colorByRank(values, formatValue) {
  const sorted = [...new Set(values)].filter((value) => value !== null).sort((a, b) => a - b);
  const quantiles = new Map(sorted.map((value, rank) => [value, rank / Math.max(1, sorted.length - 1)]));
  const getColor = (value) => {
    if (value === null) return GRAY;
    const quantile = quantiles.get(value);
    return `hsl(${55 + 215 * quantile} 70% ${55 - 25 * quantile}%)`; // from yellow to a dark violet
  };
  const ticks = new Set([sorted[0], sorted[sorted.length >> 1], sorted.at(-1)].filter((value) => value !== undefined));
  const legend = [...ticks].map((value) => [getColor(value), formatValue(value)]);
  if (values.includes(null)) legend.push([GRAY, "none"]);
  return { colors: values.map(getColor), legend };
}

// Color by the attribute `key`, or by community if `key` is empty.
export function computeColors(map, key) {
  const truncateLabel = (text) => truncateText(text, MAX_LEGEND_LENGTH);
  if (!key)
    return colorByCategory(map.communities, (hubIndex) => `around ${truncateLabel(getNodeName(map.points[hubIndex]))}`);
  const assignColors = getAttributeKind(key) === "category" ? colorByCategory : colorByRank;
  return assignColors(map.colourings[key], (value) => truncateLabel(formatAttribute(key, value)));
}
