// What the review page's keys, buttons and drags do to the ground truth.

import { dragged } from "../viewer/dragging.js";
import { tally } from "./review-edits.js";

export function editSelected({ selected, edits }, name, values) {
  return selected && edits.send(name, { instance: selected.id, ...values }, edits.seeing(selected));
}

/** Every press counts. A held key's repeats wait for the server, or they would carry the part far away. */
export function nudge({ selected, edits, nudgeStep }, axis, way, turning, isRepeat) {
  if (!selected?.T || (isRepeat && tally.pending > 1)) return;
  const by = [0, 1, 2].map((each) => (each === axis ? way * nudgeStep : 0));
  return edits.send("nudge", { instance: selected.id, obj_id: selected.obj_id, [turning ? "degrees" : "shift"]: by });
}

export function accept({ edits }, instances, accepted = true) {
  return edits.send("accept", { instances: instances.map(({ id }) => id), accepted }, edits.seeing(...instances));
}

/** Then goes to the next instance, unless it was refused or the user has gone elsewhere. */
export async function acceptSelected(review) {
  const { selected } = review;
  if (!selected?.T) return;
  await accept(review, [selected]);
  if (selected.id === review.selectedId && review.selected?.accepted)
    await review.select(review.listed.find((instance) => !instance.accepted)?.id ?? selected.id);
}

/** Claims a press on the selected instance as a drag; see `Pane.ongrab`. */
export function grab(review, hit) {
  if (!hit.item?.selected || !hit.item.movable || review.placing) return null;
  const { T: start, instance } = hit.item,
    { id } = instance,
    seen = review.edits.seeing(instance);
  const release = (held) => held === review.held && review.set({ held: null });
  return {
    move: (pixel) =>
      review.set({ held: { id, T: dragged(review.dragMode, start, hit, pixel) ?? review.held?.T ?? start } }),
    cancel: () => release(review.held),
    end: (held = review.held) =>
      review.edits.send("move", { instance: id, pose: held.T }, seen).finally(() => release(held)),
  };
}
