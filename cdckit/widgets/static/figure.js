// Draws Vega-Lite specs at the width of their place. vl-convert bundles this with `vegaEmbed`.
const FACET_LABELS = 135;
const GUTTER = 32;

function fitted(spec, width) {
  if (spec.facet) return { ...spec, spec: { ...spec.spec, width: width - FACET_LABELS } };
  return { ...spec, width, autosize: { type: "fit-x", contains: "padding" } };
}

function render({ model, el }) {
  let views = [];
  let drawnWidth = 0;
  let turn = 0;
  el.classList.add("cdc-figure");

  async function draw() {
    drawnWidth = el.clientWidth;
    if (!drawnWidth) return;
    const mine = ++turn;
    const specs = model.get("specs");
    const places = specs.map(() => document.createElement("div"));
    const drawn = await Promise.all(
      specs.map((spec, index) => {
        const width = Math.floor(index ? drawnWidth / 2 - GUTTER : drawnWidth - 1);
        return vegaEmbed(places[index], fitted(spec, width), { actions: false, renderer: "svg" });
      }),
    );
    // The old charts stay until the new ones are ready, so that nothing flickers.
    for (const view of mine === turn ? views : drawn) view.finalize();
    if (mine !== turn) return;
    views = drawn;
    el.classList.toggle("cdc-brushable", Boolean(specs[0]?.params));
    el.replaceChildren(...places);
  }

  function sendBrush() {
    const [span] = Object.values(views[0].view.signal(model.get("brush")));
    if (span && span[1] > span[0]) model.send(span.map(Number));
  }

  el.addEventListener("pointerdown", () => {
    if (el.classList.contains("cdc-brushable")) {
      window.addEventListener("pointerup", () => setTimeout(sendBrush), { once: true });
    }
  });
  const resizing = new ResizeObserver(() => el.clientWidth !== drawnWidth && draw());
  resizing.observe(el);
  model.on("change:specs", draw);
  return () => {
    resizing.disconnect();
    for (const view of views) view.finalize();
  };
}

export default { render };
