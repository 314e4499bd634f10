// Stored text reaches the page only through textContent and append, so it is never parsed as HTML.
(() => {
  const { specs, explorer } = JSON.parse(document.getElementById("payload").textContent);
  const byId = (id) => document.getElementById(id);
  const embed = (node, spec) => vegaEmbed(node, spec, { renderer: "svg", actions: false });
  const distinct = (values) => [...new Set(values)];
  const MAX_PANELS = 48;

  function element(tag, ...children) {
    const node = document.createElement(tag);
    node.append(...children);
    return node;
  }

  for (const [name, spec] of Object.entries(specs)) embed(byId("chart-" + name), spec);
  if (!explorer) return;

  const cells = explorer.rows.map((row, number) => ({
    ...Object.fromEntries(explorer.columns.map((column, place) => [column, row[place]])),
    number,
  }));
  const subjects = distinct(cells.map((cell) => cell.subject));
  const controls = distinct(cells.map((cell) => cell.control));
  let views = [];

  function fill(id, options) {
    byId(id).append(...options.map(([value, label]) => new Option(label, value)));
    byId(id).addEventListener("change", draw);
  }

  function draw() {
    const [model, task, metric, control] = ["model", "task", "metric", "control"].map((id) => byId(id).value);
    const shown = cells.filter((cell) => cell.control === control);
    const panels = (task ? [task] : explorer.tasks)
      .flatMap((name) => (model ? [model] : subjects).map((subject) => shown.filter((cell) => cell.task === name && cell.subject === subject)))
      .filter((rows) => rows.length);
    views.forEach((view) => view.then((embedded) => embedded.finalize()));
    byId("heatmaps").replaceChildren(panels.length ? "" : "Nothing was run with this choice.");
    byId("trials").replaceChildren();
    views = panels.slice(0, MAX_PANELS).map((rows) => panel(rows, metric));
    if (panels.length > MAX_PANELS) byId("heatmaps").append("Choose a model or a task to see the rest.");
  }

  async function panel(rows, metric) {
    const holder = element("div");
    const caption = element("figcaption", rows[0].task, element("small", rows[0].subject));
    byId("heatmaps").append(element("figure", caption, holder));
    const datasets = { cells: rows.map((cell) => ({ ...cell, value: cell[metric] })) };
    const embedded = await embed(holder, { ...explorer.templates[rows[0].template], datasets });
    embedded.view.addEventListener("click", (_, item) => item?.datum?.number !== undefined && drill(item.datum));
    return embedded;
  }

  function highlighted(text, spans) {
    // Offsets count code points, as Python does.
    const characters = Array.from(text);
    const edges = distinct([0, characters.length, ...spans.flat()]).sort((a, b) => a - b);
    return edges.slice(1).map((end, place) => {
      const piece = characters.slice(edges[place], end).join("");
      return spans.some(([first, last]) => first <= edges[place] && end <= last) ? element("mark", piece) : piece;
    });
  }

  function drill(cell) {
    const title = `${cell.task}, layer ${cell.layer}, strength ${cell.strength}, ${cell.control}: the first trials`;
    const articles = (explorer.trials[cell.number] ?? []).map(([prompt, spans, concepts, expected, answer, correct, reply]) => {
      const facts = `Concepts: ${concepts.join(", ") || "none"}. Expected: ${expected}. Answer: ${answer ?? "invalid"} (${correct ? "right" : "wrong"}).`;
      const said = reply === null ? [] : [element("b", reply)];
      return element("article", element("pre", ...highlighted(explorer.prompts[prompt], spans), ...said), element("p", facts));
    });
    const none = "This run is too large to keep samples of every cell. Use `nnsight-trials show`.";
    byId("trials").replaceChildren(element("h3", title), ...(articles.length ? articles : [none]));
    byId("trials").firstChild.scrollIntoView({ block: "nearest" });
  }

  const same = (values) => values.map((value) => [value, value]);
  fill("model", [["", "all"], ...same(subjects)]);
  fill("task", [["", "all"], ...same(explorer.tasks)]);
  fill("metric", Object.entries(explorer.metrics));
  fill("control", same(controls));
  if (controls.includes("concept")) byId("control").value = "concept";
  draw();
})();
