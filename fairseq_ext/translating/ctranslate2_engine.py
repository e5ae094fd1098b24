"""Translates with CTranslate2. A model that is in the cache needs neither torch nor fairseq."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import chain
from pathlib import Path
from typing import Any

from fairseq_ext.corpora.all_cores import usable_cores
from fairseq_ext.corpora.cache_entries import cached_entry, file_version
from fairseq_ext.errors import InputError
from fairseq_ext.mix.description import Description
from fairseq_ext.mix.token_settings import Framing
from fairseq_ext.mix.values import names_file
from fairseq_ext.translating.ctranslate2_device import chosen_device
from fairseq_ext.translating.ctranslate2_ranking import Ranking
from fairseq_ext.translating.options import Job, ModelFiles, Options

FORMAT = 1


class CTranslate2Engine:
    def __init__(self, files: ModelFiles, options: Options) -> None:
        try:
            import ctranslate2
        except ModuleNotFoundError:
            raise InputError(
                "ctranslate2 is missing; install the extra: pip install '.[ctranslate2]'"
            ) from None
        if len(files.checkpoints) > 1:
            raise InputError(
                "the engine ctranslate2 cannot run an ensemble; average the checkpoints"
            )
        self._library, self._options = ctranslate2, options
        self._device, self._index = chosen_device(ctranslate2, options.device)
        if options.precision not in ctranslate2.get_supported_compute_types(
            self._device, self._index
        ):
            raise InputError(
                f"the engine ctranslate2 cannot run {options.precision} on this {self._device}"
            )
        self._files = files
        self._folder, self.description = _converted(files)
        self._models: dict[int, Any] = {}
        self.batch_tokens = 512 if self._device == "cpu" else 8192
        self._ranking = Ranking(options.lenpen, options.max_tokens or self.batch_tokens)

    def translate(self, jobs: Sequence[Job], framing: Framing) -> Iterator[list[int]]:
        # On a CPU, a core for each batch is fastest, but a lone batch should have them all.
        model = self._model(usable_cores() if len(jobs) > 1 and self._device == "cpu" else 1)
        before, end = list(map(str, framing.source_prefix)), str(framing.source_end)
        start = [str(token) for token in (framing.decoder_start, *framing.target_prefix)]
        sources = [[[*before, *map(str, row[:-1]), end] for row in job.rows] for job in jobs]
        options = self._options
        ranks_again = bool(framing.target_prefix) and options.beam > 1
        pending = [
            model.translate_batch(
                rows,
                [start] * len(rows),
                asynchronous=len(jobs) > 1,
                beam_size=options.beam,
                num_hypotheses=options.beam if ranks_again else 1,
                return_scores=ranks_again,
                length_penalty=options.lenpen,
                no_repeat_ngram_size=options.no_repeat_ngram_size,
                max_input_length=0,
                max_decoding_length=job.most_tokens,
            )
            for job, rows in zip(jobs, sources)
        ]
        results = (each.result() if len(jobs) > 1 else each for each in chain(*pending))
        if ranks_again:
            best = self._ranking.best(model, results, list(chain(*sources)), [*before, end], start)
        else:
            best = [each.hypotheses[0] for each in results]
        return (list(map(int, tokens)) for tokens in best)

    def _model(self, replicas: int) -> Any:
        if replicas not in self._models:
            self._folder = self._folder if self._folder.exists() else _converted(self._files)[0]
            self._models[replicas] = self._library.Translator(
                str(self._folder),
                self._device,
                device_index=self._index,
                compute_type=self._options.precision,
                inter_threads=replicas,
                intra_threads=usable_cores() // replicas,
                max_queued_batches=-1,
            )
        return self._models[replicas]


def _converted(files: ModelFiles) -> tuple[Path, Description]:
    def write(stem: Path) -> str:
        from fairseq_ext.translating.conversion import convert

        stem.mkdir()
        return convert(files, stem).to_json()

    named = [files.checkpoints[0], *astuple(files)[1:]]
    subject = [os.path.abspath(each) if each and Path(each).exists() else each for each in named]  # noqa: PTH100
    version = [FORMAT, file_version(named[0]), *map(file_version, filter(names_file, named[1:]))]
    return cached_entry(
        "models", subject, version, write, lambda stem, text: (stem, Description.from_json(text))
    )
