"""BLEU and chrF++, by sacreBLEU."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from fairseq_ext.errors import InputError

# By the first part of a code such as zh-TW, ja_XX or kor_Hang.
BLEU_TOKENIZERS = {
    **dict.fromkeys(("zh", "zho", "chi", "cmn", "yue"), "zh"),
    **dict.fromkeys(("ja", "jp", "jpn"), "ja-mecab"),
    **dict.fromkeys(("ko", "kor"), "ko-mecab"),
}


@dataclass(frozen=True)
class Scores:
    sentences: int
    bleu: float
    chrf: float
    bleu_signature: str
    chrf_signature: str


class Scorer:
    """For one target language. It is made before decoding, so that a missing tokenizer is known."""

    def __init__(self, language: str, tokenized: bool = False) -> None:
        name = (
            "none"
            if tokenized
            else BLEU_TOKENIZERS.get(re.split("[-_]", language.lower())[0], "13a")
        )
        try:
            self._bleu = BLEU(tokenize=name, force=tokenized)
        except RuntimeError:
            raise InputError(
                f"BLEU in {language} needs {name}: pip install 'sacrebleu[{name[:2]}]'"
            ) from None
        self._chrf = CHRF(word_order=2)

    def score(self, translations: Sequence[str], references: Sequence[str]) -> Scores:
        metrics = self._bleu, self._chrf
        bleu, chrf = (metric.corpus_score(translations, [references]).score for metric in metrics)
        signatures = (str(metric.get_signature()) for metric in metrics)
        return Scores(len(translations), bleu, chrf, *signatures)
