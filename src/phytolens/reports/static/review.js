// The review's actions. The server owns the state, and the page reloads it after every change.

const NUDGE_PIXELS = 3;
const RESIZE_FACTOR = 1.06;
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
let queue = Promise.resolve();
let pendingCount = 0;

function showError(message) {
  byId("problem").hidden = !message;
  byId("problem").textContent = message;
}

async function request(method, name, values = {}) {
  const all = name === "summary" || name === "finish" ? values : { ...values, run: state.summary.run };
  const query = new URLSearchParams(Object.entries(all).map(([key, value]) => [key, JSON.stringify(value)]));
  const post = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(all) };
  try {
    const response = await (method === "GET" ? fetch(`${name}?${query}`) : fetch(name, post)).catch(() => {
      throw new Error("The review has stopped, and saves nothing more. Start `phytolens review` again.");
    });
    if (!response.ok) throw new Error((await response.json()).error);
    return response;
  } catch (error) {
    showError(error.message);
    throw error;
  }
}

const get = async (name, values) => (await request("GET", name, values)).json();

async function save(name, values) {
  showError("");
  byId("status").textContent = "Saving…";
  try {
    const result = await (await request("POST", name, values)).json();
    byId("status").textContent = "Every edit is saved.";
    return result;
  } catch (error) {
    byId("status").textContent = "The last action was not saved.";
    throw error;
  }
}

/** Run actions in order, so that each key press sees the result of the previous one. */
function enqueue(action = () => {}) {
  pendingCount++;
  document.body.ariaBusy = "true";
  const report = (error) => showError(error.message);
  queue = queue
    .then(action)
    .catch(report)
    .then(() => pendingCount === 1 && state.raster && refresh())
    .catch(report)
    .then(() => (document.body.ariaBusy = String(--pendingCount > 0)));
}

async function refresh() {
  const raster = state.raster.index;
  const shown = await get("crowns", { raster, box: getVisibleBox() });
  state.crowns = shown.crowns ?? [];
  byId("hint").hidden = shown.crowns !== null;
  drawCrowns();
  setFeatures(checkedLayer, [new ol.Feature(createPolygon(shown.checked))]);
  const { selected } = state;
  const updated = state.crowns.find(({ box }) => String(box) === String(selected?.box));
  // The same object stays selected, since queued actions refer to it.
  if (!drag) select(updated && Object.assign(selected, updated));
  if (state.area) setArea(await get("area", { raster, point: ol.getCenter(state.area.box) }));
  const { checked, areas, can_undo, can_redo } = shown.progress;
  Object.assign(byId("progress"), { max: areas, value: checked });
  byId("progress-text").textContent = `${formatNumber(checked)} of ${formatNumber(areas)} checked`;
  byId("undo").disabled = !can_undo;
  byId("redo").disabled = !can_redo;
  showLegend();
}

function showLegend() {
  const hasNeighbours = state.crowns.some(({ kind }) => kind === "neighbour");
  const entries = Object.entries(KINDS).filter(([kind]) => kind !== "neighbour" || hasNeighbours);
  if (state.showsCanopy && state.raster.has_canopy) entries.push(["canopy", ["Canopy mask", CANOPY_COLOUR]]);
  byId("key").innerHTML = entries.map(([, [name, colour]]) => `<li><i style="background:${colour}"></i>${name}</li>`).join("");
}

function select(crown) {
  state.selected = crown;
  drawSelection();
  byId("delete").disabled = !crown;
  byId("crown-text").textContent = crown ? describeCrown(crown) : "";
  if (crown) byId("classes").value = crown.label;
}

function describeCrown({ box, label, score }) {
  const { pixel_width, aspect } = state.raster;
  const sides = [box[2] - box[0], (box[3] - box[1]) * aspect];
  const size = sides.map((side) => formatNumber(side * (pixel_width ?? 1), pixel_width ? 1 : 0)).join(" × ");
  return `${label}, ${size} ${pixel_width ? "m" : "px"}` + (score === null ? "" : `, score ${formatNumber(score, 2)}`);
}

function setArea(area) {
  state.area = area ?? undefined;
  drawArea();
  byId("check").hidden = Boolean(area?.checked);
  byId("check").disabled = !area;
  byId("uncheck").hidden = !area?.checked;
  const advice = area?.checked ? "It is checked." : "Correct every crown in the white frame, then continue.";
  byId("area-text").textContent = area ? `Area ${formatNumber(area.rank + 1)}. ${advice}` : "Click the map to choose an area.";
}

function chooseAreaAt(point) {
  const raster = state.raster.index;
  enqueue(async () => setArea(await get("area", { raster, point })));
}

async function goTo(raster, box) {
  if (raster !== state.raster?.index) await showRaster(raster);
  fitExtent(map, getExtent(box), 60);
}

async function goToNextArea(step = 1) {
  const area = await get("next", { after: state.area?.rank ?? -1, step });
  if (!area) {
    if (!state.raster) await showRaster(0);
    byId("status").textContent = "Every area is checked.";
    return;
  }
  await goTo(area.raster, area.box);
  select();
  setArea(area);
}

function addCrown(box) {
  const values = { raster: state.raster.index, box, label: byId("classes").value };
  enqueue(async () => select(await save("add", values)));
}

/** `changes()` is called when the action runs, by which time the crown may have moved. */
function changeCrown(crown, changes) {
  const raster = state.raster.index;
  enqueue(async () => Object.assign(crown, await save("change", { raster, box: crown.box, ...changes() })));
}

function deleteCrown() {
  enqueue(async () => {
    if (state.selected) await save("delete", { raster: state.raster.index, box: state.selected.box });
    select();
  });
}

