// Prints the Node client's choices a second, one at a time and 200 at once.

import { createClient } from "../../clients/js/node.js";

const [url, key] = process.argv.slice(2);
const client = createClient({ url, key });

/** @param {number} callers */
async function rate(callers) {
  const began = performance.now();
  let count = 0;
  const call = async () => {
    while (performance.now() - began < 3000) {
      // Each visitor of a web server arrives in a callback of its own.
      await new Promise(setImmediate);
      const { reason } = await client.choose("e", "a", { unitId: crypto.randomUUID() });
      count += Number(reason === "REASON_SAMPLED");
    }
  };
  await Promise.all(Array.from({ length: callers }, call));
  return (1000 * count) / (performance.now() - began);
}

await rate(1);
console.log(JSON.stringify([await rate(1), await rate(200)]));
