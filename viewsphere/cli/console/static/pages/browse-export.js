// Converting a dataset into another format.

import { get, post } from "../api.js";
import { counted, dialog, field, h, input, note, select } from "../dom.js";
import { memory } from "../widgets.js";

export async function exportDialog(page, path) {
  if (path === ".") {
    throw new Error("An export lies beside its dataset. Start `viewsphere ui` in the folder that holds this one.");
  }
  const [last, remember] = memory(page, "export");
  const out = input("");
  const suggested = () => `${path}-${format.value}`;
  const format = select(await get("export/formats"), { onchange: () => (out.placeholder = suggested()) }, last.format);
  out.placeholder = suggested();
  dialog("Export the dataset", [field("Format", format), field("New folder", out)], {
    Export: async () => {
      const done = await post("export/convert", { path, out: out.value || suggested(), format: format.value });
      remember({ format: format.value });
      dialog("The dataset is exported", [
        h(
          "p",
          null,
          h("b", null, done.out),
          `: ${counted(done.views, "view")} in ${counted(done.sequences, "sequence")}.`,
        ),
        done.notices.map((notice) => note("gap", notice)),
      ]);
    },
  });
}
