"use strict";
// This only shows and moves what the page already has. It writes no markup.

/** The cell of a picture that the pointer is over, in the units of its viewBox. */
function cellAt(svg, event) {
  const box = svg.getBoundingClientRect();
  const { width, height } = svg.viewBox.baseVal;
  const along = (offset, size, cells) =>
    Math.max(0, Math.min(cells - 1, Math.floor((offset / size) * cells)));
  const x = along(event.clientX - box.left, box.width, width);
  return { x, place: along(event.clientY - box.top, box.height, height) * width + x };
}

for (const map of document.querySelectorAll(".map")) {
  const snapshots = map.querySelectorAll(".snapshot");
  const slider = map.querySelector("input");
  const timeline = map.querySelector(".timeline");
  const show = (chosen) => {
    slider.value = chosen;
    snapshots.forEach((snapshot, index) => (snapshot.hidden = index !== chosen));
    timeline.querySelector(".cursor").setAttribute("x", chosen);
  };
  slider.hidden = snapshots.length < 2;
  slider.addEventListener("input", () => show(slider.valueAsNumber));
  for (const type of ["pointerdown", "pointermove"]) {
    timeline.addEventListener(type, (event) => event.buttons && show(cellAt(timeline, event).x));
  }

  // Each is the place in the picture, and the number, of the first of some pages.
  const pieces = map.dataset.pieces.split(" ").map((piece) => piece.split(":").map(BigInt));
  for (const snapshot of snapshots) {
    const [pages, output] = ["svg", "output"].map((name) => snapshot.querySelector(name));
    pages.addEventListener("pointerleave", () => (output.textContent = ""));
    pages.addEventListener("pointermove", (event) => {
      const place = BigInt(cellAt(pages, event).place);
      const [start, page] = pieces.findLast(([start]) => start <= place);
      const address = (page + place - start) * 4096n;
      output.textContent = place < BigInt(map.dataset.pages) ? `0x${address.toString(16)}` : "";
    });
  }
}

for (const flame of document.querySelectorAll(".flame")) {
  const frames = [...flame.children].map((box) => {
    const [x, w] = ["--x", "--w"].map((name) => Number(box.style.getPropertyValue(name)));
    return { box, x, w };
  });
  const zoom = (to) => {
    for (const { box, x, w } of frames) {
      const left = Math.max(0, ((x - to.x) / to.w) * 100);
      const width = Math.min(100, ((x + w - to.x) / to.w) * 100) - left;
      // Rounding leaves slivers of the neighbours.
      box.hidden = width * to.w < 0.1;
      box.classList.toggle("narrow", width < 2.5);
      box.style.setProperty("--x", left);
      box.style.setProperty("--w", width);
    }
  };
  zoom(frames[0]);
  for (const frame of frames) frame.box.addEventListener("click", () => zoom(frame));
}
