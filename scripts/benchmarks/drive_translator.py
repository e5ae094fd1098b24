"""Times a loaded `Translator`, in turns with its engine used directly on the same model."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from fairseq_ext import Translator
from fairseq_ext.translating.options import ModelFiles

job = json.load(sys.stdin)
lines = Path(job["source"]).read_text(encoding="utf-8").splitlines()
translator = Translator(
    job["model"], engine=job["engine"], precision=job["precision"], device="cpu"
)
translator.translate(lines[:1], "en", "de")
cases = {"file": [lines], "single": [[line] for line in lines[:200]]}
# The recipe's SentencePiece model has the dictionary's ids.
pieces, german = translator.tokenizers.piece_model, len(translator.symbols[1]) - 3


def ours(batch: list[str]) -> list[str]:
    return translator.translate(batch, "en", "de")


def bare_fairseq() -> Callable[[list[str]], list[str]]:
    """For one sentence, as `fairseq-interactive` does, on a copy that we have not changed."""
    import torch
    from fairseq.sequence_generator import SequenceGenerator

    from fairseq_ext.translating.fairseq_engine import load_models

    task, models, _ = load_models(ModelFiles((job["model"],)))
    generator = SequenceGenerator(models, task.target_dictionary, beam_size=5)

    def translate(batch: list[str]) -> list[str]:
        source = torch.tensor([[german, *pieces.encode(*batch), 2]])
        inputs = {"src_tokens": source, "src_lengths": torch.tensor([source.numel()])}
        results = generator.generate(models, {"net_input": inputs}, prefix_tokens=source[:, :1])
        return [pieces.decode(results[0][0]["tokens"][1:].tolist())]

    return translate


def bare_ctranslate2(batch: list[str]) -> list[str]:
    token = str(german)
    results = translator._engine._model(1).translate_batch(
        [[token, *map(str, pieces.encode(line)), "2"] for line in batch],
        [["2", token]] * len(batch),
        max_batch_size=translator._engine.batch_tokens,
        batch_type="tokens",
        beam_size=5,
        max_decoding_length=201,
    )
    return [pieces.decode(list(map(int, each.hypotheses[0][1:]))) for each in results]


if job["engine"] == "fairseq":
    peers = {"single": bare_fairseq()}
else:
    peers = dict.fromkeys(cases if job["precision"] == "float32" else (), bare_ctranslate2)
figures: dict = {"costs": {}}
for name, batches in cases.items():
    ways = [ours, peers[name]] if name in peers else [ours]
    best = {way: [float("inf")] * len(batches) for way in ways}
    for _ in range(2 * len(ways) - 1):
        for number, batch in enumerate(batches):
            for way in ways:  # in turns, because the machine's speed drifts
                start = time.perf_counter()
                way(batch)
                best[way][number] = min(best[way][number], time.perf_counter() - start)
    figures[name] = sum(best[ours])
    if name in peers:
        figures["costs"][name] = figures[name] / sum(best[peers[name]]) - 1
print(json.dumps(figures))
