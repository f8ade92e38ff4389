// Figures as people read them.

const numbers = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 });
const SIZES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SPANS = [[86_400, "d"], [3600, "h"], [60, "min"]];

export const count = (number) => numbers.format(number);

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZES.length - 1);
  return `${count(bytes / 1024 ** power)}\u00a0${SIZES[power]}`;
}

export function span(seconds) {
  const [length, unit] = SPANS.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${count(Math.round(Math.max(seconds, 0) / length))}\u00a0${unit}`;
}

export const amount = (own) => own && `${counted(own.files, "file")}, ${size(own.bytes)}`;

export const change = (before, after, show = count) => `${show(before)} → ${show(after)}`;

export const secondsAgo = (seconds) => (seconds < 1 ? "just now" : `${span(seconds)} ago`);

/** Takes milliseconds or an RFC 3339 time. */
export const ago = (time) => secondsAgo((Date.now() - new Date(time)) / 1000);

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
