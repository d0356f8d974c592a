// One end of a span of time: a local date, and perhaps a time. The URL holds it in UTC.

import { h } from "./dom.js";

const two = (value) => String(value).padStart(2, "0");

/** `whole` is the time that a date alone stands for: the first minute of the day, or the last. */
export function spanEnd(label, timeLabel, whole, given = "") {
  const day = h("input", { type: "date", max: "9999-12-31" });
  const time = h("input", { type: "time", "aria-label": timeLabel });
  let moment = new Date(/^\d{4}-\d\d-\d\d$/.test(given) ? `${given}T${whole}` : given);
  if (!Number.isNaN(moment.getTime())) {
    const year = String(moment.getFullYear()).padStart(4, "0");
    day.value = `${year}-${two(moment.getMonth() + 1)}-${two(moment.getDate())}`;
    const local = `${two(moment.getHours())}:${two(moment.getMinutes())}`;
    time.value = local === whole ? "" : local;
  }
  // A local time can occur twice, so the URL's moment stands until the fields are changed.
  const oninput = () => (moment = new Date(day.value && `${day.value}T${time.value || whole}`));
  return {
    element: h("div.end", { oninput }, h("label", {}, h("span", {}, label), day), time),
    text: () => moment.toJSON()?.replace(":00.000Z", "Z") ?? "",
  };
}
