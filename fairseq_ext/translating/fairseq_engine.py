"""Translates with fairseq's own beam search."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils, utils
from fairseq.models import FairseqIncrementalDecoder
from fairseq.modules.transformer_layer import TransformerDecoderLayerBase

from fairseq_ext.data.base import one_batch
from fairseq_ext.data.typed import TypedDataset
from fairseq_ext.decoding import steering
from fairseq_ext.errors import InputError
from fairseq_ext.mix.description import Description
from fairseq_ext.mix.direction import MONOLINGUAL
from fairseq_ext.mix.token_settings import Framing
from fairseq_ext.mix.values import names_file
from fairseq_ext.tasks import MultiSimpleEpochConfig, MultiSimpleEpochTask
from fairseq_ext.tokenizers import SENTENCEPIECE
from fairseq_ext.translating.options import Job, ModelFiles, Options


class FairseqEngine:
    def __init__(self, files: ModelFiles, options: Options) -> None:
        found = "cuda" if torch.cuda.is_available() else "cpu"
        self._device = torch.device(found if options.device == "auto" else options.device)
        if self._device.type == "cuda" and (self._device.index or 0) >= torch.cuda.device_count():
            raise InputError(f"there is no device {options.device}")
        self._task, self._models, self.description = load_models(files)
        for model in self._models:
            model.to(self._device, getattr(torch, options.precision))
            _find_stateful_modules_once(model)
        names = "beam", "lenpen", "unkpen", "no_repeat_ngram_size"
        search = Namespace(**{name: getattr(options, name) for name in names})
        self._generator = self._task.build_generator(self._models, search)
        self._source_attentions = [
            layer.encoder_attn
            for model in self._models
            for layer in model.modules()
            if type(layer) is TransformerDecoderLayerBase and layer.encoder_attn is not None
        ]
        on_cpu = self._device.type == "cpu"
        self.batch_tokens = min(1024 * torch.get_num_threads(), 8192) if on_cpu else 8192

    def translate(self, jobs: Sequence[Job], framing: Framing) -> Iterator[list[int]]:
        for job in jobs:
            rows = list(map(np.array, job.rows))
            dataset = TypedDataset(
                rows, [MONOLINGUAL] * len(rows), lambda _: framing, self._task.splits.format
            )
            batch = dataset.read(one_batch(range(len(rows))))[0]
            sample = utils.apply_to_sample(lambda tensor: tensor.to(self._device), batch)
            self._generator.max_len_b = job.most_tokens
            # Beams can share their source's keys, which pays for more than one sentence.
            for attention in self._source_attentions:
                attention.set_beam_size(self._generator.beam_size if len(rows) > 1 else 1)
            with torch.inference_mode():
                results = steering.generate(self._generator, self._models, sample, framing)
            for place in batch["id"].argsort().tolist():
                yield results[place][0]["tokens"][:-1].tolist()


def _find_stateful_modules_once(model: Any) -> None:
    """fairseq walks the whole decoder at every step, to find the few modules that keep state."""
    decoder: Any = getattr(model, "decoder", None)
    name = "reorder_incremental_state_scripting"
    walk = getattr(FairseqIncrementalDecoder, name)
    if getattr(type(decoder), name, None) == walk:
        stateful = [
            each for each in decoder.modules() if hasattr(each, "reorder_incremental_state")
        ]
        setattr(decoder, name, partial(walk, SimpleNamespace(modules=lambda: stateful)))


def load_models(files: ModelFiles) -> tuple[MultiSimpleEpochTask, list[Any], Description]:
    """On the CPU, ready for inference, and with a whole description."""
    utils.import_user_module(Namespace(user_dir=files.user_dir))
    in_folder = files.dictionary is None or Path(files.dictionary).is_dir()
    cfg = MultiSimpleEpochConfig(
        data=files.dictionary
        if files.dictionary and in_folder
        else str(Path(files.checkpoints[0]).parent),
        path=":".join(files.checkpoints),
        fixed_dictionary=None if in_folder else files.dictionary,
        lang_dict=files.langs if names_file(files.langs) else None,
        langs=None if names_file(files.langs) else files.langs,
    )
    if files.sentencepiece_model:
        cfg.bpe_options = {"_name": SENTENCEPIECE, "sentencepiece_model": files.sentencepiece_model}
    task = MultiSimpleEpochTask(cfg)
    models, _ = checkpoint_utils.load_model_ensemble(list(files.checkpoints), task=task)
    for model in models:
        model.make_generation_fast_(need_attn=False)
    limits = utils.resolve_max_positions(task.max_positions(), *(m.max_positions() for m in models))
    return task, models, replace(task.description, max_positions=limits)
