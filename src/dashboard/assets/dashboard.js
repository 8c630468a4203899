// Keeps the parts of a page that are marked data-live up to date, and sends each form once.

const LEAST_PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 30000;
// A request is given up after this. The next one gets twice as long, in case the page is only slow.
const PATIENCE_MS = 5000;
const FOCUSABLE = "a, button, [tabindex]";

let lastSubmit = -Infinity;
document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  const isSecondClick = performance.now() - lastSubmit < PATIENCE_MS;
  if (isSecondClick || (question && !confirm(question))) event.preventDefault();
  else lastSubmit = performance.now();
});
addEventListener("pageshow", () => (lastSubmit = -Infinity));

/**
 * Puts the rows of `fresh` in the order that the reader has seen them in. New ones go last.
 * @param {Element} part
 * @param {Element} fresh
 */
function keepOrder(part, fresh) {
  /** @param {Element} row */
  const key = (row) => `${row.closest("[aria-label]")?.ariaLabel} ${row.getAttribute("data-key")}`;
  const places = new Map([...part.querySelectorAll("[data-key]")].map((row, place) => [key(row), place]));
  /** @param {Element} row */
  const place = (row) => places.get(key(row)) ?? places.size;
  [...fresh.querySelectorAll("[data-key]")].sort((a, b) => place(a) - place(b)).forEach((row) => row.parentElement?.append(row));
}

/**
 * Puts `fresh` in the place of `part`, and keeps the reader's focus and scroll.
 * @param {Element} part
 * @param {Element} fresh
 * @returns {boolean} Whether it did, which it does not while the reader is selecting or pressing.
 */
function replace(part, fresh) {
  keepOrder(part, fresh);
  if (part.isEqualNode(fresh)) return true;
  const selection = getSelection();
  if ((selection && !selection.isCollapsed && selection.containsNode(part, true)) || part.querySelector(":active")) return false;
  /** @param {Element} element */
  const name = (element) => element.ariaLabel ?? element.textContent;
  const focused = part.querySelector(":focus");
  const scrolls = [...part.querySelectorAll(".wide")].map(({ scrollLeft, scrollTop }) => ({ left: scrollLeft, top: scrollTop }));
  part.replaceWith(fresh);
  fresh.querySelectorAll(".wide").forEach((table, i) => table.scrollTo(scrolls[i]));
  const same = focused && [...fresh.querySelectorAll(FOCUSABLE)].find((other) => name(other) === name(focused));
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
  return true;
}

let updated = Date.now();
let patience = PATIENCE_MS;

/** @returns {Promise<string>} Why the page is out of date, if it is. */
async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(patience) });
  if (response.status === 401) return "Signed out. Reload to sign in.";
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const replaced = [...document.querySelectorAll("[data-live]")].map((part) => replace(part, page.getElementById(part.id) ?? part));
  if (replaced.every(Boolean)) updated = Date.now();
  return "";
}

const [age, stale] = ["age", "stale"].map((id) => document.getElementById(id));
if (age && stale && document.querySelector("[data-live]")) {
  const showAge = () => {
    const seconds = Math.round((Date.now() - updated) / 1000);
    age.textContent = `Updated ${seconds < 5 ? "just now" : seconds < 120 ? `${seconds} s ago` : `${Math.round(seconds / 60)} min ago`}`;
  };
  showAge();
  setInterval(showAge, 1000);
  for (let pause = LEAST_PAUSE_MS; ; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    const began = performance.now();
    try {
      if (!document.hidden) stale.textContent = await refresh();
      const took = performance.now() - began;
      // A page that is slow to render is asked for less often.
      [pause, patience] = [Math.min(Math.max(LEAST_PAUSE_MS, 10 * took), LONGEST_PAUSE_MS), Math.max(PATIENCE_MS, 2 * took)];
    } catch {
      stale.textContent = "Not updating. Retrying.";
      [pause, patience] = [LEAST_PAUSE_MS, Math.min(2 * patience, 2 * LONGEST_PAUSE_MS)];
    }
    showAge();
  }
}
