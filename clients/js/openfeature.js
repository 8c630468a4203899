/** @import { Client } from "./types.js" */

/**
 * Gives an OFREP provider what the protocol lacks: `track()`, and in a page, where all flags are
 * fetched ahead, an exposure when a flag is first read.
 * @template {{ runsOn?: string, hooks?: object[] }} Provider
 * @param {Provider} provider
 * @param {Client} client
 * @returns {Provider}
 */
export function withBanditd(provider, client) {
  const exposed = new Set();
  const exposure = {
    /**
     * @param {{ context: { targetingKey?: string } }} evaluation
     * @param {{ flagMetadata?: Record<string, unknown> }} details
     */
    after({ context }, { flagMetadata }) {
      const decisionId = flagMetadata?.decisionId;
      if (typeof decisionId !== "string" || exposed.has(decisionId)) return;
      exposed.add(decisionId);
      client.expose(decisionId, context.targetingKey);
    },
  };
  return Object.assign(provider, {
    // On a server each flag is evaluated by itself, which counts it.
    hooks: [...(provider.hooks ?? []), ...(provider.runsOn === "client" ? [exposure] : [])],
    /**
     * @param {string} event
     * @param {{ targetingKey?: string }} context
     * @param {{ value?: number, rewardId?: string, experimentId?: string }} [details]
     */
    track(event, context, details) {
      const { value, rewardId, experimentId } = details ?? {};
      client.track(event, { unitId: context?.targetingKey, value, rewardId, experimentId });
    },
  });
}
