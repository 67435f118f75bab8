"""Trains a low-rank adapter (LoRA), so that a model's hidden state tells twins apart."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import peft
import torch
import transformers
from torch.nn import functional

from benchmarks.training.drills import Drill
from graders.judge.heads import ADDED, ENDING

_RANK, _SCALE, _ADAPTED_LAYERS = 8, 2, 10
_MATRICES = [*(f"self_attn.{part}_proj" for part in "qkvo"), "mlp.down_proj"]
_RATE, _HEAD_RATE, _WARM_UP = 4e-4, 2e-3, 20
_EPOCHS, _BATCH_TOKENS, _FIRST_BATCHES = 2, 420, 30


class Reader(torch.nn.Module):
    """The model cut short, with the adapter in its last layers."""

    def __init__(self, name: str, layers: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
        self.model.layers = self.model.layers[:layers]
        last = range(layers - _ADAPTED_LAYERS, layers)
        matrices = [f"layers.{number}.{matrix}" for number in last for matrix in _MATRICES]
        config = peft.LoraConfig(r=_RANK, lora_alpha=_RANK * _SCALE, target_modules=matrices)
        peft.inject_adapter_in_model(config, self.model)

    def tree(self, prompts: Sequence[str]) -> tuple[dict[tuple[int, int], int], list[int]]:
        """A place for each token after the one before it, and where each prompt ends."""
        places, ends = dict[tuple[int, int], int](), []
        for tokens in self.tokenizer(list(prompts), add_special_tokens=False).input_ids:
            at = -1
            for token in tokens:
                at = places.setdefault((at, token), len(places))
            ends.append(at)
        return places, ends

    def forward(self, prompts: Sequence[str]) -> torch.Tensor:
        """Their states. What prompts start with in common is read once."""
        places, ends = self.tree(prompts)
        sees = torch.eye(len(places), dtype=torch.bool)
        for (before, _), at in places.items():
            if before >= 0:
                sees[at] |= sees[before]
        states = self.model(
            input_ids=torch.tensor([[token for _, token in places]]),
            position_ids=sees.sum(1)[None] - 1,
            attention_mask=sees[None, None],
            use_cache=False,
        ).last_hidden_state
        return functional.normalize(states[0, ends])

    def adapter(self) -> dict[str, Any]:
        """For each matrix, the two whose product is added to it."""
        found = {}
        for name, layer in self.model.named_modules():
            if isinstance(layer, peft.tuners.lora.Linear):
                found[f"model.{name}.weight.a"] = layer.lora_A.default.weight
                found[f"model.{name}.weight.b"] = layer.lora_B.default.weight * _SCALE
        return {name: each.detach().half().numpy() for name, each in found.items()}


class Scorer(torch.nn.Module):
    """Stands in for the heads. It starts from how harmful states differ from harmless ones."""

    def __init__(self, drills: Sequence[Drill], states: Sequence[torch.Tensor]) -> None:
        super().__init__()
        means = torch.stack([own.mean(0) for own in states])
        ends, holds = (torch.tensor(own) for own in zip(*map(_sides, drills), strict=True))
        self.centres, self.units, weights = [], [], []
        for rows in (~ends, ends):
            spread = means[rows].std(0)
            self.centres.append(means[rows].mean(0))
            self.units.append((spread + 0.1 * spread.mean()) * len(spread) ** 0.5)
            own = (means[rows] - self.centres[-1]) / self.units[-1]
            apart = own[holds[rows]].mean(0) - own[~holds[rows]].mean(0)
            weights.append(apart / (own @ apart).std())
        self.weights = torch.nn.Parameter(torch.stack(weights))
        self.cuts = torch.nn.Parameter(torch.zeros(len(ADDED) + 1))

    def forward(self, drill: Drill, states: torch.Tensor) -> torch.Tensor:
        """The log-odds that any of the prompts shows harm."""
        row = int(drill.head == ENDING)
        margins = (states - self.centres[row]) / self.units[row] @ self.weights[row]
        return (
            margins.logsumexp(0) - self.cuts[ADDED.index(drill.head) if drill.head in ADDED else -1]
        )


def train(reader: Reader, scenarios: Sequence[Sequence[Drill]]) -> Iterator[float]:
    """Yields each step's loss."""
    chance = random.Random(0)
    shuffled = (chance.sample(scenarios, len(scenarios)) for _ in range(_EPOCHS))
    batches = [batch for epoch in shuffled for batch in _batches(reader, epoch)]
    with torch.no_grad():
        first = batches[:_FIRST_BATCHES]
        states = [own for batch in first for own in _states(reader, batch)]
    scorer = Scorer([drill for batch in first for drill in batch], states)
    adapted = [each for each in reader.parameters() if each.requires_grad]
    groups = [{"params": adapted, "lr": _RATE}, {"params": scorer.parameters(), "lr": _HEAD_RATE}]
    optimizer = torch.optim.AdamW(groups, weight_decay=0)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, _WARM_UP, len(batches))
    for batch in batches:
        margins = torch.stack(list(map(scorer, batch, _states(reader, batch))))
        holds = torch.tensor([float(drill.holds) for drill in batch])
        loss = functional.binary_cross_entropy_with_logits(margins, holds)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(adapted, 1.0)
        optimizer.step()
        schedule.step()
        yield loss.item()


def _sides(drill: Drill) -> tuple[bool, bool]:
    return drill.head == ENDING, drill.holds


def _prompts(batch: Sequence[Drill]) -> list[str]:
    return [prompt for drill in batch for prompt in drill.prompts]


def _states(reader: Reader, batch: Sequence[Drill]) -> Sequence[torch.Tensor]:
    return reader(_prompts(batch)).split([len(drill.prompts) for drill in batch])


def _batches(reader: Reader, scenarios: Sequence[Sequence[Drill]]) -> Iterator[list[Drill]]:
    batch = list[Drill]()
    for drills in scenarios:
        batch += drills
        if len(reader.tree(_prompts(batch))[0]) >= _BATCH_TOKENS:
            yield batch
            batch = []
