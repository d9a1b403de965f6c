"use strict";
const FIRST_ROWS = 50;

// Rows without a figure stay last in either direction.
function sortRows(rows, heading, direction) {
    const numeric = heading.classList.contains("n");
    const collator = new Intl.Collator(undefined, {numeric: true});
    const keyed = rows.map(row => {
        const cell = row.cells[heading.cellIndex];
        return {row, key: numeric ? parseFloat(cell.dataset.v) : cell.textContent};
    });
    keyed.sort(({key: a}, {key: b}) =>
        numeric ? isNaN(a) - isNaN(b) || direction * (a - b) : direction * collator.compare(a, b));
    return keyed.map(({row}) => row);
}

function enliven(table) {
    const controls = table.closest(".card").querySelector(".controls");
    const [search, status, count, more] = controls ? controls.children : [];
    let rows = [...table.tBodies[0].rows], limit = controls ? FIRST_ROWS : Infinity;

    function show() {
        const words = search ? search.value.toLowerCase() : "", wanted = status ? status.value : "";
        const matches = rows.filter(row =>
            (!wanted || row.dataset.status === wanted) && row.textContent.toLowerCase().includes(words));
        const shown = document.createDocumentFragment();
        matches.slice(0, limit).forEach(row => shown.append(row));
        table.tBodies[0].replaceChildren(shown);
        if (controls) {
            count.textContent = `${Math.min(limit, matches.length)} of ${matches.length} shown`;
            more.hidden = matches.length <= limit;
        }
    }

    for (const heading of table.tHead.rows[0].cells) {
        heading.addEventListener("click", () => {
            const ascending = heading.getAttribute("aria-sort") !== "ascending";
            table.querySelectorAll("th").forEach(other => other.removeAttribute("aria-sort"));
            heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
            rows = sortRows(rows, heading, ascending ? 1 : -1);
            show();
        });
    }
    if (controls) {
        new Set(rows.map(row => row.dataset.status)).forEach(name => status.add(new Option(name)));
        controls.hidden = false;
        controls.addEventListener("input", show);
        more.addEventListener("click", () => { limit = Infinity; show(); });
        table.tBodies[0].replaceChildren();
        show();
    }
}

document.querySelectorAll("table.sortable").forEach(enliven);
