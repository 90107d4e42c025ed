// A line chart by round, drawn at the size that its <svg> has on the page.

const MARGIN = { left: 56, right: 12, top: 8, bottom: 22 };

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function roundStep(span, steps) {
  const rough = span / steps, unit = 10 ** Math.floor(Math.log10(rough));
  return unit * [1, 2, 2.5, 5, 10].find((multiple) => multiple * unit >= rough);
}

// `series` maps a CSS class to the field of a round that it draws.
export function drawChart(svg, rounds, series, format) {
  const { width, height } = svg.getBoundingClientRect();
  const values = Object.values(series).flatMap((field) => rounds.map((round) => round[field])).filter((v) => v !== null);
  if (!values.length) {
    svg.replaceChildren(shape("text", { x: "50%", y: "50%", "text-anchor": "middle" }, "Nothing to show yet"));
    return;
  }
  const highest = Math.max(...values, 1), step = roundStep(highest, 4), top = step * Math.ceil(highest / step);
  const first = rounds[0].round, span = Math.max(rounds.at(-1).round - first, 1);
  const x = (round) => MARGIN.left + ((round - first) / span) * (width - MARGIN.left - MARGIN.right);
  const y = (value) => MARGIN.top + (1 - value / top) * (height - MARGIN.top - MARGIN.bottom);

  const parts = [];
  for (let value = 0; value <= top; value += step) {
    parts.push(shape("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y(value), y2: y(value) }));
    parts.push(shape("text", { x: MARGIN.left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)));
  }
  const every = Math.ceil(roundStep(span, width / 90));
  for (let round = every * Math.ceil(first / every); round <= first + span; round += every) {
    parts.push(shape("text", { x: x(round), y: height - 4, "text-anchor": "middle" }, round));
  }
  for (const [name, field] of Object.entries(series)) {
    const known = rounds.filter((round) => round[field] !== null);
    parts.push(shape("polyline", { class: name, points: known.map((round) => [x(round.round), y(round[field])]).join(" ") }));
    for (const round of known.slice(known.length > 60 ? -1 : 0)) {
      const dot = shape("circle", { class: name, cx: x(round.round), cy: y(round[field]), r: 3 });
      dot.append(shape("title", {}, `Round ${round.round}: ${format(round[field])}`));
      parts.push(dot);
    }
  }
  svg.replaceChildren(...parts);
}
