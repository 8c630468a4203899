// The page that `banditd bids` writes.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { test } from "node:test";

import { BINARY, openBrowser, scratch } from "./harness.js";

test("the page of 100,000 keywords states its formula, leads with the largest change, and searches and sorts them all", async (t) => {
  const folder = scratch();
  const rows = Array.from({ length: 99_999 }, (_, n) => `Group ${n % 50},keyword ${n},0.40,${n % 70},${n % 70 > 60 ? 2 : 0}`);
  const hostile = `Group 1,</script><img src=x onerror=alert(1)> ${"long ".repeat(15)},9.00,3,0`;
  writeFileSync(`${folder}/report.csv`, ["Ad group,Keyword,Max. CPC,Clicks,Conversions", ...rows, hostile].join("\n"));
  execFileSync(BINARY, ["bids", `${folder}/report.csv`, "--target-cpa", "50", "--confidence", "0.8", "--out", `${folder}/bids.html`]);

  const { page, errors } = await openBrowser(t, { viewport: { width: 390, height: 800 } });
  await page.goto(`file://${folder}/bids.html`);
  await page.getByText("1 to 100 of 100,000").waitFor();
  assert.match(await page.locator("ul").innerText(), /cost of 50 .* 50 times the conversion rate that it exceeds with 80.0% confidence/);
  const cell = (column) => page.locator("#rows tr").first().locator("td").nth(column);
  assert.deepEqual([(await cell(0).innerText()).slice(0, 13), await cell(1).innerText()], ["</script><img", "4.50"]);
  const { x, width } = await cell(1).boundingBox();
  assert.ok(x + width <= 390, "the bid is on the screen");

  await page.getByLabel("Search").fill("KEYWORD 99998");
  await page.getByText("1 to 1 of 1").waitFor();
  await page.getByLabel("Search").fill("");
  await page.getByRole("button", { name: "Keyword" }).click();
  await page.getByRole("button", { name: "Keyword" }).click();
  await page.getByRole("button", { name: "Next" }).click();
  assert.deepEqual([await cell(0).innerText(), errors], ["keyword 99898", []]);
});
