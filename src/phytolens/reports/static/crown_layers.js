// The imagery and crowns that the page holds, and how a tile of each is painted.

const MAX_CACHED_PIXELS = 60e6;
const MIN_OUTLINE_PIXELS = 7;

function unpack(text, Type = Uint8Array) {
  const bytes = Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
  return new Type(bytes.buffer);
}

/** Each raster with its previews and its batches of crowns, all in its own pixels. */
function readRasters() {
  const scripts = (kind) => [...document.querySelectorAll(`script.${kind}`)];
  const rasters = scripts("raster").map((script) => ({ ...readRecord(script), preview: [], canopy: [], batches: [] }));
  for (const script of [...scripts("preview"), ...scripts("canopy")]) {
    const { raster, box } = readRecord(script);
    rasters[raster][script.className].push({ box, script, decoded: new Map() });
  }
  const outlines = scripts("outlines");
  scripts("crowns").forEach((script, index) => {
    const { raster, crown_id, label, ...floats } = readRecord(script);
    const batch = { crown_id: unpack(crown_id, Uint32Array), label: unpack(label, Uint16Array) };
    for (const [name, text] of Object.entries(floats)) batch[name] = unpack(text, Float32Array);
    batch.box = [Infinity, Infinity, -Infinity, -Infinity];
    batch.boxes.forEach((value, i) => {
      batch.box[i % 4] = (i % 4 < 2 ? Math.min : Math.max)(batch.box[i % 4], value);
    });
    if (outlines.length) {
      const { points, starts } = readRecord(outlines[index]);
      Object.assign(batch, { points: unpack(points), starts: unpack(starts, Uint32Array) });
    }
    rasters[raster].batches.push(batch);
  });
  return rasters;
}

const cachedImages = [];
let cachedPixels = 0;

/** A preview, decoded no wider than `width`. The oldest are evicted, to bound the memory. */
function previewImage(preview, width) {
  const { decoded } = preview;
  const side = Math.min(2 ** Math.ceil(Math.log2(Math.max(width, 1))), preview.width ?? Infinity);
  const decode = async () => {
    let image = await decodePreview(unpack(readRecord(preview.script).image));
    preview.width = image.width;
    if (side < image.width) {
      const resizeHeight = Math.ceil((image.height * side) / image.width);
      const whole = image;
      image = await createImageBitmap(whole, { resizeWidth: side, resizeHeight, resizeQuality: "medium" });
      whole.close();
    }
    cachedImages.push({ decoded, side, pixels: image.width * image.height });
    cachedPixels += image.width * image.height;
    while (cachedPixels > MAX_CACHED_PIXELS) {
      const oldest = cachedImages.shift();
      oldest.decoded.delete(oldest.side);
      cachedPixels -= oldest.pixels;
    }
    return image;
  };
  if (!decoded.has(side)) decoded.set(side, decode());
  return decoded.get(side);
}

/** For each placed raster that a tile meets: its pixels' way to the canvas, and those in reach. */
function* rastersIn(placed, tile) {
  const reach = ol.buffer(tile.extent, 4 * tile.resolution);
  for (const { raster, matrix, extent } of placed) {
    if (!ol.intersects(extent, reach)) continue;
    yield { raster, toCanvas: tile.matrix.multiply(matrix), box: transformedBox(matrix.inverse(), reach) };
  }
}

/** `kind` is "preview" for the imagery, or "canopy" for the mask. */
async function drawImages(context, tile, placed, kind) {
  for (const { raster, toCanvas, box } of rastersIn(placed, tile)) {
    const scale = scaleOf(toCanvas);
    for (const preview of raster[kind].filter((preview) => ol.intersects(preview.box, box))) {
      // Half a pixel of overlap hides the seams between blocks.
      const [left, top, right, bottom] = ol.buffer(preview.box, 0.5 / scale);
      const image = await previewImage(preview, (right - left) * scale);
      context.setTransform(toCanvas.translate(left, top));
      context.drawImage(image, 0, 0, right - left, bottom - top);
    }
  }
}

