// The review's map layers: one raster in its own pixels, its canopy mask, its crowns, and the areas.

const REVIEW_TILE_SIDE = 512;
const KINDS = {
  predicted: ["Predicted", "#ffe033"],
  edited: ["Edited", "#4de1ff"],
  checked: ["Checked", "#7dff9b"],
  neighbour: ["In an adjacent raster", "#ccc"],
};
const CANOPY_COLOUR = "#c846ff";
const HANDLES = [[0, 0], [0.5, 0], [1, 0], [1, 0.5], [1, 1], [0.5, 1], [0, 1], [0, 0.5]];

const state = {
  summary: undefined,
  raster: undefined,
  area: undefined,
  /** Crowns are {box, rings, label, score, kind}. */
  crowns: [],
  selected: undefined,
  drawing: false,
  showsCanopy: false,
};

const createStroke = (color, width, lineDash) => new ol.Style({ stroke: new ol.Stroke({ color, width, lineDash }) });
const createVectorLayer = (style) => new ol.VectorLayer({ source: new ol.VectorSource(), style, updateWhileInteracting: true });
const crownStyles = Object.fromEntries(
  Object.entries(KINDS).map(([kind, [, colour]]) => [kind, [createStroke("#000b", 4), createStroke(colour, 2)]]),
);
const caption = new ol.Style({
  text: new ol.Text({
    font: "12px system-ui, sans-serif",
    fill: new ol.Fill({ color: "#fff" }),
    stroke: new ol.Stroke({ color: "#000c", width: 3 }),
  }),
});

function getCrownStyle(feature) {
  const { kind, label } = feature.get("crown");
  if (state.summary.classes.length < 2) return crownStyles[kind];
  caption.getText().setText(label);
  return [...crownStyles[kind], caption];
}

const imageryLayer = new ol.TileLayer();
const canopyLayer = new ol.TileLayer({ visible: false, opacity: 0.35 });
const checkedLayer = createVectorLayer(createStroke(KINDS.checked[1], 2, [8, 6]));
const areaLayer = createVectorLayer();
const crownLayer = createVectorLayer(getCrownStyle);
const selectionLayer = createVectorLayer([
  createStroke("#fff", 1.5),
  new ol.Style({
    image: new ol.Circle({ radius: 5, fill: new ol.Fill({ color: "#fff" }), stroke: new ol.Stroke({ color: "#000" }) }),
  }),
]);
const map = createMap({
  layers: [imageryLayer, canopyLayer, areaLayer, checkedLayer, crownLayer, selectionLayer],
  // The browser has six connections, and an edit must never wait behind imagery for one.
  maxTilesLoading: 3,
});

/** The frame is the raster's pixels, with y up and stretched where pixels are not square. */
const getTileHeight = () => Math.round(REVIEW_TILE_SIDE * state.raster.aspect);
const toFrame = ([x, y]) => [x, (-y * getTileHeight()) / REVIEW_TILE_SIDE];
const toPixels = ([x, y]) => [x, (-y * REVIEW_TILE_SIDE) / getTileHeight()];
const getExtent = (box) => ol.boundingExtent(cornersOf(box).map(toFrame));
const getVisibleBox = () => ol.boundingExtent(cornersOf(map.getView().calculateExtent()).map(toPixels));
const createPolygon = (parts) => new ol.MultiPolygon(parts.map((rings) => rings.map((ring) => ring.map(toFrame))));
const interpolateInBox = ([left, top, right, bottom], [u, v]) => [left + u * (right - left), top + v * (bottom - top)];

/** A crown's rings, moved and stretched into `box`; with no outline, the ellipse in that box. */
function fitRings(crown, box) {
  if (!crown.rings) return [[ELLIPSE.map((fraction) => interpolateInBox(box, fraction))]];
  const [left, top, right, bottom] = crown.box;
  const moved = ([x, y]) => interpolateInBox(box, [(x - left) / (right - left), (y - top) / (bottom - top)]);
  return crown.rings.map((rings) => rings.map((ring) => ring.map(moved)));
}

async function showRaster(index) {
  const raster = { ...(await get("raster", { raster: index })), index };
  Object.assign(state, { raster, selected: undefined, area: undefined, crowns: [] });
  byId("rasters").value = index;
  for (const layer of [checkedLayer, areaLayer, crownLayer, selectionLayer]) setFeatures(layer, []);
  const extent = getExtent([0, 0, raster.width, raster.height]);
  const frame = setFrame(map, {
    extent,
    finest: 1 / 16,
    coarsest: Math.min(2 ** raster.top_level, Math.max(raster.width, raster.height) / 200),
    metresAt: raster.pixel_width ? () => raster.pixel_width : undefined,
  });
  const tileGrid = new ol.TileGrid({
    extent,
    resolutions: Array.from({ length: raster.top_level + 1 }, (_, z) => 2 ** (raster.top_level - z)),
    tileSize: [REVIEW_TILE_SIDE, getTileHeight()],
  });
  const createLoader = (route) => async (z, column, row) => {
    const response = await request("GET", route, { raster: index, level: raster.top_level - z, column, row });
    const bytes = new Uint8Array(await response.arrayBuffer());
    // At the raster's edge the image is smaller than its tile.
    const canvas = Object.assign(document.createElement("canvas"), { width: REVIEW_TILE_SIDE, height: REVIEW_TILE_SIDE });
    if (bytes.length) canvas.getContext("2d").drawImage(await decodePreview(bytes), 0, 0);
    return canvas;
  };
  const options = { projection: frame.projection, wrapX: false, transition: 0, zDirection: -1 };
  const createSource = (route) => new ol.ImageTile({ loader: createLoader(route), tileGrid, ...options });
  imageryLayer.setSource(createSource("imagery"));
  canopyLayer.setSource(raster.has_canopy ? createSource("canopy") : null);
  byId("canopy").hidden = !raster.has_canopy;
  fitExtent(map, extent);
}

function drawCrowns() {
  const createFeature = (crown) => new ol.Feature({ geometry: createPolygon(fitRings(crown, crown.box)), crown });
  setFeatures(crownLayer, state.crowns.map(createFeature));
}

/** The frame and handles of the selected crown, or of one that is being dragged to `box`. */
function drawSelection(crown = state.selected, box = crown?.box) {
  if (!crown) return setFeatures(selectionLayer, []);
  const handles = HANDLES.map((fraction) => new ol.Point(toFrame(interpolateInBox(box, fraction))));
  const shapes = [createPolygon([[cornersOf(box)]]), createPolygon(fitRings(crown, box)), ...handles];
  setFeatures(selectionLayer, shapes.map((shape) => new ol.Feature(shape)));
}

/** Outline the current area, and dim the rest of the raster. */
function drawArea() {
  if (!state.area) return setFeatures(areaLayer, []);
  const outline = new ol.Feature(createPolygon(state.area.rings));
  outline.setStyle(createStroke("#fff", 2));
  const whole = cornersOf([0, 0, state.raster.width, state.raster.height]);
  const rest = new ol.Feature(createPolygon([[whole, ...state.area.rings.map(([outer]) => outer)]]));
  rest.setStyle(new ol.Style({ fill: new ol.Fill({ color: "#00000045" }) }));
  setFeatures(areaLayer, [rest, outline]);
}
