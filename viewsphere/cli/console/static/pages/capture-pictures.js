// The capture page's column of pictures: a stored view's, or the newest of a running capture.

import { address, folded, get } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { liveImage } from "../widgets.js";
import { qualityLine } from "./rig.js";

const HINT = "The cameras show here during a capture. Point at a stored view to see it, and click it to take it again.";

export class Pictures {
  #heading = h("h3");
  #list = h(".shots");
  #cards = new Map();
  element = h("aside.card.pictures", null, this.#heading, this.#list);

  constructor(capture) {
    this.capture = capture;
  }

  update = folded(async () => {
    const { pointed, running, shown, run } = this.capture;
    const isStored = /\d/.test(shown?.grades[pointed] ?? "");
    const view = isStored ? pointed : running ? -1 : (shown?.grades.search(/\d\.*$/) ?? -1);
    if (view >= 0) {
      const { out } = shown,
        frames = Object.entries(await get("capture/view", { out, view }));
      this.#show(
        `View ${view}${isStored ? this.#offer(view) : ""}`,
        `${out} ${view}`,
        frames.map(([name, { quality, checksum }]) => ({
          name,
          quality,
          url: address("capture/picture", { out, view, sensor: name, at: checksum }),
        })),
      );
    } else if (running) {
      const { sensors } = await get("rig/live", { rig: run.rig });
      const url = ({ name, time }) =>
        time !== null && address("rig/picture", { sensor: name, at: `${run.id}-${time}` });
      this.#show(
        "Latest pictures",
        run.id,
        sensors.map((sensor) => ({ ...sensor, url: url(sensor) })),
      );
    } else this.#show("Pictures", null, []);
  });

  #offer(view) {
    const { capture } = this;
    if (capture.shown.final.includes(view)) return ": no retake since the flip";
    return !capture.canRetake(view) ? "" : capture.retakes.includes(view) ? ": click to keep" : ": click to retake";
  }

  #show(title, subject, sensors) {
    fill(this.#heading, title);
    refill(
      this.#list,
      sensors.map(({ name }) => name),
      () => {
        this.#cards = new Map(sensors.map(({ name }) => [name, [liveImage(`${name} picture`), h("figcaption")]]));
        if (!sensors.length) return h("p.quiet", null, HINT);
        return [...this.#cards].map(([name, [image, caption]]) =>
          h("figure", null, h(".frame", null, image.element, h("b.legend", null, name)), caption),
        );
      },
    );
    for (const { name, url, quality, stale } of sensors) {
      const [image, caption] = this.#cards.get(name);
      if (url) image.show(url, subject);
      else image.element.hidden = true;
      caption.parentElement.classList.toggle("stale", Boolean(stale));
      fill(caption, stale ? "This picture is out of date." : qualityLine(quality));
    }
  }
}
