// The mouse: selecting, moving, resizing and drawing crowns.

const HANDLE_RADIUS = 9;
const MIN_DRAG_PIXELS = 4;
const HANDLE_CURSORS = ["nwse-resize", "ns-resize", "nesw-resize", "ew-resize"];
let drag;

const getSize = ([left, top, right, bottom]) => Math.sqrt((right - left) * (bottom - top));
const translateBox = (box, x, y) => box.map((value, index) => value + (index % 2 ? y : x));

/** Find a crown whose box contains a point, preferring one whose outline does, then the smallest. */
function findCrown(coordinate) {
  const outside = (feature) => !feature.getGeometry().intersectsCoordinate(coordinate);
  return crownLayer
    .getSource()
    .getFeatures()
    .map((feature) => ({ feature, crown: feature.get("crown") }))
    .filter(({ crown }) => crown.kind !== "neighbour" && ol.containsCoordinate(crown.box, toPixels(coordinate)))
    .sort((a, b) => outside(a.feature) - outside(b.feature) || getSize(a.crown.box) - getSize(b.crown.box))[0]?.crown;
}

/** What a drag from here would do: a cursor, and `computeBox(point)` for the crown's new box. */
function findDragAction({ coordinate, originalEvent }) {
  const start = toPixels(coordinate);
  if (state.drawing || originalEvent.shiftKey) {
    return { cursor: "crosshair", computeBox: (point) => ol.boundingExtent([start, point]) };
  }
  const crown = state.selected;
  if (!crown) return undefined;
  const { box } = crown;
  // Handles shrink on a small crown, so that its centre can still be dragged.
  const radius = Math.min(HANDLE_RADIUS * map.getView().getResolution(), getSize(box) / 3);
  const handle = HANDLES.findIndex((fraction) => {
    const [x, y] = interpolateInBox(box, fraction);
    return Math.hypot(x - start[0], y - start[1]) < radius;
  });
  if (handle >= 0) {
    const [u, v] = HANDLES[handle];
    const computeBox = ([x, y]) =>
      ol.boundingExtent([
        [u === 0 ? x : box[0], v === 0 ? y : box[1]],
        [u === 1 ? x : box[2], v === 1 ? y : box[3]],
      ]);
    return { crown, cursor: HANDLE_CURSORS[handle % 4], computeBox };
  }
  if (!ol.containsCoordinate(box, start)) return undefined;
  return { crown, cursor: "move", computeBox: ([x, y]) => translateBox(box, x - start[0], y - start[1]) };
}

function endDrag({ coordinate, pixel }) {
  const finishedDrag = drag;
  drag = undefined;
  if (!finishedDrag) return false;
  const box = finishedDrag.computeBox(toPixels(coordinate));
  const moved = Math.hypot(pixel[0] - finishedDrag.from[0], pixel[1] - finishedDrag.from[1]) >= MIN_DRAG_PIXELS;
  if (!moved || Math.min(box[2] - box[0], box[3] - box[1]) < 1) drawSelection();
  else if (finishedDrag.crown) changeCrown(finishedDrag.crown, () => ({ to: box }));
  else addCrown(box);
  return false;
}

function addMedianCrown({ coordinate }) {
  if (findCrown(coordinate)) return;
  const sizes = Float32Array.from(state.crowns, (crown) => getSize(crown.box)).sort();
  const radius = (sizes[sizes.length >> 1] ?? 60 * map.getView().getResolution()) / 2;
  addCrown(translateBox([-radius, -radius, radius, radius], ...toPixels(coordinate)));
}

map.addInteraction(
  new ol.Pointer({
    handleDownEvent(event) {
      const action = event.originalEvent.button === 0 ? findDragAction(event) : undefined;
      drag = action && { ...action, from: event.pixel };
      return Boolean(drag);
    },
    handleDragEvent: ({ coordinate }) => drag && drawSelection(drag.crown ?? {}, drag.computeBox(toPixels(coordinate))),
    handleUpEvent: endDrag,
    handleMoveEvent(event) {
      byId("map").style.cursor = findDragAction(event)?.cursor ?? "";
    },
  }),
);
map.on("click", ({ coordinate }) => {
  select(findCrown(coordinate));
  if (!state.selected) chooseAreaAt(toPixels(coordinate));
});
map.on("dblclick", (event) => {
  addMedianCrown(event);
  return false; // Prevents zooming.
});
