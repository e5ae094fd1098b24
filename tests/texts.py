"""Small corpora of text, and SentencePiece models for them."""

import random
from pathlib import Path

import sentencepiece

SYLLABLES = {
    "en": ["the", "ing", "o", "an", "st", "er", '"', "wh"],
    "de": ["sch", "ü", "ein", "ß", "ge", "ung", "ä", "ch"],
    "fr": ["é", "le", "ç", "ou", "qu", "ent", "l'", "à"],
}
TEXT_PAIRS = "en-de,en-fr"


def lines_in(language, count, seed=0):
    draw, lengths = random.Random(f"{language}{seed}"), random.Random(seed)
    return [
        " ".join(
            "".join(draw.choices(SYLLABLES[language], k=draw.randint(1, 3)))
            for _ in range(lengths.randint(1, 8))
        )
        for _ in range(count)
    ]


def write_lines(path, lines):
    Path(path).write_bytes("".join(f"{line}\n" for line in lines).encode())


def read_lines(path):
    return Path(path).read_bytes().decode().split("\n")[:-1]


def write_texts(folder):
    """With unigram.model and bpe.model beside the text."""
    for target, rows in (("de", 300), ("fr", 100)):
        for split, count in (("train", rows), ("valid", 20), ("test", 12)):
            for language in ("en", target):
                lines = lines_in(language, count, rows + count)
                write_lines(folder / f"{split}.en-{target}.{language}", lines)
    for kind in ("unigram", "bpe"):
        sentencepiece.SentencePieceTrainer.train(
            input=sorted(map(str, folder.glob("train.*"))),
            model_prefix=str(folder / kind),
            model_type=kind,
            vocab_size=70,
            hard_vocab_limit=False,
            character_coverage=1.0,
            minloglevel=2,
        )
    return folder


def pieces(folder, kind="unigram"):
    return ["--bpe", "sentencepiece", "--sentencepiece-model", Path(folder) / f"{kind}.model"]
