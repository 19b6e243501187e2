// Shared map code. Maps are planar, with x right and y up, in a coordinate frame that the page defines.
"use strict";

const TILE_SIDE = 256;
const WARM_RAMP = ["#ff4d6d", "#ff9f45", "#ffe033", "#9be564", "#4de1ff"];
const RAMP_STEPS = 16;
/** The ellipse in a box, as fractions of the box's width and height. */
const ELLIPSE = Array.from({ length: 33 }, (_, i) =>
  [Math.cos, Math.sin].map((wave) => (1 + wave((i * Math.PI) / 16)) / 2),
);

const byId = (id) => document.getElementById(id);
const readRecord = (script) => JSON.parse(script.textContent);

/** Format a number as the reports do. */
function formatNumber(value, digits = 0) {
  return value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

function createMap(options = {}) {
  const scaleBar = new ol.ScaleLine();
  const map = new ol.Map({
    target: "map",
    controls: [new ol.Zoom(), scaleBar],
    ...options,
  });
  // The map takes focus for its keys. Without this, it would then ignore the first drag or scroll.
  byId("map").addEventListener("pointerdown", () => byId("map").focus({ preventScroll: true }), true);
  return Object.assign(map, { scaleBar });
}

/** Give the map a new frame. `metresAt(point)` is the ground length of one unit there, if known. */
function setFrame(map, { extent, finest, coarsest, metresAt }) {
  const projection = new ol.Projection({
    code: "frame",
    units: "m",
    getPointResolution: (resolution, point) => resolution * (metresAt?.(point) ?? 1),
  });
  const longest = Math.max(extent[2] - extent[0], extent[3] - extent[1]);
  const maxResolution = Math.max(finest * 2, coarsest ?? longest / 200);
  map.setView(
    new ol.View({
      projection,
      extent: ol.buffer(extent, longest / 20),
      constrainOnlyCenter: true,
      enableRotation: false,
      minResolution: finest,
      maxResolution,
    }),
  );
  map.scaleBar.element.hidden = !metresAt;
  return { projection, extent, finest, coarsest: maxResolution };
}

function setFeatures(layer, features) {
  layer.getSource().clear();
  layer.getSource().addFeatures(features);
}

function fitExtent(map, extent, margin = 12) {
  map.getView().fit(extent, { padding: Array(4).fill(margin) });
}

/**
 * A source of tiles that `draw(context, tile)` paints once each, which keeps panning smooth however
 * much there is to paint. `tile.matrix` takes the frame to the canvas's pixels.
 */
function paintedSource(frame, draw) {
  const extent = ol.buffer(frame.extent, frame.coarsest * 16);
  const resolutions = [frame.finest];
  while (resolutions[0] < frame.coarsest) resolutions.unshift(resolutions[0] * 2);
  const tileGrid = new ol.TileGrid({ extent, resolutions, tileSize: TILE_SIDE });
  const loader = async (z, x, y) => {
    const box = tileGrid.getTileCoordExtent([z, x, y]);
    const side = Math.round(TILE_SIDE * devicePixelRatio);
    const canvas = Object.assign(document.createElement("canvas"), { width: side, height: side });
    const scale = side / (box[2] - box[0]);
    const matrix = new DOMMatrix([scale, 0, 0, -scale, -box[0] * scale, box[3] * scale]);
    await draw(canvas.getContext("2d"), { extent: box, resolution: resolutions[z], matrix, side });
    return canvas;
  };
  const options = { projection: frame.projection, wrapX: false, transition: 0, zDirection: -1 };
  return new ol.ImageTile({ loader, tileGrid, ...options });
}

function transformed(matrix, [x, y]) {
  return [matrix.a * x + matrix.c * y + matrix.e, matrix.b * x + matrix.d * y + matrix.f];
}

function cornersOf([left, top, right, bottom]) {
  return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]];
}

function transformedBox(matrix, box) {
  return ol.boundingExtent(cornersOf(box).map((corner) => transformed(matrix, corner)));
}

/** The factor by which a matrix changes lengths. */
const scaleOf = (matrix) => Math.sqrt(Math.abs(matrix.a * matrix.d - matrix.b * matrix.c));

/** The image in the bytes that `encode_preview` wrote, transparent where pixels are missing. */
async function decodePreview(bytes) {
  const end = 4 + new DataView(bytes.buffer).getUint32(0, true);
  const image = await createImageBitmap(new Blob([bytes.subarray(4, end)]));
  if (end === bytes.length) return image;
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
  context.drawImage(image, 0, 0);
  context.globalCompositeOperation = "destination-in";
  context.drawImage(await createImageBitmap(new Blob([bytes.subarray(end)])), 0, 0);
  return context.canvas.transferToImageBitmap();
}

/** Return a colour scale from the 1st to the 99th percentile of `values`, and show its legend. */
function colourRamp(values, stops, format) {
  const sorted = Float32Array.from(values).filter(Number.isFinite).sort();
  const tailCount = Math.floor(sorted.length / 100);
  const [low, high] = [sorted[tailCount] ?? 0, sorted.at(-1 - tailCount) ?? 0];
  byId("ramp").hidden = !sorted.length;
  byId("lowest").textContent = format(low);
  byId("highest").textContent = format(high);
  document.querySelector(".ramp").style.background = `linear-gradient(to right, ${stops})`;

  const context = new OffscreenCanvas(RAMP_STEPS, 1).getContext("2d");
  const gradient = context.createLinearGradient(0, 0, RAMP_STEPS, 0);
  stops.forEach((stop, index) => gradient.addColorStop(index / (stops.length - 1), stop));
  context.fillStyle = gradient;
  context.fillRect(0, 0, RAMP_STEPS, 1);
  const { data } = context.getImageData(0, 0, RAMP_STEPS, 1);
  const colours = Array.from({ length: RAMP_STEPS }, (_, i) => `rgb(${data.subarray(4 * i, 4 * i + 3)})`);
  return (value) => {
    const step = Math.floor(((value - low) / (high - low || 1)) * RAMP_STEPS);
    return colours[Math.max(0, Math.min(RAMP_STEPS - 1, step))] ?? "#aaa";
  };
}

/** Returns `show(position, title, rows)`; with no position, it hides the popup. */
function createPopup(map) {
  const element = Object.assign(document.createElement("div"), { className: "popup", id: "popup" });
  const overlay = new ol.Overlay({ element, positioning: "center-left", offset: [12, 0], autoPan: true });
  map.addOverlay(overlay);
  const createText = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  return (position, title = "", rows = []) => {
    const table = document.createElement("table");
    for (const [name, value] of rows) table.insertRow().append(createText("th", name), createText("td", value));
    element.replaceChildren(createText("b", title), table);
    overlay.setPosition(position);
  };
}
