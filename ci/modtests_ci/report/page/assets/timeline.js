// Each shard's attempts in time, from that shard's own start, all on one scale.

const SHARDS_PER_PAGE = 32;
const WIDTH = 1000;
const LANE = 14;

const shardKey = (variant, id) => `${variant}\n${id}`;

/** For each shard, the bars of each worker process. */
function barsByShard() {
  const shards = new Map(
    run.shards.map((shard) => [shardKey(shard.variant, shard.id), { shard, workers: new Map() }]),
  );
  for (const test of tests) {
    const row = shards.get(shardKey(test.variant, test.shard));
    for (const attempt of row?.shard.started ? test.attempts : []) {
      const start = attempt.started - row.shard.started;
      // What lies before the start belongs to an earlier attempt of the CI job.
      if (!(start >= 0)) continue;
      const bar = { test, attempt, start, end: start + attempt.seconds };
      entry(row.workers, attempt.worker, Array).push(bar);
    }
  }
  return [...shards.values()];
}

/** A worker is replaced after each failure, so a replacement goes on in a lane that is free. */
function packLanes(workers) {
  const byStart = (a, b) => a.start - b.start;
  const lives = [...workers.values()].map((bars) => bars.sort(byStart));
  const lanes = [];
  for (const bars of lives.sort((a, b) => byStart(a[0], b[0]))) {
    let lane = lanes.find((each) => each.at(-1).end <= bars[0].start);
    if (!lane) lanes.push((lane = []));
    for (const bar of bars) lane.push(bar);
  }
  return lanes;
}

/** SVG path data for the bars that `wanted` picks. Bars too thin to tell apart are joined. */
function pathOf(lanes, scale, wanted, height) {
  return lanes
    .map((lane, row) => {
      const spans = [];
      for (const bar of lane.filter(wanted)) {
        const [left, right] = [bar.start * scale, bar.end * scale];
        const last = spans.at(-1);
        if (last && left - last[1] < 0.5 && right - left < 4) last[1] = Math.max(last[1], right);
        else spans.push([left, right]);
      }
      const top = row * LANE + (LANE - height) / 2;
      const widthOf = ([left, right]) => Math.max(right - left - 0.5, 1.5);
      return spans
        .map((span) => `M${span[0]} ${top}h${widthOf(span)}v${height}H${span[0]}z`)
        .join("");
    })
    .join("");
}

function svgNode(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function chart(lanes, scale, label) {
  const height = Math.max(lanes.length, 1) * LANE;
  const viewBox = `0 0 ${WIDTH} ${height}`;
  const svg = svgNode("svg", {
    viewBox,
    height,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": label,
  });
  const failed = (bar) => FAILURES.has(bar.attempt.outcome);
  svg.append(
    svgNode("path", {
      "data-outcome": "passed",
      d: pathOf(lanes, scale, (bar) => !failed(bar), 6),
    }),
    svgNode("path", { "data-outcome": "failed", d: pathOf(lanes, scale, failed, LANE - 1) }),
  );

  function barAt(event) {
    const box = svg.getBoundingClientRect();
    const time = ((event.clientX - box.left) / box.width) * (WIDTH / scale);
    const lane = lanes[Math.floor((event.clientY - box.top) / LANE)] ?? [];
    const near = lane.filter((bar) => bar.start - 1 / scale <= time && time <= bar.end + 2 / scale);
    return near.find(failed) ?? near.findLast((bar) => bar.start <= time);
  }
  svg.addEventListener("pointermove", (event) => {
    const { test, attempt } = barAt(event) ?? {};
    const text = test ? `${attempt.outcome} in ${duration(attempt.seconds)}: ${test.id}` : "";
    $("#pointed").textContent = printable(text);
  });
  svg.addEventListener("click", (event) => {
    const bar = barAt(event);
    if (bar) change(parseView(linkToTest(bar.test)));
  });
  return svg;
}

function setUpTimeline() {
  if (!run.shards.length) return;
  const rows = barsByShard().map(({ shard, workers }) => ({ shard, lanes: packLanes(workers) }));
  const ends = rows.flatMap(({ shard, lanes }) => [
    shard.seconds,
    ...lanes.map((lane) => lane.at(-1).end),
  ]);
  const longest = ends.reduce((a, b) => Math.max(a, b)) || 1;
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((part) =>
    el("span", {}, part ? duration(part * longest) : "0"),
  );

  paginate($("#timeline"), $("#more-shards"), rows, SHARDS_PER_PAGE, ({ shard, lanes }) => {
    const name = `${shard.id} ${shard.variant}`.trim();
    const environment = labels.get(shard.backend)?.get(shard.variant);
    const finished = shard.state === "finished";
    return [
      el("a", { href: linkTo({ environment, shard: shard.id, order: "time" }) }, name),
      chart(lanes, WIDTH / longest, `The attempts of ${name} in time`),
      el(
        "span",
        { class: finished ? "quiet" : "incomplete" },
        finished ? duration(shard.seconds) : shard.state,
      ),
    ];
  });
  $("#timeline").prepend(el("span", {}), el("div", { class: "axis" }, ticks), el("span", {}));
}
