import { createClient } from "/sdk.js";

/** @param {string} selector */
const element = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {Record<string, string>} */
const WORDS = {
  OUTCOME_RECORDED: "Your purchase counts for what you were shown.",
  OUTCOME_DUPLICATE: "You had bought already, and count once.",
  OUTCOME_LATE: "That came too late to count. Come back as a new visitor.",
};

const key = element("meta[name=browser-key]").getAttribute("content") ?? "";
const banditd = createClient({ url: location.origin, key });

element("#buy").addEventListener("click", async () => {
  const credits = await banditd.track("purchase");
  const words = new Set(credits.map(({ outcome }) => WORDS[outcome] ?? "This visit is not being counted."));
  element("#status").textContent = ["Thank you.", ...words].join(" ");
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
