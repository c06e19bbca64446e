// The fleet's page: search for a host or a GPU, show its figures, and sort and filter the tables.
// report/fleet_cards.py writes the data. Names are only ever put into text nodes, so they stay text.
"use strict";

const PAGE_ROWS = 16, LONG_TABLE = 10, MOST_NAMES = 100000;
const GRAVITY = { error: 0, missing: 1, warning: 2, pass: 3 };
const SECONDS = { ns: 1e-9, "µs": 1e-6, ms: 1e-3 };
const inOrder = new Intl.Collator("en", { numeric: true }).compare;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const hostLink = (host) => element("a", { href: `#host=${encodeURIComponent(host)}` }, host);
const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part));
const wordsOf = (input) => input.value.toLowerCase().split(/\s+/).filter(Boolean);
const framed = (...parts) => element("div", { className: "table", tabIndex: 0 }, element("table", {}, ...parts));
const searchBox = (label) => element("input", { type: "search", placeholder: label, ariaLabel: label });

const shortName = (host) => (/^[\d.]+$/.test(host) ? host : host.split(".")[0]);
// nvidia-smi writes 00000000:3B:00.0, lspci 3b:00.0, and the kernel's log PCI:0000:3b:00.
function plainAddress(word) {
  const [, domain = "0", slot, part = "0"] = word.match(/^(?:pci:)?(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(?:\.(\d))?$/) ?? [];
  return slot ? `${parseInt(domain, 16)}:${slot}.${part}` : word;
}

// The names in a host list as SLURM writes it, such as node[001-003,007],login1.
function expanded(list) {
  let names = list.match(/(?:\[[^\]]*\]|[^,])+/g) ?? [];
  const range = /\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\]/;
  while (names.some((name) => range.test(name))) {
    const next = [];
    for (const name of names) {
      const spans = name.match(range)?.[1].split(",") ?? [];
      if (!spans.length) next.push(name);
      for (const [first, last = first] of spans.map((span) => span.split("-"))) {
        for (let n = Number(first); n <= Number(last) && next.length < MOST_NAMES; n++) {
          next.push(name.replace(range, String(n).padStart(first.length, "0")));
        }
      }
    }
    names = next;
  }
  return names;
}

// The fleet's names that a word stands for.
function namesIn(word, known) {
  const forms = (name) => [name, plainAddress(name), shortName(name)];
  return expanded(word).map((name) => forms(name).find((form) => known.has(form))).filter(Boolean);
}

// A GPU's history is further down the page, or in a published site on a page of its own.
function historyLink(uuid, text) {
  const page = document.getElementById("history")?.href ?? (document.getElementById(uuid) ? "" : null);
  return page === null ? null : element("a", { href: `${page}#${encodeURIComponent(uuid)}` }, text);
}

