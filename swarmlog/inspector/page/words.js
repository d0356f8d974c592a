// Numbers and times as people read them. Times are local.

export const number = (value) => value.toLocaleString("en");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  if (seconds < 172800) return `${(seconds / 3600).toFixed(1)} h`;
  return `${(seconds / 86400).toFixed(1)} days`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

export const clock = (time) => CLOCK.format(time * 1000);

export const date = (time) => `${DAY.format(time * 1000)}, ${clock(time)}`;

export function recently(time) {
  const isToday = DAY.format(time * 1000) === DAY.format(Date.now());
  return isToday ? `Today, ${clock(time)}` : date(time);
}

export function crashed([from, to]) {
  const time = DAY.format(from * 1000) === DAY.format(to * 1000) ? clock : date;
  return `Crashed between ${time(from)} and ${time(to)}`;
}

/** A fork's copied tokens were spent by another session. */
export const tokens = ({ own, copied }) =>
  count(own, "token") + (copied ? `, and ${number(copied)} copied` : "");
