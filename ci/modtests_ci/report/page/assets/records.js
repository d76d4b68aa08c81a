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

/** A test's mark is its outcome, or `advisory` where that deserves more attention. */
const marks = [...run.outcomes];
if (run.advisories.members.length) marks.splice(marks.indexOf("xfailed"), 0, "advisory");
const rankOf = new Map(marks.map((name, rank) => [name, rank]));
const labels = new Map();
for (const [backend, variant, label] of run.environments) {
  entry(labels, backend, () => new Map()).set(variant, label);
}
tests.forEach((test, index) => {
  test.index = index;
  test.rank = rankOf.get(test.outcome);
  test.environment = labels.get(test.backend).get(test.variant);
});
for (const index of run.advisories.members) {
  tests[index].rank = Math.min(tests[index].rank, rankOf.get("advisory"));
  tests[index].advised = true;
}
const groups = new Map([...Object.entries(run.groups), ["advisories", run.advisories]]);

/** Whole attempts, findings, the command and the phrases. A plain pass or skip has none. */
async function detailsOf(test) {
  const slice = await unpack(slices("details")[Math.floor(test.index / run.slice)]);
  return slice[test.index % run.slice] ?? {};
}

let indexing;

/** Gives each test its `searchText`. Whole messages are unpacked only once they are wanted. */
function indexForSearch() {
  async function indexSlice(script, number) {
    (await unpack(script)).forEach((details, offset) => {
      const test = tests[number * run.slice + offset];
      const attempts = details?.attempts ?? test.attempts;
      const words = [test.id, test.environment, test.reason, ...Object.values(test.axes)];
      for (const attempt of attempts) words.push(attempt.message, ...propertiesOf(attempt).flat());
      for (const finding of details?.findings ?? []) words.push(finding.text);
      test.searchText = [...new Set(words)].join("\n").toLowerCase();
    });
  }
  return (indexing ??= Promise.all(slices("details").map(indexSlice)));
}

const propertiesOf = (attempt) => attempt?.properties ?? [];

const FAILURES = new Set(["failed", "error", "crashed", "timeout"]);
const outcomeOf = (attempt) => (FAILURES.has(attempt.outcome) ? "failed" : attempt.outcome);
const secondsOf = (test) => test.attempts.reduce((sum, attempt) => sum + attempt.seconds, 0);

/** Counts of tests, by the rank of their mark. */
const newTally = () => marks.map(() => 0);
const worstRank = (tally) => tally.findIndex(Boolean);
const totalOf = (tally) => tally.reduce((sum, count) => sum + count);
const phraseOf = (tally) =>
  tally
    .flatMap((count, rank) => (count ? `${number(count)} ${marks[rank]}` : []))
    .join(", ");
