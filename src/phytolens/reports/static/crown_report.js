// The map of a crown inventory, and its controls.

const MEASURES = {
  diameter_m: ["Diameter", (value) => `${formatNumber(value, 1)} m`],
  area_m2: ["Area", (value) => `${formatNumber(value, 1)} m²`],
  height_m: ["Height", (value) => `${formatNumber(value, 1)} m`],
  score: ["Score", (value) => formatNumber(value, 2)],
};
const settings = readRecord(byId("settings"));
const rasters = readRasters();
const views = listViews(rasters, settings.systems);

function namedLayer(colour, width) {
  const stroke = new ol.Stroke({ color: colour, width });
  const text = new ol.Text({
    font: "600 13px system-ui, sans-serif",
    fill: new ol.Fill({ color: colour }),
    stroke: new ol.Stroke({ color: "#000c", width: 3 }),
  });
  const style = new ol.Style({ stroke, text });
  const styleOf = (feature) => (text.setText(feature.get("name")), style);
  return new ol.VectorLayer({ source: new ol.VectorSource(), style: styleOf });
}

const imageryLayer = new ol.TileLayer();
const canopyLayer = new ol.TileLayer({ opacity: 0.3 });
const crownLayer = new ol.TileLayer();
const footprintLayer = new ol.VectorLayer({
  source: new ol.VectorSource(),
  style: new ol.Style({ image: new ol.Circle({ radius: 7, stroke: new ol.Stroke({ color: "#fff", width: 2 }) }) }),
});
const standLayer = namedLayer("#7fe3ff", 2.5);
const selectionLayer = namedLayer("#fff", 3.5);
const map = createMap({ layers: [imageryLayer, canopyLayer, crownLayer, footprintLayer, standLayer, selectionLayer] });
const showPopup = createPopup(map);
let view, frame;

const placedAt = (point) => view.placed.find(({ extent }) => ol.containsCoordinate(extent, point));

function showView(index) {
  byId("views").value = index;
  view = views[index].build();
  const { placed } = view;
  const metresAt = (point) => {
    const { raster, matrix } = placedAt(point) ?? placed[0];
    return raster.gsd / scaleOf(matrix);
  };
  frame = setFrame(map, {
    extent: extentOf(placed),
    finest: placed.reduce((finest, { matrix }) => Math.min(finest, scaleOf(matrix)), ASSUMED_GSD) / 8,
    metresAt: placed.every(({ raster }) => raster.gsd) ? metresAt : undefined,
  });
  imageryLayer.setSource(paintedSource(frame, (context, tile) => drawImages(context, tile, placed, "preview")));
  canopyLayer.setSource(paintedSource(frame, (context, tile) => drawImages(context, tile, placed, "canopy")));
  colourCrowns();
  // Footprints show where small plots lie on a wide map; close up they would only be in the way.
  const middles = placed.map(({ extent }) => new ol.Feature(new ol.Point(ol.getCenter(extent))));
  setFeatures(footprintLayer, view.system && placed.length > 1 ? middles : []);
  footprintLayer.setMinResolution((placed[0].extent[2] - placed[0].extent[0]) / 12);
  setFeatures(standLayer, (view.system?.stands ?? []).flatMap(standFeature));
  select();
  fitExtent(map, frame.extent);
}

function standFeature(polygons, index) {
  if (!polygons.length) return [];
  const inFrame = (ring) => ring.map((point) => transformed(view.fromCrs, point));
  const geometry = new ol.MultiPolygon(polygons.map((rings) => rings.map(inFrame)));
  const feature = new ol.Feature({ geometry, name: settings.standNames[index] });
  feature.setId(index);
  return [feature];
}

function colourCrowns() {
  const column = byId("colouring").value;
  const classColours = settings.colours.map((colour) => `rgb(${colour})`);
  let colourOfValue = (label) => classColours[label];
  byId("ramp").hidden = column === "label";
  if (byId("classes")) byId("classes").hidden = column !== "label";
  if (column !== "label") {
    const values = rasters.flatMap(({ batches }) => batches.flatMap((batch) => [...batch[column]]));
    colourOfValue = colourRamp(values, WARM_RAMP, MEASURES[column][1]);
  }
  const { placed } = view;
  const colourOf = (batch, index) => colourOfValue(batch[column][index]);
  crownLayer.setSource(paintedSource(frame, (context, tile) => drawCrowns(context, tile, placed, colourOf)));
}

function select(crown) {
  setFeatures(selectionLayer, []);
  if (!crown) return showPopup();
  const { raster, matrix, batch, index } = crown;
  const outline = new ol.MultiPolygon(ringsOf(batch, index, matrix).map((ring) => [ring]));
  setFeatures(selectionLayer, [new ol.Feature(outline)]);
  const rows = Object.entries(MEASURES)
    .filter(([column]) => Number.isFinite(batch[column][index]))
    .map(([column, [name, format]]) => [name, format(batch[column][index])]);
  const [left, top, right, bottom] = boxOf(batch, index);
  if (!raster.gsd) rows.unshift(["Box", `${formatNumber(right - left)} × ${formatNumber(bottom - top)} px`]);
  rows.unshift(["Class", settings.labels[batch.label[index]]]);
  if (rasters.length > 1) rows.push(["Raster", raster.name]);
  const extent = outline.getExtent();
  showPopup([extent[2], ol.getCenter(extent)[1]], `Crown ${batch.crown_id[index]}`, rows);
}

function showStand(index) {
  if (!view.system) showView(views.findIndex(({ build }) => build().system));
  const stand = standLayer.getSource().getFeatureById(index);
  if (stand) fitExtent(map, stand.getGeometry().getExtent(), 30);
}

function onRowClick(table, action) {
  for (const row of document.querySelectorAll(`#${table} tbody tr`)) {
    row.addEventListener("click", () => {
      action(row.sectionRowIndex);
      byId("map").scrollIntoView({ block: "center" });
    });
  }
}

map.on("click", ({ coordinate, pixel }) => {
  const [marker] = map.getFeaturesAtPixel(pixel, { layerFilter: (layer) => layer === footprintLayer, hitTolerance: 8 });
  if (marker) return fitExtent(map, placedAt(marker.getGeometry().getCoordinates()).extent);
  select(crownLayer.getVisible() ? crownAt(view.placed, coordinate) : undefined);
});
map.on("pointermove", ({ coordinate }) => {
  byId("map").title = (view.placed.length > 1 && placedAt(coordinate)?.raster.name) || "";
});
views.forEach(({ name }, index) => byId("views").add(new Option(name, index)));
byId("views").hidden = views.length < 2;
byId("views").addEventListener("change", ({ target }) => showView(target.value));
byId("colouring").addEventListener("change", colourCrowns);
byId("fit").addEventListener("click", () => fitExtent(map, frame.extent));
byId("show-crowns").addEventListener("change", ({ target }) => crownLayer.setVisible(target.checked));
byId("show-canopy")?.addEventListener("change", ({ target }) => canopyLayer.setVisible(target.checked));
byId("show-stands")?.addEventListener("change", ({ target }) => standLayer.setVisible(target.checked));
onRowClick("rasters", (index) => showView(views.findIndex(({ raster }) => raster === rasters[index])));
onRowClick("stands", showStand);
if (views.length) showView(0);
window.phytolensMap = map;
