// How the exporter is asked, figures are written, and elements are made. Text from outside only ever becomes text nodes.
"use strict";

const GIB = 2 ** 30;
const MIB = 2 ** 20;

const BASE = location.origin + location.pathname.replace(/\/?$/, "/");
const GIVE_UP_MS = 30000;

/** The answer of a route under /api/v1/, or `{error}` with a sentence. */
async function ask(route) {
  try {
    const response = await fetch(`${BASE}api/v1/${route}`, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    if (response.ok) return await response.json();
    const { error } = await response.json().catch(() => ({}));
    return { status: response.status, error: sentence(String(error ?? `the answer was HTTP ${response.status}`)) };
  } catch ({ name }) {
    const reasons = { SyntaxError: "The answer was not JSON.", TimeoutError: "It does not answer." };
    return { error: reasons[name] ?? "It cannot be reached." };
  }
}

const known = (value) => value !== undefined && value !== null;
const whole = (value) => Math.round(value).toLocaleString("en");
const percent = (ratio) => `${whole(ratio * 100)}%`;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const joined = (...parts) => parts.filter(Boolean).join(" · ");
const sum = (values) => values.reduce((total, value) => total + value, 0);
const unique = (values) => [...new Set(values.filter(Boolean))];
const sentence = (text) => text && text[0].toUpperCase() + text.slice(1).replace(/\.?$/, ".");

/** Text in which a flag such as `--demo` is never split over two lines. */
const withFlags = (text) => text.split(/(?<= |\()(--[\w.-]*\w)/).map((part, at) => (at % 2 ? html("span", "flag", part) : part));

/** A figure and the unit that fits it. */
function sizeParts(bytes) {
  if (bytes < 1023.5 * MIB) return [whole(bytes / MIB), "MiB"];
  return [bytes < 99.95 * GIB ? (bytes / GIB).toFixed(1) : whole(bytes / GIB), "GiB"];
}

const size = (bytes) => sizeParts(bytes).join(" ");

/** The used figure, and the rest of the text: `/ 80.0 GiB`, or `MiB / 80.0 GiB` where the units differ. */
function sizeOutOf(usedBytes, totalBytes) {
  const [amount, unit] = sizeParts(usedBytes);
  if (!known(totalBytes)) return [amount, unit];
  return [amount, `${unit === sizeParts(totalBytes)[1] ? "" : `${unit} `}/ ${size(totalBytes)}`];
}

function duration(seconds) {
  if (seconds < 60) return `${whole(Math.max(seconds, 0))} s`;
  if (seconds < 3600) return `${whole(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${whole(seconds / 3600)} h` : `${whole(seconds / 86400)} days`;
}

/** In the reader's time zone. The day is given unless it is today, and the year unless it is this one. */
function clockTime(seconds, withSeconds = true) {
  const [date, now] = [new Date(seconds * 1000), new Date()];
  const day = date.toDateString() !== now.toDateString() && { month: "short", day: "numeric" };
  const year = date.getFullYear() !== now.getFullYear() && { year: "numeric" };
  return date.toLocaleString([], { ...year, ...day, hour: "numeric", minute: "2-digit", ...(withSeconds && { second: "2-digit" }) });
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

const html = (tag, classes, ...children) => fill(document.createElement(tag), classes ? { class: classes } : {}, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** What makes an element the same one after a refresh. */
const keyOf = (node) => node.id || node.getAttribute?.("href") || "";

/** Changes only what differs, so that selected text stays selected and screen readers hear only what is new. */
function patch(parent, wanted) {
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) return parent.append(fresh);
    if (old.isEqualNode(fresh)) return;
    if (old.nodeName !== fresh.nodeName || !fresh.attributes || keyOf(old) !== keyOf(fresh)) return old.replaceWith(fresh);
    for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
    patch(old, [...fresh.childNodes]);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** The keyboard's focus follows its element, if that moves. */
function show(id, ...children) {
  const [parent, focused] = [document.getElementById(id), document.activeElement];
  patch(parent, [...html("div", "", children).childNodes]);
  if (focused.isConnected) return;
  [...parent.querySelectorAll("[id], [href]")].find((node) => keyOf(node) === keyOf(focused))?.focus({ preventScroll: true });
}

const withId = (id, node) => fill(node, { id }, []);
const linkTo = (id, ...children) => fill(html("a", "", children), { href: `#${encodeURIComponent(id)}` }, []);
const pill = (tone, text) => html("span", `pill ${tone}`, text);
const figure = (value, unit) => html("span", "", value, unit && [" ", html("small", "", unit)]);
const section = (title, ...children) => html("section", "", html("h3", "", title), children);

function notice(tone, title, text, ...more) {
  return html("div", `notice ${tone}`, html("p", "", html("strong", "", title), " ", text), more);
}

/** More rows, which can be opened. `id` keeps them open from one refresh to the next. */
function fold(id, count, content) {
  const more = withId(id, html("details", "", withId(`${id}-more`, html("summary", "", `and ${count} more`)), content));
  more.open = document.getElementById(id)?.open ?? false;
  return more;
}

function foldedList(id, rows, shown) {
  const rest = rows.slice(shown);
  return [html("ul", "", rows.slice(0, shown)), rest.length > 0 && fold(id, rest.length, html("ul", "", rest))];
}
