// The ways to lay rasters out. A view places each of its rasters in one frame, by a matrix.

const ASSUMED_GSD = 0.1;
const MAX_COMPARED = 2000;

const pixelBox = (raster) => [0, 0, raster.width, raster.height];
const areaOf = (box) => Math.max(0, box[2] - box[0]) * Math.max(0, box[3] - box[1]);
const place = (raster, matrix) => ({ raster, matrix, extent: transformedBox(matrix, pixelBox(raster)) });
const extentOf = (placed) => ol.boundingExtent(placed.flatMap(({ extent }) => cornersOf(extent)));

/** Rasters of one CRS where they lie on the ground, or a plain image alone; in about metres. */
function groundView(rasters, systems) {
  const toCrs = (raster) => new DOMMatrix(raster.transform ?? [1, 0, 0, -1, 0, 0]);
  const [first] = rasters;
  const system = systems[first.crs];
  const [x, y] = transformed(toCrs(first), [first.width / 2, first.height / 2]);
  const narrowing = system?.geographic ? Math.cos((y * Math.PI) / 180) : 1;
  const scale = (first.gsd ?? ASSUMED_GSD) / scaleOf(toCrs(first)) / Math.sqrt(narrowing);
  const fromCrs = new DOMMatrix([scale * narrowing, 0, 0, scale, -x * scale * narrowing, -y * scale]);
  const placed = rasters.map((raster) => place(raster, fromCrs.multiply(toCrs(raster))));
  return { placed, system, fromCrs };
}

/** Rasters in rows, at one scale: for plots far apart, several CRSs and plain images. */
function gridView(rasters, systems) {
  const alone = rasters.map((raster) => groundView([raster], systems).placed[0]);
  const area = alone.reduce((sum, { extent }) => sum + areaOf(extent), 0);
  const gap = Math.sqrt(area / alone.length) / 14;
  const rowWidth = Math.sqrt(area * 2.2);
  let [x, y, rowHeight] = [0, 0, 0];
  const placed = alone.map(({ raster, matrix, extent: [left, bottom, right, top] }) => {
    if (x > 0 && x + (right - left) / 2 > rowWidth) [x, y, rowHeight] = [0, y - rowHeight - gap, 0];
    const shift = new DOMMatrix([1, 0, 0, 1, x - left, y - top]);
    x += right - left + gap;
    rowHeight = Math.max(rowHeight, top - bottom);
    return place(raster, shift.multiply(matrix));
  });
  return { placed };
}

/** Whether rasters are the tiles of one scene: close together, and not on top of each other. */
function isMosaic(placed) {
  const areas = placed.map(({ extent }) => areaOf(extent));
  const filled = areas.reduce((sum, area) => sum + area) / areaOf(extentOf(placed));
  const some = placed.slice(0, MAX_COMPARED);
  const covers = (one, other) => ol.containsCoordinate(one.extent, ol.getCenter(other.extent));
  return filled > 0.15 && !some.some((one) => some.some((other) => one !== other && covers(one, other)));
}

/** Every view, by name, with the best one to begin with first. Each is built when it is chosen. */
function listViews(rasters, systems) {
  const single = rasters.map((raster) => ({
    name: raster.name,
    raster,
    build: () => groundView([raster], systems),
  }));
  if (rasters.length < 2) return single;
  const grid = { name: `All ${formatNumber(rasters.length)} side by side`, build: () => gridView(rasters, systems) };
  const maps = systems
    .map((system, index) => ({ system, members: rasters.filter((raster) => raster.crs === index) }))
    .filter(({ members }) => members.length > 1)
    .map(({ system, members }) => ({
      name: `Map of ${formatNumber(members.length)} in ${system.name}`,
      isWhole: members.length === rasters.length,
      build: () => groundView(members, systems),
    }));
  const mapFirst = maps[0]?.isWhole && isMosaic(maps[0].build().placed);
  return [...(mapFirst ? [...maps, grid] : [grid, ...maps]), ...single];
}