/** Call `visit(batch, index)` for each crown whose box meets `box`. */
function visitCrowns(raster, box, visit) {
  for (const batch of raster.batches) {
    if (!ol.intersects(batch.box, box)) continue;
    const { boxes } = batch;
    for (let i = 0; i < boxes.length; i += 4) {
      const apart = boxes[i] > box[2] || boxes[i + 1] > box[3] || boxes[i + 2] < box[0] || boxes[i + 3] < box[1];
      if (!apart) visit(batch, i / 4);
    }
  }
}

const boxOf = (batch, index) => batch.boxes.subarray(4 * index, 4 * index + 4);

/** A crown's closed rings, through `matrix`: its outline, or else the ellipse in its box. */
function ringsOf(batch, index, matrix) {
  const [left, top, right, bottom] = boxOf(batch, index);
  const place = (u, v) => transformed(matrix, [left + u * (right - left), top + v * (bottom - top)]);
  if (!batch.points) return [ELLIPSE.map(([u, v]) => place(u, v))];
  const rings = [];
  let ring = [];
  for (let i = batch.starts[index]; i < batch.starts[index + 1]; i++) {
    const point = place(batch.points[2 * i] / 255, batch.points[2 * i + 1] / 255);
    ring.push(point);
    if (ring.length > 3 && point[0] === ring[0][0] && point[1] === ring[0][1]) {
      rings.push(ring);
      ring = [];
    }
  }
  return ring.length ? [...rings, ring] : rings;
}

function traceCrown(batch, index, matrix) {
  const path = new Path2D();
  for (const ring of ringsOf(batch, index, matrix)) {
    path.moveTo(...ring[0]);
    for (const [x, y] of ring) path.lineTo(x, y);
  }
  return path;
}

function drawCrowns(context, tile, placed, colourOf) {
  context.lineJoin = "round";
  for (const { raster, toCanvas, box } of rastersIn(placed, tile)) {
    const { a, b, c, d, e, f } = toCanvas;
    const matrix = { a, b, c, d, e, f }; // Plain numbers read far faster than a DOMMatrix.
    const scale = scaleOf(matrix);
    visitCrowns(raster, box, (batch, index) => {
      const [left, top, right, bottom] = boxOf(batch, index);
      const size = (right - left) * scale;
      if (size < MIN_OUTLINE_PIXELS * devicePixelRatio) {
        const [x, y] = transformed(matrix, [(left + right) / 2, (top + bottom) / 2]);
        const side = Math.max(size / 2.5, 0.6);
        context.fillStyle = colourOf(batch, index);
        context.fillRect(x - side / 2, y - side / 2, side, side);
      } else {
        const path = traceCrown(batch, index, matrix);
        const lineWidth = Math.min(2.2 * devicePixelRatio, 1 + size / 40);
        // A dark edge keeps the line visible on pale ground.
        Object.assign(context, { strokeStyle: "#0008", lineWidth: lineWidth * 1.9 }).stroke(path);
        Object.assign(context, { strokeStyle: colourOf(batch, index), lineWidth }).stroke(path);
      }
    });
  }
}

/** The crown under a point of the frame. Of several, the one whose outline holds it, or the smallest. */
function crownAt(placed, point) {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  const hits = [];
  for (const { raster, matrix } of placed.filter(({ extent }) => ol.containsCoordinate(extent, point))) {
    const [x, y] = transformed(matrix.inverse(), point);
    visitCrowns(raster, [x, y, x, y], (batch, index) => {
      const [left, top, right, bottom] = boxOf(batch, index);
      const inside = context.isPointInPath(traceCrown(batch, index, new DOMMatrix()), x, y);
      hits.push({ raster, matrix, batch, index, inside, area: (right - left) * (bottom - top) });
    });
  }
  return hits.sort((one, other) => other.inside - one.inside || one.area - other.area)[0];
}