function resizeCrown(factor) {
  const crown = state.selected;
  const [near, far] = [(1 - factor) / 2, (1 + factor) / 2];
  if (crown) changeCrown(crown, () => ({ to: [...interpolateInBox(crown.box, [near, near]), ...interpolateInBox(crown.box, [far, far])] }));
}

function nudgeOrPan([x, y]) {
  const crown = state.selected;
  const resolution = map.getView().getResolution();
  if (crown) changeCrown(crown, () => ({ to: translateBox(crown.box, x * NUDGE_PIXELS * resolution, y * NUDGE_PIXELS * resolution) }));
  else map.getView().adjustCenter([x * 128 * resolution, -y * 128 * resolution]);
}

function setClass(label) {
  byId("classes").value = label;
  if (state.selected) changeCrown(state.selected, () => ({ label }));
}

function markArea(name) {
  // A key pressed before an area was displayed must not mark that area.
  const { area } = state;
  enqueue(async () => {
    if (!area || area.rank !== state.area?.rank || area.raster !== state.raster.index) return;
    if (area.checked !== (name === "check")) await save(name, { rank: area.rank });
    if (name === "check") await goToNextArea();
  });
}

/** Undo or redo, and pan to the change. */
function stepHistory(name) {
  enqueue(async () => {
    const target = await save(name);
    if (!target) return;
    const centre = ol.getCenter(target.box);
    const area = await get("area", { raster: target.raster, point: centre });
    const isVisible = target.raster === state.raster.index && ol.containsCoordinate(getVisibleBox(), centre);
    if (!isVisible) await goTo(target.raster, area?.box ?? target.box);
    if (!isVisible || target.is_area) setArea(area);
  });
}

function setDrawing(drawing) {
  state.drawing = drawing;
  byId("draw").ariaPressed = String(drawing);
  byId("map").style.cursor = drawing ? "crosshair" : "";
}

function setOverlaysVisible(visible) {
  for (const layer of [crownLayer, selectionLayer, areaLayer, checkedLayer]) layer.setVisible(visible);
  canopyLayer.setVisible(visible && state.showsCanopy);
}

function toggleCanopy() {
  state.showsCanopy = !state.showsCanopy;
  byId("canopy").ariaPressed = String(state.showsCanopy);
  canopyLayer.setVisible(state.showsCanopy);
  showLegend();
}

const ACTIONS = {
  check: () => markArea("check"),
  uncheck: () => markArea("uncheck"),
  next: () => enqueue(() => goToNextArea(1)),
  previous: () => enqueue(() => goToNextArea(-1)),
  draw: () => setDrawing(!state.drawing),
  delete: deleteCrown,
  canopy: toggleCanopy,
  undo: () => stepHistory("undo"),
  redo: () => stepHistory("redo"),
  export: () =>
    enqueue(async () => {
      const { directory } = await save("export");
      byId("status").textContent = `The corrected inventory is in ${directory}`;
    }),
  finish: () =>
    enqueue(async () => {
      await save("finish");
      state.raster = undefined;
      map.setTarget();
      document.body.innerHTML = "<header><h1>Review finished</h1><p>Every edit is saved. You can close this tab.</p></header>";
    }),
};
const KEYS = {
  c: ACTIONS.check,
  u: ACTIONS.uncheck,
  n: ACTIONS.next,
  p: ACTIONS.previous,
  a: ACTIONS.draw,
  m: ACTIONS.canopy,
  x: ACTIONS.delete,
  delete: ACTIONS.delete,
  backspace: ACTIONS.delete,
  z: ({ shiftKey }) => (shiftKey ? ACTIONS.redo() : ACTIONS.undo()),
  y: ACTIONS.redo,
  s: () => resizeCrown(1 / RESIZE_FACTOR),
  b: () => resizeCrown(RESIZE_FACTOR),
  h: () => setOverlaysVisible(false),
  escape() {
    drag = undefined;
    setDrawing(false);
    select();
  },
};

function onKey(event) {
  const key = event.key.toLowerCase();
  const label = state.summary.classes[Number(key) - 1];
  const action = KEYS[key] ?? (ARROWS[key] && (() => nudgeOrPan(ARROWS[key]))) ?? (label && (() => setClass(label)));
  const isBrowserShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z" && key !== "y");
  if (!action || isBrowserShortcut || !state.raster || event.target.tagName === "SELECT") return;
  event.preventDefault();
  event.stopPropagation();
  if (!(event.repeat && "cuam".includes(key))) action(event);
}

function onChoice(id, action) {
  byId(id).addEventListener("change", ({ target }) => {
    action(target.value);
    target.blur();
  });
}

enqueue(async () => {
  state.summary = await get("summary");
  const { rasters, classes, warning } = state.summary;
  rasters.forEach((name, index) => byId("rasters").add(new Option(name, index)));
  for (const label of classes) byId("classes").add(new Option(label, label));
  for (const element of document.querySelectorAll("#classes, .for-classes")) element.hidden = classes.length < 2;
  for (const [id, action] of Object.entries(ACTIONS)) byId(id).addEventListener("click", action);
  onChoice("classes", setClass);
  onChoice("rasters", (index) => enqueue(() => showRaster(Number(index)).then(setArea)));
  addEventListener("keydown", onKey, true);
  addEventListener("keyup", ({ key }) => key.toLowerCase() === "h" && setOverlaysVisible(true));
  addEventListener("blur", () => setOverlaysVisible(true));
  addEventListener("beforeunload", (event) => byId("status")?.textContent === "Saving…" && event.preventDefault());
  map.on("moveend", () => enqueue());
  showError(warning);
  setArea();
  await goToNextArea();
});
window.phytolensMap = map;
