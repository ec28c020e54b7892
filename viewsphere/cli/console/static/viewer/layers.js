// The layers that a view can be shown in, and their keys.

import { h, segments } from "../dom.js";

const LAYERS = {
  colour: ["Colour"],
  masks: ["Masks", "The visible part of each instance"],
  depth: ["Depth", "Measured depth"],
  difference: ["Difference", "Measured minus rendered depth"],
};

export const SELECTED = [255, 224, 51];

/** Where a layer's own colours carry meaning, only the selected instance is outlined. */
export const outlined = (items, layer) =>
  items.filter((item) => item.selected || !["masks", "difference"].includes(layer));

/** The layer that can be shown, when `wanted` is asked for. */
export const usableLayer = (wanted, names, hasDepth) =>
  names.includes(wanted) && (hasDepth || !["depth", "difference"].includes(wanted)) ? wanted : "colour";

export const layerButtons = (names, value, hasDepth, onchoose) =>
  segments(
    "Layer",
    names.map((name) => {
      const disabled = usableLayer(name, names, hasDepth) !== name;
      return [name, LAYERS[name][0], { disabled, title: disabled ? "This view has no depth" : LAYERS[name][1] }];
    }),
    value,
    onchoose,
  );

export function layerLegend(layer) {
  const ends = { depth: ["near", "far"], difference: ["sensor 10 mm nearer", "10 mm farther"] }[layer];
  return ends && h(".legend", null, ends[0], h(`i.ramp.${layer}`), ends[1]);
}
