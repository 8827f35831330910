// Users' names reach the page only as text nodes, never as markup.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const SIZE = 1000;
const ROWS_AT_ONCE = 200;
const LOAD_COLOURS = ["#b4c2d1", "#4a9bd1", "#e3b505", "#ee7a1b", "#c81e3a"];
const CURVE_COLOURS = ["#1f77b4", "#ee7a1b", "#2ca02c", "#c81e3a", "#7b3fe4", "#8c564b", "#1c2430"];
const number = (x) => x.toLocaleString("en", { maximumSignificantDigits: 6 });
const percent = (x) => `${(100 * x).toLocaleString("en", { maximumSignificantDigits: 4 })}%`;
const FORMATS = { text: String, number, percent, ratio: (x) => x.toFixed(4) };

function filled(node, attributes = {}, children = []) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children) node.append(child);
  return node;
}
const html = (tag, ...rest) => filled(document.createElement(tag), ...rest);
const svg = (tag, ...rest) => filled(document.createElementNS(byId("map").namespaceURI, tag), ...rest);
const key = (colour, text) =>
  html("span", { class: "key" }, [html("i", { style: `background:${colour}` }), text]);

async function unpacked(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

// The map.

const map = byId("map");
let view, network, points, box, clicks = 0;

async function showView(index) {
  const levels = new Float32Array(await unpacked(data.views[index].utilization));
  view = data.views[(byId("view").value = index)];
  if (network !== data.networks[view.network]) {
    network = data.networks[view.network];
    points = network.points.map((point) => point.map((x) => x * SIZE));
    const names = [...network.nodes.entries()].sort((a, b) => a[1].localeCompare(b[1], "en", { numeric: true }));
    for (const [end, id] of ["source", "target"].entries()) {
      byId(id).replaceChildren(...names.map(([value, name]) => html("option", { value }, [name])));
      byId(id).value = view.routes?.largest[end] ?? 0;
    }
    resetZoom();
  }
  drawMap(levels);
  await showPair();
}

function drawMap(levels) {
  // A quiet network would be all one colour on a scale to 100%.
  const most = levels.reduce((a, b) => Math.max(a, b), 0);
  const top = most > 0 && most < 0.15 ? most : 1;
  const steps = [0, 0.25, 0.5, 0.75, 0.95].map((x) => x * top);
  const keys = steps.map((x, i) => key(LOAD_COLOURS[i], `${i ? "≥ " : ""}${percent(+x.toPrecision(2))}`));
  byId("legend").replaceChildren(...keys, ...(levels.includes(-1) ? [key("#1c2430", "down, dashed")] : []));
  const thickness = network.nodes.length > 150 ? 0.6 : 1.2;
  const lines = [...levels.keys()].sort((a, b) => levels[a] - levels[b]).map((link) => {
    const [from, to, level] = [network.sources[link], network.targets[link], levels[link]];
    const [[x1, y1], [x, y]] = [points[from], points[to]];
    const step = steps.findLastIndex((least) => level >= least);
    const look = level < 0
      ? { stroke: "#1c2430", "stroke-width": 2, "stroke-dasharray": "3 3" }
      : { stroke: LOAD_COLOURS[step], "stroke-width": thickness * (1.5 + step) };
    const text = `${network.nodes[from]} → ${network.nodes[to]}: ${level < 0 ? "down" : percent(level)}`;
    return svg("line", { x1, y1, x2: (x1 + x) / 2, y2: (y1 + y) / 2, ...look }, [svg("title", {}, [text])]);
  });
  const circles = points.map(([cx, cy], node) =>
    svg("circle", { cx, cy, "data-node": node }, [svg("title", {}, [network.nodes[node]])]));
  const labels = points.map(([x, y], node) => svg("text", { x, y }, [network.nodes[node]]));
  map.replaceChildren(svg("g", { id: "paths" }), ...[lines, circles, labels].map((x) => svg("g", {}, x)));
}

function resetZoom() {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const [left, top] = [Math.min(...xs) - 40, Math.min(...ys) - 40];
  zoomTo([left, top, Math.max(...xs) + 110 - left, Math.max(...ys) + 40 - top]);
}

function zoomTo(to) {
  map.setAttribute("viewBox", (box = to).join(" "));
  const pixel = 1 / map.getScreenCTM().a;
  const crowded = network.nodes.length * Math.min(box[2] / SIZE, 1) ** 2 > 70;
  map.style.setProperty("--pixel", `${pixel}px`);
  map.style.setProperty("--node", crowded ? 1.5 : 4);
  map.classList.toggle("crowded", crowded);
}

map.addEventListener("wheel", (event) => {
  event.preventDefault();
  const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
  const by = Math.min(Math.max(Math.exp(event.deltaY / 500), 10 / box[2]), (3 * SIZE) / box[2]);
  zoomTo([at.x + (box[0] - at.x) * by, at.y + (box[1] - at.y) * by, box[2] * by, box[3] * by]);
}, { passive: false });
map.addEventListener("pointermove", (event) => {
  if (!event.buttons) return;
  const pixel = 1 / map.getScreenCTM().a;
  zoomTo([box[0] - event.movementX * pixel, box[1] - event.movementY * pixel, box[2], box[3]]);
});
map.addEventListener("click", (event) => {
  if (!event.target.dataset.node) return;
  byId(clicks++ % 2 ? "target" : "source").value = event.target.dataset.node;
  showPair();
});

// A pair's tunnels.

async function routeOf(routes, source, target) {
  const [count, block] = routes.blocks[source];
  const buffer = await unpacked(block);
  const numbers = new Float32Array(buffer, 0, routes.blocks.length + count);
  const counts = new Uint16Array(buffer, numbers.byteLength);
  const tunnels = [];
  for (let index = 0, start = 3 * count; index < count; start += counts[count + index++]) {
    if (counts[index] !== target) continue;
    const path = [source, ...counts.subarray(start, start + counts[count + index])];
    tunnels.push({ path, share: numbers[routes.blocks.length + index], weight: counts[2 * count + index] });
  }
  return { demand: numbers[target] * routes.unit, tunnels: tunnels.sort((a, b) => b.share - a.share) };
}

async function showPair() {
  const chosen = () => [+byId("source").value, +byId("target").value];
  const [{ routes }, ends] = [view, chosen()];
  if ((byId("pair").hidden = !routes)) return;
  const { demand, tunnels } = await routeOf(routes, ...ends);
  if (routes !== view.routes || `${ends}` !== `${chosen()}`) return;
  const none = routes.whole ? " It has no live tunnel." : " No tunnel carries any of it.";
  const note = tunnels.length ? (routes.whole ? "" : " Unused tunnels are left out.") : none;
  byId("demand").textContent = ends[0] === ends[1] ? "Choose two nodes." : `Demand ${number(demand)}.${note}`;
  map.querySelectorAll("circle").forEach((x, node) => x.classList.toggle("chosen", ends.includes(node)));
  byId("paths").replaceChildren();
  byId("tunnels").replaceChildren(...tunnels.map(({ path, share, weight }) => {
    const line = svg("polyline", { points: path.map((x) => points[x]).join(" "), "stroke-width": share && 8 + 10 * share });
    const amount = percent(share) + (routes.weighted ? `, weight ${weight}` : "");
    const item = html("li", { class: share ? "" : "unused" }, [
      html("b", {}, [amount]), ` ${path.map((x) => network.nodes[x]).join(" → ")}`]);
    for (const [event, lit] of [["mouseenter", true], ["mouseleave", false]]) {
      item.addEventListener(event, () => {
        line.classList.toggle("lit", lit);
        if (!share) line.setAttribute("stroke-width", lit ? 8 : 0);
      });
    }
    byId("paths").append(line);
    return item;
  }));
}

// Tables and charts.

function tableOf({ title, columns, rows, views }) {
  const kinds = Object.values(columns), order = [...rows.keys()];
  const [body, more] = [html("tbody"), html("button")];
  const filter = html("input", { type: "search", placeholder: "Filter", "aria-label": `Filter ${title}` });
  const collator = new Intl.Collator("en", { numeric: true });
  let limit = ROWS_AT_ONCE;

  function rowOf(index) {
    const cells = rows[index].map((x, column) =>
      html("td", { class: kinds[column] }, [x === null ? "" : FORMATS[kinds[column]](x)]));
    const shows = Number.isInteger(views[index]), row = html("tr", shows ? { class: "shows" } : {}, cells);
    if (shows) row.onclick = () => showView(views[index]).then(() => map.scrollIntoView({ block: "nearest" }));
    return row;
  }

  function draw() {
    const wanted = filter.value.toLowerCase();
    const matches = (x, column) => kinds[column] === "text" && `${x}`.toLowerCase().includes(wanted);
    const found = wanted ? order.filter((index) => rows[index].some(matches)) : order;
    body.replaceChildren(...found.slice(0, limit).map(rowOf));
    more.hidden = found.length <= limit;
    more.textContent = `Show more than ${number(limit)} of ${number(found.length)}`;
  }

  const heads = Object.keys(columns).map((name, column) => {
    const head = html("th", { class: kinds[column] }, [html("button", {}, [name])]);
    const compare = kinds[column] === "text" ? collator.compare : (a, b) => a - b;
    head.onclick = () => {
      const rising = head.ariaSort ? head.ariaSort === "descending" : kinds[column] === "text";
      for (const each of heads) each.ariaSort = each === head ? (rising ? "ascending" : "descending") : null;
      order.sort((a, b) => (rising ? 1 : -1) * compare(rows[a][column], rows[b][column]));
      draw();
    };
    return head;
  });
  filter.oninput = draw;
  more.onclick = () => { limit *= 5; draw(); };
  draw();
  const table = html("table", {}, [html("thead", {}, [html("tr", {}, heads)]), body]);
  const bar = html("div", { class: "bar" }, rows.length > 10 ? [filter, more] : []);
  return html("section", {}, [html("h2", {}, [title]), bar, html("div", { class: "scroll" }, [table])]);
}

function chartOf({ label, curves }) {
  const all = curves.flatMap(([, values]) => values).filter((x) => x !== null);
  const [least, range] = [Math.min(...all), Math.max(...all) - Math.min(...all) || 1];
  const colour = (index) => CURVE_COLOURS[index % CURVE_COLOURS.length];
  const grid = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
    svg("path", { d: `M44 ${230 - 220 * share}H534M${44 + 490 * share} 10V230`, stroke: "#e6eaef" }),
    svg("text", { x: 38, y: 234 - 220 * share, "text-anchor": "end" }, [percent(share)]),
    svg("text", { x: 44 + 490 * share, y: 248, "text-anchor": "middle" }, [(least + range * share).toPrecision(5)]),
  ]);
  const lines = curves.map(([, values], index) => {
    const at = values.map((x, rank) => [44 + 490 * (x === null ? 1 : (x - least) / range), 230 - (220 * rank) / (values.length - 1)]);
    return svg("polyline", { points: at.join(" "), fill: "none", stroke: colour(index), "stroke-width": 2 });
  });
  return html("figure", {}, [
    html("h2", {}, [`${label}: share of matrices at or below`]),
    svg("svg", { viewBox: "0 0 560 256" }, [...grid, ...lines]),
    html("div", { class: "bar" }, curves.map(([name], index) => key(colour(index), name))),
  ]);
}

document.querySelector("h1").textContent = document.title = data.title;
byId("summary").append(...data.summary.flatMap(([label, text]) => [html("dt", {}, [label]), html("dd", {}, [text])]));
byId("view").append(...data.views.map(({ label }, value) => html("option", { value }, [label])));
byId("view").hidden = data.views.length < 2;
byId("charts").append(...data.charts.map(chartOf));
byId("tables").append(...data.tables.map(tableOf));
byId("view").onchange = () => showView(+byId("view").value);
byId("source").onchange = byId("target").onchange = showPair;
byId("reset").onclick = resetZoom;
showView(0);
