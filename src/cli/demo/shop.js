import { createClient } from "/sdk.js";

/** @param {string} selector */
const element = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

const key = element("meta[name=browser-key]").getAttribute("content") ?? "";
const banditd = createClient({ url: location.origin, key });

element("#buy").addEventListener("click", async () => {
  const credits = await banditd.track("purchase");
  const outcomes = credits.map(({ experimentId, outcome }) => `${experimentId}: ${outcome}`);
  element("#status").textContent = `Thank you. ${outcomes.join(", ")}`;
});
element("#again").addEventListener("click", () => {
  banditd.reset();
  location.reload();
});

const [headline, button, photo] = await Promise.all([
  banditd.choose("headline", "plain"),
  banditd.choose("button", "buy"),
  banditd.choose("photo", "studio", { segment: ["kayaks", "sea"] }),
]);
element("#headline").textContent = String(headline.payload ?? "Kayaks for sea and river");
element("#buy").textContent = String(button.payload ?? "Buy now");
element("#photo").classList.add(photo.variant);