// As units.show_number does.
function shown(value, column) {
  if (Number.isNaN(value)) return "";
  const scaled = value / column.scale, digits = scaled ? Math.max(0, 2 - Math.floor(Math.log10(Math.abs(scaled)))) : 0;
  return scaled.toFixed(Math.min(digits, 20)).replace(/^\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
}

// Rows without a value come last in either direction.
function sorted(rows, keyOf, direction) {
  const isBlank = (key) => key === "" || Number.isNaN(key);
  const compare = (a, b) => (typeof a === "number" && typeof b === "number" ? a - b : inOrder(a, b));
  return rows
    .map((row) => [keyOf(row), row])
    .sort(([a], [b]) => isBlank(a) - isBlank(b) || direction * compare(a, b))
    .map(([, row]) => row);
}

function makeSortable(header, sort) {
  const button = element("button", { type: "button" }, ...header.childNodes);
  button.onclick = () => {
    const direction = header.ariaSort === "ascending" ? -1 : 1;
    for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
    header.ariaSort = direction > 0 ? "ascending" : "descending";
    sort(direction);
  };
  header.append(button);
}

// A table that is in the page already.
function improve(table, hosts) {
  const rows = [...table.tBodies[0].rows];
  for (const cell of table.querySelectorAll("td")) {
    if (!cell.children.length && hosts.has(cell.textContent)) cell.replaceChildren(hostLink(cell.textContent));
    else if (!cell.children.length && cell.textContent.includes("`")) cell.replaceChildren(...withCode(cell.textContent));
  }
  if (rows.length < 2 || table.tHead.rows.length > 1 || table.querySelector("[colspan], [rowspan]")) return;
  for (const header of table.tHead.rows[0].cells) {
    const keyOf = (row) => {
      const text = row.cells[header.cellIndex].textContent.trim().replace("−", "-");
      const [, number, unit] = text.match(/^([-+]?\d[\d,]*(?:\.\d+)?)(?:%|$| (\S+))/) ?? [];
      return number ? Number(number.replaceAll(",", "")) * (SECONDS[unit] ?? 1) : text;
    };
    makeSortable(header, (direction) => table.tBodies[0].append(...sorted(rows, keyOf, direction)));
  }
  if (rows.length <= LONG_TABLE) return;
  const filter = searchBox("Filter this table"), tally = element("span", { className: "muted", role: "status" });
  const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent.toLowerCase()).join("\n"));
  filter.oninput = () => {
    const words = wordsOf(filter);
    rows.forEach((row, index) => (row.hidden = !words.every((word) => texts[index].includes(word))));
    tally.textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
  };
  table.parentNode.classList.add("long");
  table.parentNode.before(element("div", { className: "controls" }, filter, tally));
}

// One row for each GPU, and one for each host that has none.
function readFleet(data) {
  const text = atob(data.values), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const values = new DataView(bytes.buffer), slow = new Map(data.slow), width = data.columns.length;
  const hosts = new Map(data.hosts.map(([name, command]) => [name, { command, cards: [] }]));
  const findingsOf = (host, card) => (data.places[`${host}/${card}`] ?? []).map((index) => data.findings[index]);
  const cards = data.cards.map(([host, name, model, serial, uuid, pci, driver, firmware], index) => {
    const card = { host, name, model, serial, uuid, pci, driver, firmware, index };
    hosts.get(host)?.cards.push(card);
    return card;
  });
  const rows = [...cards, ...[...hosts].filter(([, host]) => !host.cards.length).map(([host]) => ({ host }))];
  for (const row of rows) {
    const findings = [...(row.name ? findingsOf(row.host, row.name) : []), ...findingsOf(row.host, "")];
    const states = findings.map(([severity, code]) => (code === "missing_node" ? "missing" : severity));
    row.state = Object.keys(GRAVITY).find((state) => states.includes(state)) ?? "pass";
    const address = row.pci && plainAddress(row.pci.toLowerCase());
    row.names = [row.host, shortName(row.host), row.serial, row.uuid, address].filter(Boolean).map((name) => name.toLowerCase());
    row.text = [...row.names, row.name, row.model, row.pci, row.driver, row.firmware, ...findings.map(([, code]) => code)]
      .join("\n")
      .toLowerCase();
  }
  data.columns.forEach((column, index) => (column.index = index));
  const place = (card, column) => card.index * width + column.index;
  const valueOf = (card, column) => (card.name ? values.getFloat32(4 * place(card, column), true) : NaN);
  const cellOf = (card, column) => {
    const isSlow = slow.has(place(card, column)), text = shown(valueOf(card, column), column);
    if (!isSlow) return element("td", { className: "number" }, text);
    const name = data.names[slow.get(place(card, column))];
    const className = `number ${card.state === "error" ? "error" : "warning"}`;
    return element("td", { className }, `▼ ${text}`, ...(name ? [element("small", {}, name)] : []));
  };
  const names = new Set(rows.flatMap((row) => row.names));
  return { hosts, rows, names, columns: data.columns, findingsOf, valueOf, cellOf };
}

const stateCell = (row) => element("td", { className: row.state === "missing" ? "error" : row.state }, row.state);

