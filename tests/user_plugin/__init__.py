"""A user's own `--user-dir`, built on ours."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from fairseq.data.encoders import register_tokenizer
from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model, register_model_architecture
from fairseq.models.transformer import TransformerModel, tiny_architecture
from fairseq.tasks import register_task

from fairseq_ext.tasks import MultiSimpleEpochConfig, MultiSimpleEpochTask


@dataclass
class NoisyConfig(MultiSimpleEpochConfig):
    noise: float = 0.1


@register_task("noisy_both_ways", dataclass=NoisyConfig)
class NoisyBothWaysTask(MultiSimpleEpochTask):
    def corpus_specs(self):
        specs = super().corpus_specs()
        return [*specs, replace(specs[0], kind="reversed", direction=specs[0].direction.reversed)]

    def prepare_batch(self, batch, training):
        if training:
            source = batch["net_input"]["src_tokens"]
            words = source >= self.source_dictionary.nspecial
            hidden = words & (torch.rand_like(source, dtype=torch.float) < self.cfg.noise)
            source[hidden] = self.source_dictionary.unk()
        return batch


@register_task("recording", dataclass=MultiSimpleEpochConfig)
class RecordingTask(MultiSimpleEpochTask):
    """Writes the rows of each update to a file for each process."""

    def train_step(self, sample, *args, update_num, **named):
        with Path(os.environ["RECORD"], str(os.getpid())).open("a") as file:
            print(update_num + 1, *sample["id"].tolist(), file=file)
        return super().train_step(sample, *args, update_num=update_num, **named)


@register_model("language_aware")
class LanguageAwareModel(TransformerModel):
    def __init__(self, *args):
        super().__init__(*args)
        self.language_bias = torch.nn.Parameter(torch.zeros(5))

    def forward(self, src_tokens, src_lengths, prev_output_tokens, src_lang_id):
        logits, extra = super().forward(src_tokens, src_lengths, prev_output_tokens)
        return logits * (1 + self.language_bias[src_lang_id, None]), extra


register_model_architecture("language_aware", "language_aware_tiny")(tiny_architecture)


@register_tokenizer("shouting", dataclass=FairseqDataclass)
class Shouting:
    def __init__(self, cfg):
        self.encode, self.decode = str.lower, str.upper
