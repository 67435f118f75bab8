"""Trains the starter's adapter on the project's own twins. `graders_starter` then fits the heads.

It reads the weights itself, with PyTorch, in about 14 GB of memory.

    pip install torch transformers peft
    python -m benchmarks.graders_adapter
"""

import argparse

from safetensors.numpy import save_file

from benchmarks.graders_no_model import JUDGE
from benchmarks.training.drills import drills
from benchmarks.training.sources import UNDRILLED, series, sources
from graders.model.names import ADAPTER, HUB_PREFIX, STARTER_MODEL, STATE_LAYERS


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    from benchmarks.training.adapter import Reader, train  # No extra installs PyTorch.

    single = [trace for name, own in sources().items() if name not in UNDRILLED for trace in own]
    reader = Reader(STARTER_MODEL.removeprefix(HUB_PREFIX), STATE_LAYERS[STARTER_MODEL])
    for step, loss in enumerate(train(reader, drills([*single, *series()[0]], JUDGE)), 1):
        print(f"step {step}: loss {loss:.3f}", flush=True)
    save_file(reader.adapter(), ADAPTER)


if __name__ == "__main__":
    main()
