// Shows one page of a result. Every value goes in as text, never as markup.
const FILTER_HELP = "Text to contain, a number, = x, != x, < x, >= x, NULL or !NULL. Press Enter.";

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function value(cell, tag = "span") {
  const element = make(tag, { className: cell.kind ? `cdc-${cell.kind}` : "" }, cell.text);
  if (cell.color) element.style.setProperty("--op", cell.color);
  return element;
}

function dataCell(cell, column) {
  const parts = cell.old ? [value(cell.old, "del"), " → ", value(cell, "ins")] : [value(cell)];
  const title = cell.title ?? (cell.old ? `${cell.old.text} → ${cell.text}` : cell.text);
  const element = make("td", { title }, ...parts);
  element.classList.toggle("cdc-number", column.numeric);
  element.classList.toggle("cdc-changed", Boolean(cell.old));
  return element;
}

function render({ model, el }) {
  const ask = (action, ...args) => model.send({ action, arguments: args });
  el.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes Enter for itself
  el.classList.add("cdc-grid", "tex2jax_ignore", "mathjax_ignore");

  function header(column) {
    const sort = make("button", { title: `Sort by ${column.name}`, onclick: () => ask("sort", column.name) }, column.name);
    return make("th", { className: column.numeric ? "cdc-number" : "", ariaSort: column.sort }, sort);
  }

  function filterBox(column) {
    const labels = { placeholder: "filter", title: FILTER_HELP, ariaLabel: `Filter ${column.name}` };
    const box = make("input", { ...labels, value: column.filter, size: 4 });
    let sent = column.filter;
    const submit = () => box.isConnected && box.value !== sent && ask("filter", column.name, (sent = box.value));
    box.onchange = () => setTimeout(submit);
    box.onkeydown = (event) => event.key === "Enter" && submit();
    return make("td", { className: column.numeric ? "cdc-number" : "" }, box);
  }

  function dataRow(page, cells, index) {
    const row = make("tr", {}, ...cells.map((cell, place) => dataCell(cell, page.columns[place])));
    row.classList.toggle("cdc-selected", index === page.selected);
    if (page.clickable) {
      row.tabIndex = 0;
      row.onclick = () => getSelection().toString() || ask("click", index);
      row.onkeydown = (event) => event.key === "Enter" && ask("click", index);
    }
    return row;
  }

  function pager({ offset, size, total, rows }) {
    const count = (number) => number.toLocaleString("en");
    const turn = (sign, title, to, disabled) =>
      make("button", { title, ariaLabel: title, disabled, onclick: () => ask("turn", to) }, sign);
    const [atStart, atEnd] = [offset === 0, total !== null && offset + size >= total];
    return make(
      "div",
      { className: "cdc-pager" },
      make("span", {}, `${count(offset + 1)}–${count(offset + rows.length)} of ${total === null ? "…" : count(total)}`),
      turn("«", "First page", 0, atStart),
      turn("‹", "Previous page", offset - size, atStart),
      turn("›", "Next page", offset + size, atEnd),
      turn("»", "Last page", total ?? Number.MAX_SAFE_INTEGER, atEnd),
    );
  }

  function draw() {
    const page = model.get("page");
    if (!page.columns) return;
    const head = make("thead", {}, make("tr", {}, ...page.columns.map(header)));
    if (page.filterable) head.append(make("tr", {}, ...page.columns.map(filterBox)));
    const body = make("tbody", {}, ...page.rows.map((cells, index) => dataRow(page, cells, index)));
    const scroller = make("div", { className: "cdc-scroller" }, make("table", {}, head, body));
    const scrolled = el.firstChild?.scrollLeft ?? 0;
    const focused = el.contains(document.activeElement) ? document.activeElement : {};
    el.replaceChildren(scroller);
    if (!page.rows.length) el.append(make("div", { className: "cdc-nothing" }, page.empty));
    else if (page.total === null || page.total > page.size) el.append(pager(page));
    scroller.scrollLeft = scrolled;
    // A page may arrive while the user is typing.
    const successor = [...el.querySelectorAll("[aria-label]")].find((each) => each.ariaLabel === focused.ariaLabel);
    if (successor) Object.assign(successor, { value: focused.value }).focus();
  }

  model.on("change:page", draw);
  draw();
}

export default { render };