// Figures down, the GPUs of one model across.
function figureTable(fleet, cards, columns, found) {
  const header = (text) => element("th", { className: "number" }, text), { model } = cards[0];
  const rows = columns.filter((column) => column.models[model]).map((column) => {
    const [name, low, median, high] = column.models[model];
    const label = element("td", {}, `${column.label} (${column.unit})`, element("small", {}, name));
    const cells = cards.map((card) => fleet.cellOf(card, column));
    cards.forEach((card, at) => cells[at].classList.toggle("found", card === found));
    const ofModel = [shown(median, column), `${shown(low, column)} to ${shown(high, column)}`];
    return element("tr", {}, label, ...cells, ...ofModel.map((text) => element("td", { className: "number muted" }, text)));
  });
  const headers = [...cards.map((card) => card.name), "Fleet median", "Fleet range"].map(header);
  const head = element("thead", {}, element("tr", {}, element("th", {}, model), ...headers));
  return rows.length ? [framed(head, element("tbody", {}, ...rows))] : [];
}

function hostPanel(fleet, name, found) {
  const { cards, command } = fleet.hosts.get(name);
  const boxes = ["", ...cards.map((card) => card.name)].flatMap((card) =>
    fleet.findingsOf(name, card).map(([severity, code, text]) =>
      element("div", { className: `finding ${severity}` }, element("b", {}, severity), ` ${card} `, element("code", {}, code), " ", ...withCode(text))));
  const models = [...new Set(cards.map((card) => card.model))].map((model) => cards.filter((card) => card.model === model));
  const tables = (group) => models.flatMap((alike) => figureTable(fleet, alike, fleet.columns.filter((column) => column.group === group), found));
  const fold = (title, open, ...parts) => element("details", { open }, element("summary", {}, title), ...parts);
  const facts = { GPU: "name", Serial: "serial", UUID: "uuid", "PCI address": "pci", Driver: "driver", Firmware: "firmware" };
  const identities = framed(
    element("thead", {}, element("tr", {}, ...Object.keys(facts).map((title) => element("th", {}, title)))),
    element("tbody", {}, ...cards.map((card) =>
      element("tr", { className: card === found ? "found" : "" }, ...Object.values(facts).map((key) => element("td", {}, card[key] ?? "unknown"))))));
  const main = tables(""), suites = [...new Set(fleet.columns.map((column) => column.group))].filter(Boolean);
  const histories = cards.map((card) => !card.uuid.startsWith("unknown") && historyLink(card.uuid, card.name)).filter(Boolean);
  return [
    element("h3", {}, found ? `${name}: ${found.name} matches` : name),
    ...(boxes.length ? boxes : [element("div", { className: "finding pass" }, "This host has no warning and no error.")]),
    ...(histories.length ? [element("p", {}, "History of", ...histories.flatMap((link) => [" ", link]))] : []),
    ...main,
    ...(cards.length ? suites.map((suite) => fold(`Best figure of each ${suite} cell`, !main.length, ...tables(suite))) : []),
    ...(cards.length ? [fold("Serial numbers, UUIDs and versions", false, identities)] : []),
    ...(command ? [element("p", {}, "For this host's own report, with plots: ", element("code", {}, command))] : []),
  ];
}

function choice(label, options) {
  return element("select", { ariaLabel: label }, new Option(label, ""), ...options.map(([text, value]) => new Option(text, value ?? text)));
}

