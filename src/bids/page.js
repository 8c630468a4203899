// Searches, sorts and pages through the rows, which are far too many to put in the page at once.

/** @typedef {{ name: string, kind: "text" | "money" | "count" | "rate" | "change" }} Column */
/** @typedef {(string | number | null)[]} Row */

const PAGE = 100;

/** @param {string} id */
const element = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {{ columns: Column[], rows: Row[], decimals: number }} */
const { columns, rows, decimals } = JSON.parse(element("data").textContent ?? "");

/** @param {Intl.NumberFormatOptions} options */
const formatter = (options) => new Intl.NumberFormat("en", options).format;
const formats = {
  money: formatter({ minimumFractionDigits: decimals, maximumFractionDigits: decimals }),
  count: formatter({ maximumFractionDigits: 2 }),
  rate: formatter({ style: "percent", maximumSignificantDigits: 3 }),
  change: formatter({ style: "percent", signDisplay: "exceptZero" }),
};
const collator = new Intl.Collator("en", { numeric: true });
const texts = new Map(rows.map((row) => [row, row.filter((cell) => typeof cell === "string").join(" ").toLowerCase()]));

let first = 0;

function show() {
  const words = element("search").value.toLowerCase().split(/\s+/);
  const found = rows.filter((row) => words.every((word) => texts.get(row)?.includes(word)));
  const shown = found.slice(first, first + PAGE);
  element("rows").replaceChildren(...shown.map((row) => {
    const line = document.createElement("tr");
    row.forEach((value, i) => {
      const { kind } = columns[i];
      const text = value === null ? "" : kind === "text" ? value : formats[kind](Number(value));
      Object.assign(line.insertCell(), { className: kind, textContent: text });
    });
    return line;
  }));
  const [from, to, all] = [first + 1, first + shown.length, found.length].map(formats.count);
  element("place").textContent = found.length ? `${from} to ${to} of ${all}` : "Nothing matches.";
  element("previous").disabled = first === 0;
  element("next").disabled = first + PAGE >= found.length;
}

/** @param {number} to */
function turn(to) {
  first = to;
  show();
}

const headers = [...element("headers").children];
headers.forEach((header, i) => header.addEventListener("click", () => {
  const isText = columns[i].kind === "text";
  const rises = header.ariaSort ? header.ariaSort === "descending" : isText;
  headers.forEach((other) => (other.ariaSort = null));
  header.ariaSort = rises ? "ascending" : "descending";
  /** @type {(a: Row[0], b: Row[0]) => number} */
  const compare = (a, b) => (isText ? collator.compare(String(a), String(b)) : Number(a) - Number(b));
  // Empty cells go last either way.
  rows.sort((a, b) => Number(a[i] === null) - Number(b[i] === null) || (rises ? 1 : -1) * compare(a[i], b[i]));
  turn(0);
}));
element("search").addEventListener("input", () => turn(0));
element("previous").addEventListener("click", () => turn(first - PAGE));
element("next").addEventListener("click", () => turn(first + PAGE));
show();
