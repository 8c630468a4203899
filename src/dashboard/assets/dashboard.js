// Keeps the parts of a page that are marked data-live up to date, and asks before what cannot be undone.

const LEAST_PAUSE_MS = 2000;

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

const FOCUSABLE = "a, button, [tabindex]";

/**
 * Puts `fresh` in the place of `part`, and keeps the reader's focus and scroll.
 * @param {Element} part
 * @param {Element} fresh
 */
function replace(part, fresh) {
  const selection = getSelection();
  const isBeingRead = selection && !selection.isCollapsed && selection.containsNode(part, true);
  if (isBeingRead || part.isEqualNode(fresh) || part.querySelector(":active")) return;
  /** @param {Element} element */
  const name = (element) => element.getAttribute("aria-label") ?? element.textContent;
  const focused = part.querySelector(":focus");
  const { scrollLeft = 0, scrollTop = 0 } = part.querySelector(".wide") ?? {};
  part.replaceWith(fresh);
  fresh.querySelector(".wide")?.scrollTo(scrollLeft, scrollTop);
  const same = focused && [...fresh.querySelectorAll(FOCUSABLE)].find((other) => name(other) === name(focused));
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

/** @returns {Promise<string>} Why the page is out of date, if it is. */
async function refresh() {
  const response = await fetch(location.href).catch(() => undefined);
  if (!response?.ok) return response?.status === 401 ? "Signed out. Reload to sign in." : "Not updating. Retrying.";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) replace(part, fresh);
  }
  return "";
}

const stale = document.getElementById("stale");
let pause = LEAST_PAUSE_MS;
while (stale && document.querySelector("[data-live]")) {
  await new Promise((resolve) => setTimeout(resolve, pause));
  const began = performance.now();
  if (!document.hidden) stale.textContent = await refresh().catch(() => "Not updating. Retrying.");
  // A page that is slow to render is asked for less often.
  pause = Math.max(LEAST_PAUSE_MS, 10 * (performance.now() - began));
}