function browse(root, fleet) {
  const distinct = (key) => [...new Set(fleet.rows.map((row) => row[key]))].filter(Boolean).map((value) => [value]);
  const search = searchBox("Host, serial number, UUID or finding");
  const filters = { state: choice("Any result", distinct("state")), model: choice("Any model", distinct("model")) };
  const extra = choice("Add a column", fleet.columns.map((column) => [column.label, column.index]));
  const [back, forth] = ["Previous", "Next"].map((text) => element("button", { type: "button" }, text));
  const tally = element("span", { className: "muted", role: "status" }), panel = element("div", { id: "host" });
  const head = element("tr"), body = element("tbody"), list = framed(element("thead", {}, head), body);
  const cells = [], hostNames = new Set([...fleet.hosts.keys()].flatMap((host) => [host, shortName(host)]).map((name) => name.toLowerCase()));
  let rows = sorted(sorted(fleet.rows, (row) => row.host, 1), (row) => GRAVITY[row.state], 1), first = 0;

  function addColumn(header, keyOf, cellOf) {
    makeSortable(header, (direction) => update((rows = sorted(rows, keyOf, direction))));
    head.append(header);
    cells.push(cellOf);
  }

  function addFigure(column) {
    const header = element("th", { className: "number" }, `${column.label} (${column.unit})`);
    addColumn(header, (row) => fleet.valueOf(row, column), (row) => fleet.cellOf(row, column));
  }

  // A whole name wins over those that contain it: n1 is also part of n10. Of several hosts, any one matches.
  function matching() {
    const tests = [], hosts = [];
    const isOneOf = (names, wanted = new Set(names)) => (row) => row.names.some((name) => wanted.has(name));
    for (const word of wordsOf(search)) {
      const names = namesIn(word, fleet.names);
      if (!names.length) tests.push((row) => row.text.includes(word));
      else if (names.every((name) => hostNames.has(name))) hosts.push(names);
      else tests.push(isOneOf(names));
    }
    if (hosts.length) tests.push(isOneOf(hosts.flat()));
    for (const [key, select] of Object.entries(filters)) tests.push((row) => !select.value || row[key] === select.value);
    return rows.filter((row) => tests.every((test) => test(row)));
  }

  function draw() {
    const found = matching(), page = found.slice(first, first + PAGE_ROWS), { host } = found[0] ?? {};
    body.replaceChildren(...page.map((row) => element("tr", {}, ...cells.map((cellOf) => cellOf(row)))));
    tally.textContent = found.length ? `${first + 1} to ${first + page.length} of ${found.length.toLocaleString("en")}` : "Nothing matches.";
    back.disabled = !first;
    forth.disabled = first + PAGE_ROWS >= found.length;
    const isOneHost = fleet.hosts.has(host) && wordsOf(search).length && found.every((row) => row.host === host);
    const card = isOneHost && found.length === 1 && fleet.hosts.get(host).cards.length > 1 ? found[0] : null;
    panel.replaceChildren(...(isOneHost ? hostPanel(fleet, host, card) : []));
  }

  const update = () => draw((first = 0));

  function show(host) {
    if (!fleet.hosts.has(host)) return;
    search.value = host;
    for (const select of Object.values(filters)) select.value = "";
    update();
    root.scrollIntoView();
  }

  const text = (key) => (row) => row[key] ?? "", textCell = (key) => (row) => element("td", {}, text(key)(row));
  addColumn(element("th", {}, "Host"), text("host"), (row) => element("td", {}, hostLink(row.host)));
  addColumn(element("th", {}, "GPU"), text("name"), textCell("name"));
  addColumn(element("th", {}, "Result"), (row) => GRAVITY[row.state], stateCell);
  addColumn(element("th", {}, "Serial"), text("serial"), textCell("serial"));
  if (distinct("model").length > 1) addColumn(element("th", {}, "Model"), text("model"), textCell("model"));
  const main = fleet.columns.filter((column) => column.main);
  (main.length ? main : fleet.columns.slice(0, 6)).forEach(addFigure);

  search.oninput = filters.state.onchange = filters.model.onchange = update;
  extra.onchange = () => {
    addFigure(fleet.columns[extra.value]);
    extra.value = "";
    draw();
    list.scrollLeft = list.scrollWidth;
  };
  back.onclick = () => draw((first -= PAGE_ROWS));
  forth.onclick = () => draw((first += PAGE_ROWS));
  const hostIn = (hash) => new URLSearchParams(hash.slice(1)).get("host");
  addEventListener("click", ({ target }) => show(hostIn(target.hash ?? "")));
  addEventListener("hashchange", () => show(hostIn(location.hash)));
  const controls = (...parts) => element("div", { className: "controls" }, ...parts);
  root.replaceChildren(controls(search, filters.state, filters.model, extra), panel, list, controls(back, forth, tally));
  update();
  show(hostIn(location.hash));
}

const root = document.getElementById("cards");
if (root) {
  const fleet = readFleet(JSON.parse(root.lastElementChild.textContent));
  for (const table of document.querySelectorAll(".table > table:has(> thead + tbody)")) improve(table, fleet.hosts);
  browse(root, fleet);
}
