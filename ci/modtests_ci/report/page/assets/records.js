// The run, unpacked from the slices that data.py wrote.

const slices = (kind) => [...document.querySelectorAll(`script[data-records="${kind}"]`)];

function unpack(script) {
  const binary = atob(script.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  const json = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Response(json).json();
}

const [run, ...testSlices] = await Promise.all([...slices("run"), ...slices("tests")].map(unpack));
const tests = testSlices.flat();

const rankOf = new Map(run.outcomes.map((outcome, rank) => [outcome, rank]));
const labels = new Map();
for (const [backend, variant, label] of run.environments) {
  entry(labels, backend, () => new Map()).set(variant, label);
}
tests.forEach((test, index) => {
  test.index = index;
  test.rank = rankOf.get(test.outcome);
  test.environment = labels.get(test.backend).get(test.variant);
});

/** Whole attempts, the command and the phrases. Passed and missing tests have none. */
async function detailsOf(test) {
  const slice = await unpack(slices("details")[Math.floor(test.index / run.slice)]);
  return slice[test.index % run.slice] ?? {};
}

const FAILURES = new Set(["failed", "error", "crashed", "timeout"]);
const outcomeOf = (attempt) => (FAILURES.has(attempt.outcome) ? "failed" : attempt.outcome);
const secondsOf = (test) => test.attempts.reduce((sum, attempt) => sum + attempt.seconds, 0);

/** Counts of tests, by the rank of their outcome. */
const newTally = () => run.outcomes.map(() => 0);
const worstRank = (tally) => tally.findIndex(Boolean);
const totalOf = (tally) => tally.reduce((sum, count) => sum + count);
const phraseOf = (tally) =>
  tally
    .flatMap((count, rank) => (count ? `${number(count)} ${run.outcomes[rank]}` : []))
    .join(", ");
