import type { Client } from "./types.js";

/** Adds exposures and `track()` to one of OpenFeature's OFREP providers. */
export function withBanditd<Provider extends { runsOn?: string; hooks?: object[] }>(
  provider: Provider,
  client: Client,
): Provider;
