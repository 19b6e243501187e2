// Photos' positions, in Mercator, with no base map: a report fetches nothing.

const EARTH_RADIUS = 6378137;
const GREEN_RAMP = ["#8c510a", "#d8b365", "#a6d96a", "#1a9850", "#00441b"];
const { points, label, percent } = readRecord(byId("settings"));
const radians = (degrees) => (degrees * Math.PI) / 180;
const format = (value) =>
  percent ? `${formatNumber(value * 100, 1)}%` : formatNumber(value, Number.isInteger(value) ? 0 : 1);

const places = points.map(([lon, lat]) => {
  // Longitudes are taken near the first one, so that a survey across 180° stays in one piece.
  const east = ((lon - points[0][0] + 540) % 360) - 180;
  const north = Math.asinh(Math.tan(radians(Math.max(-89, Math.min(89, lat)))));
  return [EARTH_RADIUS * radians(east), EARTH_RADIUS * north];
});
const colourOf = colourRamp(points.map((point) => point[3] ?? NaN), GREEN_RAMP, format);
const radius = points.length > 5000 ? 2.5 : points.length > 300 ? 4 : 7;

function drawPoints(context, tile) {
  const reach = ol.buffer(tile.extent, (radius + 2) * tile.resolution);
  context.strokeStyle = "#fff";
  places.forEach((place, index) => {
    if (!ol.containsCoordinate(reach, place)) return;
    context.beginPath();
    context.arc(...transformed(tile.matrix, place), radius * devicePixelRatio, 0, 2 * Math.PI);
    context.fillStyle = colourOf(points[index][3] ?? NaN);
    context.fill();
    if (radius > 3) context.stroke();
  });
}

const map = createMap();
const frame = setFrame(map, {
  extent: ol.buffer(ol.boundingExtent(places), 30),
  finest: 0.05,
  metresAt: ([, y]) => 1 / Math.cosh(y / EARTH_RADIUS),
});
map.addLayer(new ol.TileLayer({ source: paintedSource(frame, drawPoints) }));
fitExtent(map, frame.extent, 30);

const showPopup = createPopup(map);
map.on("click", ({ coordinate: [x, y] }) => {
  const distances = places.map((place) => Math.hypot(place[0] - x, place[1] - y));
  const nearest = distances.reduce((best, distance, i) => (distance < distances[best] ? i : best), 0);
  if (distances[nearest] > (radius + 5) * map.getView().getResolution()) return showPopup();
  const [lon, lat, name, value] = points[nearest];
  const rows = [["Latitude", lat.toFixed(6)], ["Longitude", lon.toFixed(6)]];
  showPopup(places[nearest], name, value === null ? rows : [[label, format(value)], ...rows]);
});
window.phytolensMap = map;
