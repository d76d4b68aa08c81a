"""A run on a backend that is still being brought up, beside the same cells under plain pytest."""

import json
import shutil
from pathlib import Path

from tests.benchmarks.measure import MODTESTS, PYTEST, Figure, measure

LAZY = Path(__file__).parents[1] / "backends" / "lazy"
CLASSES = """
    Linear Conv1d Conv2d ConvTranspose2d BatchNorm1d BatchNorm2d InstanceNorm1d LayerNorm GroupNorm
    Dropout Embedding EmbeddingBag ReLU GELU Softmax MaxPool2d AvgPool2d PixelShuffle Upsample LSTM
    GRUCell LSTMCell MultiheadAttention CrossEntropyLoss MSELoss
""".split()  # noqa: SIM905
WITHOUT_VARIATIONS = ("-k", "not sizes- and not values- and not calls-")


def run(bench):
    folder = shutil.copytree(LAZY, bench.scratch / "lazy")
    classes = CLASSES[: bench.size(len(CLASSES))]

    def options(prefix):
        return [f"{prefix}dtype=float32", *(f"{prefix}module={name}" for name in classes)]

    command = [*MODTESTS, "run", *options("--"), "--workers=1", "--", *WITHOUT_VARIATIONS]
    ours = measure(command, folder, exits=[0, 1]).cpu
    counts = json.loads((folder / "test-results/summary.json").read_bytes())["counts"]
    command = [*PYTEST, "--mt-builtin", "--mt-backend=lazy", *options("--mt-"), *WITHOUT_VARIATIONS]
    peer = measure(command, folder, exits=[0, 1]).cpu
    what = f"{counts['total']} cells on the lazy device, {counts['failed']} of them red, CPU"
    yield Figure(what, "s", ours, peer, "plain pytest", "at most twice", ours <= 2 * peer)
