// The review page's edits. They reach the server one at a time and in order, each with the revisions that it
// was decided on. One that is not stored is told of, on whichever page the user then is.

import { Offline, post } from "../api.js";
import { counted } from "../dom.js";
import { lasting } from "../messages.js";
import { undoDialog } from "./review-dialogs.js";

/** A reload or a second tab is another author, and asks before it undoes this one's work. */
const AUTHOR = crypto.randomUUID();
/** Over all recordings: the edits under way, and those that failed since the user last dismissed the news. */
export const tally = { pending: 0, lost: 0 };

addEventListener("beforeunload", (event) => tally.pending && event.preventDefault());

export class Edits {
  #queue = Promise.resolve();
  /** [id, old revision, new revision] of each change that this page has made. */
  #revised = [];

  constructor(review) {
    this.review = review;
  }

  /** Runs `work` once all before it is done. Reading the annotations takes its turn too, so none comes late. */
  inTurn(work) {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {});
    return done;
  }

  /** Notes these instances as the user sees them now, for an edit that is sent later. */
  seeing(...instances) {
    return { revisions: instances.map(({ id, revision }) => [id, revision]), since: this.#revised.length };
  }

  /** For a form, which shows a failure itself and can send again. Resolves to the id that was placed, if any. */
  ask(name, values, seen = this.seeing()) {
    return this.#counted(() => this.#post(name, values, { seen: this.#afterOwnEdits(seen) }));
  }

  /** For a key, a button or a drag. */
  send(name, values, seen) {
    return this.#counted(() =>
      this.#post(name, values, { seen: this.#afterOwnEdits(seen ?? this.seeing()) }).catch((error) =>
        this.#lose(error),
      ),
    );
  }

  /** `name` is "undo" or "redo". Taking back someone else's step needs it to be `confirmed`. */
  retrace(name, confirmed) {
    return this.#counted(async () => {
      const step = confirmed ?? this.review.truth[name];
      if (!step) throw new Error(`There is nothing to ${name}.`);
      if (name === "undo" && !confirmed && step.author !== AUTHOR) undoDialog(step, () => this.retrace(name, step));
      else await this.#post(name, {}, { step: step.revision }).catch((error) => this.#lose(error));
    });
  }

  /** Edits that were on their way when the user decided are the user's own, and no conflict. */
  #afterOwnEdits({ revisions, since }) {
    const seen = Object.fromEntries(revisions);
    for (const [id, before, after] of this.#revised.slice(since)) if (seen[id] === before) seen[id] = after;
    return seen;
  }

  #counted(work) {
    tally.pending += 1;
    this.review.set({});
    return this.inTurn(work).finally(() => {
      tally.pending -= 1;
      this.review.set({});
    });
  }

  async #post(name, values, decidedOn) {
    const { review } = this;
    if (review.outdated) throw new Error("The recording has changed. Open it again.");
    const by = { path: review.path, author: AUTHOR, ...decidedOn };
    const { placed, revised, ...truth } = await post(`edit/${name}`, { by, ...values }).catch(async (error) => {
      await review.readTruth().catch(() => {});
      throw error;
    });
    await review.adopt(truth);
    this.#revised.push(...revised);
    return placed;
  }

  #lose(error) {
    tally.lost += 1;
    const cause = error instanceof Offline ? "The console did not answer." : error.message;
    lasting(tally, `${unsavedText()}. ${cause}`, () => (tally.lost = 0));
  }
}

export const unsavedText = () => `${counted(tally.lost, "edit")} ${tally.lost === 1 ? "was" : "were"} not saved`;
