/** A number is sent as text. */
export type Id = string | number | bigint;

export interface Options {
  /** Where the server is, such as "https://banditd.example". */
  url: string;
  /** The browser key in a page, and the server key on a server. */
  key: string;
  /** The app's own id for the visitor. Without it, a page makes one and keeps it in localStorage. */
  unitId?: Id;
  /** With `false`, nothing is read from the browser's storage or written to it until `consent()`. */
  consent?: boolean;
  /** How long a choice may take, in milliseconds. Default: 500. */
  timeout?: number;
  /** Hears of every failure, since no call rejects. Default: `console.warn`. */
  onError?: (error: unknown) => void;
}

export interface ChooseOptions {
  /** This call's visitor, as on a server. */
  unitId?: Id;
  /** A path of up to three parts. */
  segment?: Id[];
  /** The only variants that can be shown here. */
  candidates?: Id[];
  /** Numbers and booleans are sent as text, and null is a missing value. */
  attributes?: Record<string, Id | boolean | null | undefined>;
  /** Counts nothing until the choice's `expose()`, as for what is below the fold. */
  defer?: boolean;
  /** Serves this variant, uncounted. In a page, `?banditd.EXPERIMENT=VARIANT` does the same. */
  forceVariantId?: string;
  /** On a server, the visitor's, so that crawlers go uncounted. */
  userAgent?: string;
  /** Outside a page, is handed the counting of the exposure, which `choose` would otherwise wait for. */
  waitUntil?: (work: Promise<unknown>) => void;
}

export interface RankOptions extends ChooseOptions {
  /** How many slots there are. Default: 5. */
  count?: number;
  /** The items after this many count only on their `expose()`. Default: all count at once. */
  visibleCount?: number;
}

export interface Choice {
  variant: string;
  payload?: unknown;
  decisionId?: string;
  /** The server's reason, or "FALLBACK" if it gave no answer in time. */
  reason: string;
  /** Counts the exposure, once, and resolves when that is done. */
  expose(): Promise<void>;
}

export interface TrackOptions {
  /** The order's value, for value goals. */
  value?: number;
  /** The order's id, so that it counts once even if the page is reloaded. */
  rewardId?: Id;
  /** Credits this experiment alone, which one with no named goal needs. */
  experimentId?: string;
  /** This call's visitor, as on a server. */
  unitId?: Id;
  /** Credits this choice, whoever it was for. */
  decisionId?: string;
}

/** A refund is addressed as its order was. */
export interface RefundOptions extends Pick<TrackOptions, "unitId" | "decisionId" | "experimentId"> {
  /** The order's event. */
  event?: string;
  /** How much to take off. Default: all that is left. */
  value?: number;
  /** This refund's id, so that it counts once. A `value` needs it. */
  refundId?: Id;
}

export interface Credit {
  /** Empty for the goal. */
  metricId: string;
  experimentId: string;
  variantId: string;
  outcome: string;
}

export interface Client {
  /** The visitor's id, for your backend to link or reward. */
  readonly unitId: string;
  /** Resolves to `fallback`, uncounted, if the server refuses or takes too long. */
  choose(experimentId: string, fallback: string, options?: ChooseOptions | null): Promise<Choice>;
  /** The best slot's first. If the server refuses or takes too long, they are the first `candidates`, uncounted. */
  rank(experimentId: string, candidates: string[], options?: RankOptions | null): Promise<Choice[]>;
  /** Counts a choice that was deferred elsewhere, as by your server. */
  expose(decisionId: string, unitId?: Id): Promise<void>;
  /** Reports a conversion. It is retried for a day, and survives leaving the page. After about 6 seconds of failures it resolves to `[]`. */
  track(event: string, options?: TrackOptions | null): Promise<Credit[]>;
  /** Lowers an order, or takes it back. It needs the server key, and is retried as `track` is. */
  refund(rewardId: Id, options: RefundOptions): Promise<Credit[]>;
  /** Makes two ids one visitor, as at login. It needs the server key. `aliasId` defaults to this client's visitor. */
  linkUnits(unitId: Id, aliasId?: Id): Promise<void>;
  /** Tries at once to send all that is undelivered, as before a process exits. */
  flush(): Promise<void>;
  /** Allows the browser's storage from now on, and takes up the id that is stored there. */
  consent(): void;
  /** Becomes a new visitor, as at logout. */
  reset(): void;
}

/** An exposure, a conversion or a link on its way. */
export interface Parcel {
  id: string;
  time: number;
  method: string;
  unit: string;
  body: Record<string, unknown>;
}

/** Drops the options that are null, and turns each id into text. */
export type Clean = <T>(options: T | null | undefined, isText?: boolean) => { [K in keyof T]?: K extends `${string}Id` ? string : T[K] };

/** A request for a choice, or with a `count` for a ranking. */
export interface Question {
  unitId: string;
  count?: number;
}

/** A choice as the server gives it. */
export interface Answer {
  variantId: string;
  payload?: unknown;
  decisionId: string;
  reason: string;
  forHoldout?: boolean;
}

export function createClient(options: Options): Client;

/** @internal Sends the JSON of a request, and gives its answer. */
export type Call = (method: string, body: string) => Promise<any>;
