// Links to anchors do not work in a sandboxed frame, so the contents are buttons.
document.querySelectorAll("nav button").forEach((button, at) => {
  button.onclick = () => scrollTo(0, document.querySelectorAll("section")[at].offsetTop - 8);
});

for (const table of document.querySelectorAll(".search table")) {
  const rows = [...table.tBodies[0].rows];
  const heads = [...table.tHead.rows[0].cells];
  const input = table.closest("section").querySelector("input");
  const count = table.closest("section").querySelector("output");
  const texts = new Map(
    rows.map((row) => [row, [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase()]),
  );

  input.oninput = () => {
    const words = input.value.toLowerCase().split(" ");
    for (const row of rows) row.hidden = !words.every((word) => texts.get(row).includes(word));
    const shown = rows.filter((row) => !row.hidden).length;
    count.textContent = `${shown} of ${rows.length} rows. Click a column's name to sort.`;
  };
  input.oninput();

  heads.forEach((head, at) => {
    head.onclick = () => {
      const numeric = head.classList.contains("number");
      const ascending = head.ariaSort ? head.ariaSort === "descending" : !numeric;
      const sign = ascending ? 1 : -1;
      heads.forEach((other) => (other.ariaSort = null));
      head.ariaSort = ascending ? "ascending" : "descending";
      rows.sort((first, second) => {
        const [a, b] = [first.cells[at], second.cells[at]];
        const [aIsText, bIsText] = [!a.dataset.key, !b.dataset.key];
        if (aIsText !== bIsText) return aIsText - bIsText; // Cells with no number go last.
        if (!aIsText) return sign * (a.dataset.key - b.dataset.key);
        return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      });
      table.tBodies[0].append(...rows);
    };
  });
}
