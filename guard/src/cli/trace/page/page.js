"use strict";
// Text from a trace enters the document only as text nodes, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#e8862e", "#3b78c3", "#3fa37a", "#9467bd", "#d9b42c",
                 "#4cb3cf", "#c96a9b", "#8c6a4f", "#8fb339", "#5b5fa8"];
const MARGIN = { left: 72, right: 12, top: 20, bottom: 38 };
const HEADINGS = [
  ["Site", "location"], ["Growth", "growth", "Live bytes at the last step's end, less those at the warm-up's end"],
  ["Live at end", "live"], ["Largest", "largest", "Its largest block"],
  ["Allocated", "bytes", "All of its allocations, freed or not"], ["Calls", "calls"],
];
const byId = id => document.getElementById(id);
let chart = null;
let order = { key: "growth", descending: true };
const opened = new Set();

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("chart").namespaceURI, tag), attributes, children);

// A tie goes to the even digit, as it does in the text report.
const rounded = (number, digits) => number.toLocaleString("en",
  { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven", useGrouping: false });

function size(bytes) {
  return chart.counts ? bytes.toLocaleString("en") : inUnits(bytes);
}

function inUnits(bytes) {
  if (bytes < 0) return "\u2212" + size(-bytes);
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  for (; bytes >= 1023.5; unit++) bytes /= 1024;
  return `${rounded(bytes, unit ? (bytes < 9.995) + (bytes < 99.95) : 0)} ${units[unit]}`;
}

// The top band, which is the one that grows most, has the first colour.
const colour = band => COLOURS[chart.bands.length - 1 - band];

function swatch(site) {
  const band = chart.bands.findIndex(band => band.site === site);
  const node = html("i", { class: "swatch rest" });
  if (band >= 0) node.style.background = colour(band);
  return node;
}

function stepsOf(column) {
  const [first, last] = [chart.first[column], chart.last[column]];
  return first === last ? `step ${last}` : `steps ${first}\u2013${last}`;
}

function draw() {
  const root = byId("chart");
  const { width, height } = root.getBoundingClientRect();
  const count = chart.live.length;
  const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const highest = Math.max(1, ...chart.peak, ...chart.live, ...chart.peak_with_allowed);
  const interval = 2 ** Math.max(0, Math.ceil(Math.log2(highest / 6)));
  const ceiling = Math.ceil(highest * 1.02 / interval) * interval;
  const x = column => left + (right - left) * column / count;
  const y = bytes => bottom - (bottom - top) * bytes / ceiling;
  const stairs = values => values.flatMap((value, column) =>
    [column, column + 1].map(edge => `${x(edge).toFixed(1)},${y(value).toFixed(1)}`));
  const area = (below, above, attributes) =>
    svg("polygon", { points: [...stairs(above), ...stairs(below).reverse()].join(" "), ...attributes });
  const span = (from, to, name) =>
    svg("rect", { class: name, x: x(from), y: top, width: x(to) - x(from), height: bottom - top });
  root.replaceChildren();

  for (let bytes = 0; bytes <= ceiling; bytes += interval) {
    root.append(
      svg("line", { class: "grid", x1: left, x2: right, y1: y(bytes), y2: y(bytes) }),
      svg("text", { x: left - 8, y: y(bytes) + 4, "text-anchor": "end" }, size(bytes).replace(/\.0+ /, " ")));
  }
  const least = count * 80 / (right - left);
  const every = [1, 2, 5, 10, 20, 50, 100, 200, 500].find(every => every >= least) ?? count;
  for (let column = 0; column < count; column++) {
    if (column > 0 && (column + 1) % every) continue;
    const step = column ? chart.last[column] : chart.first[column];
    root.append(svg("text", { x: x(column + 0.5), y: bottom + 16, "text-anchor": "middle" }, String(step)));
  }
  root.append(svg("text", { x: (left + right) / 2, y: bottom + 33, "text-anchor": "middle" }, "step"));

  let below = chart.live.map(() => 0);
  chart.bands.forEach((band, index) => {
    const above = below.map((base, column) => base + band.live[column]);
    const shape = area(below, above, { class: "band", fill: colour(index), "data-site": band.site });
    shape.onclick = () => openSite(band.site);
    root.append(shape);
    below = above;
  });
  root.append(area(below, chart.live, { class: "rest" }));
  if (chart.allowed.length) {
    root.append(
      area(chart.live, chart.live.map((live, column) => live + chart.allowed[column]), { class: "allowed" }),
      svg("polyline", { class: "with-allowed", points: stairs(chart.peak_with_allowed).join(" ") }));
  }
  for (let from = chart.warm.indexOf(true); from >= 0;) {
    const to = [...chart.warm, false].indexOf(false, from);
    root.append(fill(span(from, to, "warm"), { "pointer-events": "none" }, []));
    from = chart.warm.indexOf(true, to);
  }
  root.append(svg("polyline", { class: "peak", points: stairs(chart.peak).join(" ") }));

  if (chart.limit !== null && chart.limit <= ceiling) {
    root.append(
      svg("line", { class: "limit", x1: left, x2: right, y1: y(chart.limit), y2: y(chart.limit) }),
      svg("text", { x: left + 12, y: y(chart.limit) - 4 }, `limit: ${size(chart.limit)}`));
  }

  chart.marks.forEach(({ column, violation }, index) => {
    // The first one is the news; a line for each of hundreds would hide the bands.
    const line = index === 0 || chart.marks.length <= 5 ? `V${bottom}` : "";
    const mark = svg("path", { class: "mark", d: `M${x(column + 0.5)},${top - 3}l-4,-9h8z${line}` },
      svg("title", {}, data.violations[violation]?.headline ?? "violation"));
    mark.onclick = () => openViolation(violation);
    root.append(mark);
  });

  const cursor = root.appendChild(span(0, 0, "cursor"));
  root.onmouseleave = () => { byId("tip").hidden = true; cursor.setAttribute("width", 0); };
  root.onmousemove = event => {
    const offset = event.clientX - root.getBoundingClientRect().left;
    const column = Math.floor((offset - left) / (right - left) * count);
    if (column < 0 || column >= count) return root.onmouseleave();
    fill(cursor, { x: x(column), width: x(1) - x(0) }, []);
    showTip(column, offset, width);
  };
}

function showTip(column, offset, width) {
  const tip = byId("tip");
  const phase = chart.warm[column] ? " (warm-up)" : "";
  const bands = chart.bands.filter(band => band.live[column] > 0).reverse();
  tip.replaceChildren(
    html("b", {}, `${stepsOf(column)}${phase}: ${size(chart.live[column])} live, peak ${size(chart.peak[column])}`),
    ...chart.peak_with_allowed[column] > chart.peak[column] || chart.allowed[column] ? [html("div", {},
      html("i", { class: "swatch allowed" }),
      `${size(chart.allowed[column])} allowed; peak with it ${size(chart.peak_with_allowed[column])}`)] : [],
    ...bands.map(band =>
      html("div", {}, swatch(band.site), `${size(band.live[column])} \u00b7 ${chart.sites[band.site].location}`)));
  tip.style.left = offset < width / 2 ? `${offset + 16}px` : "";
  tip.style.right = offset < width / 2 ? "" : `${width - offset + 16}px`;
  tip.hidden = false;
}

function backtrace(site) {
  const lines = site.frames.map((index, depth) => {
    const frame = data.frames[index];
    return html(frame.user ? "b" : "span", { class: frame.user ? "" : "quiet" },
      `${String(depth).padStart(3)}: ${frame.function}   ${frame.location}\n`);
  });
  const text = html("pre", {}, ...(lines.length ? lines : ["No backtrace was recorded."]));
  return html("tr", { class: "backtrace" }, html("td", { colspan: HEADINGS.length }, text));
}

function siteRow(site, index) {
  const growth = site.growth > 0 ? html("b", { class: "bad" }, "+" + size(site.growth)) : size(site.growth);
  const name = html("button", { "aria-expanded": opened.has(index), title: site.location },
    swatch(index), html("code", {}, site.location), html("code", { class: "quiet" }, site.what));
  const cells = [name, growth, size(site.live), size(site.largest), size(site.bytes), site.calls.toLocaleString("en")];
  const row = html("tr", { class: "site", id: `site-${index}` }, ...cells.map(cell => html("td", {}, cell)));
  row.onclick = () => {
    if (opened.delete(index)) {
      row.nextSibling.remove();
    } else {
      opened.add(index);
      row.after(backtrace(site));
    }
    name.setAttribute("aria-expanded", opened.has(index));
  };
  const dim = on => document.querySelectorAll(".band").forEach(band =>
    band.classList.toggle("dim", on && Number(band.dataset.site) !== index));
  row.onmouseenter = () => dim(true);
  row.onmouseleave = () => dim(false);
  return opened.has(index) ? [row, backtrace(site)] : [row];
}

function listSites() {
  const { key, descending } = order;
  const table = byId("sites");
  table.tHead.rows[0].replaceChildren(...HEADINGS.map(([label, sorts, title]) => {
    const heading = html("th", title ? { title } : {}, html("button", {}, label));
    if (sorts === key) heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    heading.onclick = () => {
      order = { key: sorts, descending: sorts === key ? !descending : sorts !== "location" };
      listSites();
      table.querySelector("[aria-sort] button").focus();
    };
    return heading;
  }));
  const compare = key === "location" ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
  const sorted = [...chart.sites.entries()]
    .sort(([, a], [, b]) => compare(a[key], b[key]) * (descending ? -1 : 1));
  table.tBodies[0].replaceChildren(...sorted.flatMap(([index, site]) => siteRow(site, index)));
  byId("sites-section").hidden = chart.sites.length === 0;
  byId("omitted").textContent = chart.omitted ? `${chart.omitted} smaller sites are not listed.` : "";
}

function listPeak() {
  const peak = chart.at_peak;
  byId("peak-section").hidden = !peak?.sites.length;
  if (!peak) return;
  byId("peak-title").textContent = `Live at the peak: ${size(peak.bytes)} in step ${peak.step}`;
  byId("peak").tBodies[0].replaceChildren(...peak.sites.map(({ location, what, bytes, blocks }) => {
    const share = `${rounded(100 * bytes / peak.bytes, 0)}%`;
    const name = html("span", { title: location }, html("code", {}, location), html("code", { class: "quiet" }, what));
    const bar = html("div", { class: "share", style: `--share: ${share}` });
    return html("tr", {}, ...[name, size(bytes), bar, share, blocks.toLocaleString("en")].map(cell => html("td", {}, cell)));
  }));
}

function openSite(index) {
  if (!opened.has(index)) byId(`site-${index}`).click();
  byId(`site-${index}`).scrollIntoView({ block: "nearest" });
}

function openViolation(index) {
  const details = byId("violations").children[index];
  if (!details) return;
  details.open = true;
  details.scrollIntoView({ block: "nearest" });
}

function show(index) {
  chart = data.charts[index];
  opened.clear();
  byId("title").textContent = `Live at each step's end: ${chart.title}`;
  byId("about").textContent = chart.about;
  document.querySelectorAll(".if-allowed").forEach(key => key.hidden = chart.allowed.length === 0);
  draw();
  listPeak();
  listSites();
}

function violationRow({ headline, location, count, steps, text }) {
  const times = html("b", { class: "count bad" }, count === null ? "" : `${count.toLocaleString("en")} \u00d7`);
  const summary = html("summary", {}, times, html("span", {}, headline), html("code", {}, location),
    html("span", { class: "quiet" }, steps));
  return html("details", {}, summary, html("pre", {}, text));
}

const hasRepeats = data.violations.some(({ count }) => count > 1);
byId("verdict").textContent = data.verdict + (hasRepeats ? ` (${data.distinct} distinct)` : "");
if (data.violations.length) byId("verdict").href = "#violations-section";
byId("subject").textContent = data.subject;
byId("verdict").classList.toggle("bad", data.failed);
byId("notes").append(...data.notes.map(note => html("li", {}, note)));
byId("violations").append(...data.violations.map(violationRow));
byId("violations").firstChild?.setAttribute("open", "");
byId("violations-section").hidden = data.violations.length === 0;
byId("devices").tBodies[0].append(...data.devices.map(({ title, usage }) => {
  const parts = [usage.sites, usage.spare_reserve, usage.rest, usage.total].map(it => it === null ? "unknown" : inUnits(it));
  return html("tr", {}, ...[title, ...parts].map(cell => html("td", {}, cell)));
}));
byId("devices-section").hidden = data.devices.length === 0;
byId("allowed").append(...data.allowed.map(line => html("li", {}, line)));
byId("allowed-section").hidden = data.allowed.length === 0;
byId("charts").append(...data.charts.map(({ title, marks }) =>
  html("option", {}, marks.length ? `\u25bc ${title}` : title)));
byId("charts").onchange = event => show(event.target.selectedIndex);
byId("choice").hidden = data.charts.length < 2;
byId("chart-section").hidden = byId("sites-section").hidden = data.charts.length === 0;
if (data.charts.length) {
  show(0);
  addEventListener("resize", draw);
}
