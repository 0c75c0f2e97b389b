// Every flagged and held row: paged, searched, sorted and picked. Cells only ever become text.
const { names, rows, findings, target } = JSON.parse(document.querySelector("#records").textContent);
const [IMAGE, ROW, FINDING] = [0, 1, 2]; // Places in a row. Its named cells start at ROW.
const PAGE = 50;
const root = document.querySelector(".records");
const part = (name) => root.querySelector(`[name=${name}]`);
const [head, body] = [root.querySelector("thead tr"), root.querySelector("tbody")];
const about = new Map(findings.map(([number, outcome, kind, title, size]) => [number, { outcome, kind, title, size }]));
const picked = new Set();
const count = (n) => `${n.toLocaleString("en")} row${n === 1 ? "" : "s"}`;
const isNumber = (cell) => cell !== "" && !isNaN(cell);
let [matching, first, texts] = [rows, 0, null];

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function draw(shown = matching.slice(first, first + PAGE)) {
  body.replaceChildren();
  for (const row of shown) {
    const line = add(body, "tr");
    const box = add(add(line, "td", { className: "pick" }), "input", { type: "checkbox" });
    Object.assign(box, { checked: picked.has(row), ariaLabel: `Pick row ${row[ROW]}` });
    box.onchange = () => pick([row], box.checked);
    row.slice(ROW).forEach((value, at) => {
      const className = isNumber(value) ? "number" : value.length > 30 ? "long" : "";
      const cell = add(line, "td", { textContent: value, className });
      cell.dataset.name = names[at];
    });
    const { outcome } = about.get(row[FINDING]);
    add(line.cells[FINDING], "span", { textContent: outcome, className: `badge ${outcome}` });
    if (row[IMAGE]) add(line.cells[ROW], "img", { src: row[IMAGE], alt: `Row ${row[ROW]}` });
  }
  const range = shown.length < matching.length ? `${first + 1}–${first + shown.length} of ` : "";
  part("count").textContent = range + count(matching.length);
  part("previous").disabled = first === 0;
  part("next").disabled = first + PAGE >= matching.length;
  all.checked = matching.length > 0 && matching.every((row) => picked.has(row));
}

function filter() {
  const choice = part("finding").value;
  const words = part("search").value.toLowerCase().split(" ").filter(Boolean);
  if (words.length) texts ??= new Map(rows.map((row) => [row, row.slice(ROW).join(" ").toLowerCase()]));
  matching = rows.filter((row) => {
    const { outcome, kind } = about.get(row[FINDING]);
    const single = about.get(row[FINDING]).size === 1 && `${outcome} ${kind}`;
    const chosen = ["", outcome, single, String(row[FINDING])].includes(choice);
    return chosen && words.every((word) => texts.get(row).includes(word));
  });
  first = 0;
  draw();
}

function sort(header, at) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of head.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const { compare } = new Intl.Collator("en", { numeric: true });
  rows.sort(({ [at]: a }, { [at]: b }) => {
    if (isNumber(a) !== isNumber(b)) return isNumber(b) - isNumber(a); // Numbers go first.
    return sign * (isNumber(a) ? a - b : compare(a, b));
  });
  filter();
}

function pick(some, on) {
  for (const row of some) on ? picked.add(row) : picked.delete(row);
  write();
}

// Positions as "1,4-6".
function ranges(some) {
  const runs = [];
  for (const position of some.map((row) => row[ROW]).sort((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === position - 1) runs.at(-1)[1] = position;
    else runs.push([position, position]);
  }
  return runs.map(([from, to]) => (from === to ? from : `${from}-${to}`)).join(",");
}

// The command that records the verdict on the picked rows.
function write() {
  const [verdict, opposite] = part("verdict").value.split(" ");
  const split = new Set([...picked].map((row) => row[FINDING]));
  const rest = rows.filter((row) => split.has(row[FINDING]) && !picked.has(row));
  let command = `poisonguard review ${target} --${verdict}-row ${ranges([...picked])}`;
  if (opposite && rest.length) command += ` --${opposite}-row ${ranges(rest)}`;
  part("command").value = command;
  part("picked").textContent = `${count(picked.size)} picked.`;
  root.querySelector(".verdict").hidden = !picked.size;
}

const all = add(add(head, "th", { className: "pick" }), "input", { type: "checkbox" });
all.ariaLabel = "Pick every row that matches";
all.onchange = () => (pick(matching, all.checked), draw());
names.forEach((name, at) => {
  const header = add(head, "th", { scope: "col", onclick: () => sort(header, at + ROW) });
  header.classList.toggle("number", rows.slice(0, PAGE).some((row) => isNumber(row[at + ROW])));
  add(header, "button", { type: "button", textContent: name });
});

const choices = new Map();
for (const [number, { outcome, kind, title, size }] of about) {
  choices.set(outcome, `All ${outcome} rows`);
  if (size === 1) choices.set(`${outcome} ${kind}`, `${title}: single rows, ${outcome}`);
  if (size > 1 || choices.size < 200) choices.set(String(number), `${number}. ${title}: ${count(size)}, ${outcome}`);
}
for (const [value, textContent] of choices) add(part("finding"), "option", { value, textContent });

part("finding").onchange = part("search").oninput = filter;
part("verdict").onchange = write;
part("previous").onclick = () => ((first -= PAGE), draw());
part("next").onclick = () => ((first += PAGE), draw());
// MLflow's frame has no navigator.clipboard.
part("copy").onclick = () => (part("command").select(), document.execCommand("copy"));
for (const link of document.querySelectorAll("[data-choice]")) {
  link.onclick = () => {
    part("finding").value = link.dataset.choice;
    part("search").value = "";
    filter();
    scrollTo(0, root.closest("section").offsetTop - 8);
  };
}
addEventListener("beforeprint", () => draw(matching));
addEventListener("afterprint", () => draw());
draw();
