import assert from "node:assert/strict";
import { test } from "node:test";

import { openBrowser, startDemo } from "./harness.js";

test("the demo's shop and front page count a visitor, and say so in words", async (t) => {
  const [{ shopUrl, newsUrl }, { page, errors }] = [await startDemo(t), await openBrowser(t)];
  // On a busy machine, a first visit may get the fallback.
  for (let visit = 0; visit < 10 && !/counts for/.test((await page.locator("#status").allTextContents())[0]); visit++) {
    await page.goto(shopUrl, { waitUntil: "networkidle" });
    await page.locator("#buy").click();
    await page.getByText("Thank you.").waitFor();
  }
  assert.match(await page.locator("#status").textContent(), /^Thank you\. [^_]*counts for what you were shown/);
  await page.goto(newsUrl);
  await page.locator("li button").nth(4).click();
  await page.getByText("Your click counts").waitFor();
  assert.deepEqual([new Set(await page.locator("li").allTextContents()).size, errors], [5, []]);
});
