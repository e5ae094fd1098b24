"""Varied parallel text: words of many scripts and lengths, with the frequencies of real ones."""

from pathlib import Path

import numpy as np
import sentencepiece

WORDS = 400_000
BATCH = 50_000
ALPHABETS = [
    ("bcdfghklmnprstvwxyz", "aeiou"),
    ("bcdfghjklmnprstvzßčřšž", "aeiouäöüéàí"),
]
RARE_ALPHABETS = [("бвгдзклмнпрст", "аеиоуыя"), ("βγδκλμνπρστ", "αεηιοω")]
MARKS = [",", ",", ",", ".", ":", ")", "?", "”"]


def lexicon(alphabet: tuple[str, str], random: np.random.Generator) -> np.ndarray:
    """Commonest first. Rarer words are longer, and are made of common stems and endings."""

    def morphemes(letters: tuple[str, str], count: int) -> list[str]:
        return [
            "".join(letters[n % 2][int(u**2 * len(letters[n % 2]))] for n, u in enumerate(draws))
            for draws in (random.random(random.integers(2, 6)) for _ in range(count))
        ]

    stems = morphemes(alphabet, 9000) + [m for a in RARE_ALPHABETS for m in morphemes(a, 500)]
    picks = (random.random((WORDS, 3)) ** 2 * len(stems)).astype(int).tolist()
    words = []
    for rank, (numbers, kind) in enumerate(zip(picks, random.random(WORDS))):
        word = "".join(stems[n] for n in numbers[: 1 + (rank > 1000) + (rank > 50_000)])
        if kind < 0.02:
            word = str(numbers[0])
        elif kind < 0.15:
            word = word.capitalize()
        elif kind < 0.25:
            word += MARKS[numbers[0] % len(MARKS)]
        words.append(word)
    return np.array(words, dtype=object)


def write_text(folder: Path, lines: int, seed: int) -> tuple[Path, Path]:
    """Words follow Zipf's law, and lengths are log-normal with a median of 18 words."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    base = random.lognormal(np.log(18), 0.55, lines)
    shares = np.cumsum(1 / (np.arange(WORDS) + 2.7) ** 1.05)
    paths = folder / "train.en-de.en", folder / "train.en-de.de"
    for path, alphabet in zip(paths, ALPHABETS):
        words = lexicon(alphabet, random)
        lengths = np.clip(base * random.lognormal(0, 0.1, lines), 1, 150).astype(int)
        with path.open("w", encoding="utf-8") as file:
            for start in range(0, lines, BATCH):
                ends = np.cumsum(lengths[start : start + BATCH]).tolist()
                drawn = words[
                    np.searchsorted(shares, random.random(ends[-1]) * shares[-1])
                ].tolist()
                file.writelines(" ".join(drawn[a:b]) + ".\n" for a, b in zip([0, *ends], ends))
    return paths


def train_model(folder: Path, paths, model_type: str) -> Path:
    """Up to 32,000 pieces, from the first 50,000 lines of each file."""

    def sample():
        for path in paths:
            with Path(path).open(encoding="utf-8") as file:
                yield from (line for _, line in zip(range(50_000), file))

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sample(),
        model_prefix=str(Path(folder) / model_type),
        model_type=model_type,
        vocab_size=32_000,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    return Path(folder) / f"{model_type}.model"
