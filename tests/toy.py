"""A word-for-word translation job that a tiny model learns in seconds."""

import random

import sentencepiece

from tests.commands import train
from tests.texts import pieces, write_lines

WORDS = {
    "en": ["one", "two", "three", "four", "five", "six"],
    "de": ["eins", "zwei", "drei", "vier", "fünf", "sechs"],
    "fr": ["un", "deux", "trois", "quatre", "cinq", "sept"],
    "nl": ["zwei", "eins", "vier", "drei", "sechs", "fünf"],
}
TOY_PAIRS = "en-de,en-fr,de-en"
TOKENS = ["--encoder-langtok", "src", "--decoder-langtok"]
LEARNER = [
    *("--encoder-layers", 1, "--encoder-embed-dim", 32, "--share-all-embeddings", "--dropout", 0),
    *("--encoder-normalize-before", "--decoder-normalize-before", "--lr", 0.01),
    *("--no-scale-embedding", "--max-tokens", 400, "--adam-betas", "(0.9,0.98)", "--clip-norm", 1),
    *("--lr-scheduler", "inverse_sqrt", "--warmup-updates", 30, "--validate-interval", 100),
    *("--save-interval", 100, "--encoder-learned-pos", "--decoder-learned-pos"),
]


def sentences(language, count, seed=0):
    draw = random.Random(seed)
    return [" ".join(draw.sample(WORDS[language], draw.randint(1, 4))) for _ in range(count)]


def write_toy_pair(folder, pair):
    for seed, (split, count) in enumerate((("train", 1000), ("valid", 30), ("test", 20))):
        for language in pair.split("-"):
            write_lines(folder / f"{split}.{pair}.{language}", sentences(language, count, seed))


def train_toy(folder):
    """The text is in the folder, with word.model and checkpoint_last.pt."""
    for pair in ("en-de", "en-fr"):
        write_toy_pair(folder, pair)
    sentencepiece.SentencePieceTrainer.train(
        input=sorted(map(str, folder.glob("train.*"))),
        model_prefix=str(folder / "word"),
        model_type="word",
        vocab_size=21,
        minloglevel=2,
    )
    flags = [*pieces(folder, "word"), *TOKENS, "--max-update", 500, "--max-source-positions", 40]
    train(folder, folder, *flags, pairs=TOY_PAIRS, model=LEARNER)
    return folder
