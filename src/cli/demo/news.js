import { createClient } from "/sdk.js";

/** @param {string} selector */
const element = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @param {string} name */
const meta = (name) => element(`meta[name=${name}]`).getAttribute("content") ?? "";

const banditd = createClient({ url: location.origin, key: meta("browser-key") });
const reader = new URLSearchParams(location.search).get("reader") ?? "paddler";

element("#again").addEventListener("click", () => {
  banditd.reset();
  location.reload();
});

const stories = await banditd.rank("stories", meta("stories").split(" "), { count: 5, attributes: { reader } });
for (const { variant, decisionId } of stories) {
  const headline = document.createElement("button");
  headline.textContent = variant[0].toUpperCase() + variant.slice(1).replaceAll("-", " ");
  headline.addEventListener("click", async () => {
    await banditd.track("click", { decisionId });
    element("#status").textContent = `Your click counts for "${headline.textContent}".`;
  });
  element("ol").appendChild(document.createElement("li")).append(headline);
}
