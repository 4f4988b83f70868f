// Runs at the end of a report, uses it as a reader would, and adds what it found to the page.
{
  const one = (selector, root = document) => root.querySelector(selector);
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  // Numbers come through the dump of the page unescaped.
  const codes = (element) => [...element.textContent].map((letter) => letter.charCodeAt(0));

  // Contrast as WCAG defines it.
  const luminance = (colour) => {
    const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = colour.match(/[\d.]+/g).map((value) => linear(value / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const CLEAR = "rgba(0, 0, 0, 0)";
  const ground = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === CLEAR ? ground(element.parentElement) : colour;
  };
  const contrast = (element) => {
    const both = [getComputedStyle(element).color, ground(element)].map(luminance);
    return (Math.max(...both) + 0.05) / (Math.min(...both) + 0.05);
  };
  const hasText = (element) =>
    [...element.childNodes].some((node) => node instanceof Text) &&
    getComputedStyle(element).color !== CLEAR;

  const map = one(".map");
  const snapshots = all(".snapshot", map);
  const shown = () => snapshots.flatMap((snapshot, index) => (snapshot.offsetHeight ? [index] : []));
  const point = (element, type, side) => {
    const box = element.getBoundingClientRect();
    const where = { clientX: box[side], clientY: box.top, buttons: 1 };
    element.dispatchEvent(new PointerEvent(type, where));
  };
  one("input", map).value = 0;
  one("input", map).dispatchEvent(new Event("input"));
  const slider = shown();
  point(one("svg", snapshots[0]), "pointermove", "left");
  point(one(".timeline", map), "pointerdown", "right");

  const frames = all(".flame div");
  const width = (frame) => frame.getBoundingClientRect().width / one(".flame").clientWidth;
  const before = frames.map(width).join();
  const narrow = frames.find((frame) => width(frame) < 0.3);
  narrow.click();
  const zoomed = Math.round(width(narrow) * 100) / 100;
  frames[0].click();

  addEventListener("load", () => {
    const findings = document.createElement("findings");
    findings.textContent = JSON.stringify({
      errors,
      hacked: "hacked" in window,
      // The page has one script of its own, and the test adds two.
      foreign: all("script, [src], [onerror], link, [href]:not([href^='#'])").length - 3,
      sections: all("section").filter((section) => section.offsetHeight > 50).length,
      overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
      dark: luminance(ground(document.body)) < 0.1,
      leastContrast: Math.min(...all("body *:not(script)").filter(hasText).map(contrast)),
      shown: { slider, click: shown() },
      last: snapshots.length - 1,
      address: one("output", snapshots[0]).textContent,
      zoom: { in: zoomed, out: frames.map(width).join() === before },
      firstTag: codes(one("#tags .name b")),
      heading: codes(one("h1")),
    });
    document.body.append(findings);
  });
}
