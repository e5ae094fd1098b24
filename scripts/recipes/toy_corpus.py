"""Writes sentences from a small grammar in English, German and French, with skewed sizes."""

import random
import sys
from pathlib import Path

LANGUAGES = ("en", "de", "fr")
NUMBERS = ["two zwei deux", "three drei trois", "four vier quatre", "five fünf cinq"]
# French nouns are followed by their gender, which the colours agree with.
ANIMALS = [
    "dogs Hunde chiens m",
    "cats Katzen chats m",
    "cows Kühe vaches f",
    "goats Ziegen chèvres f",
]
THINGS = [
    "books Bücher livres m",
    "boats Boote bateaux m",
    "doors Türen portes f",
    "flowers Blumen fleurs f",
]
COLOURS = ["black schwarze noirs noires", "white weiße blancs blanches", "green grüne verts vertes"]
VERBS = [
    "see sehen voient",
    "find finden trouvent",
    "want wollen veulent",
    "hide verstecken cachent",
]
PLACES = ["in the garden,im Garten,dans le jardin", "at the lake,am See,au lac", ",,"]
TRAINING_ROWS = {"de": 4000, "fr": 1500}


def noun_phrase(nouns: list[str], draw: random.Random) -> list[str]:
    number, noun = draw.choice(NUMBERS).split(), draw.choice(nouns).split()
    colour = draw.choice(COLOURS).split() if draw.random() < 0.7 else [""] * 4
    return [
        f"{number[0]} {colour[0]} {noun[0]}",
        f"{number[1]} {colour[1]} {noun[1]}",
        f"{number[2]} {noun[2]} {colour[2 if noun[3] == 'm' else 3]}",
    ]


def sentence(draw: random.Random) -> tuple[str, ...]:
    """The same sentence in each language."""
    subject, verb = noun_phrase(ANIMALS, draw), draw.choice(VERBS).split()
    parts = zip(subject, verb, noun_phrase(THINGS, draw), draw.choice(PLACES).split(","))
    return tuple(" ".join(" ".join(words).split()) for words in parts)


def write_corpus(folder: Path) -> None:
    draw = random.Random(1)
    unseen = iter(dict.fromkeys(sentence(draw) for _ in range(10_000)))
    folder.mkdir(parents=True, exist_ok=True)
    for target, training_rows in TRAINING_ROWS.items():
        for split, rows in (("train", training_rows), ("valid", 100), ("test", 100)):
            sentences = [next(unseen) for _ in range(rows)]
            for language in ("en", target):
                lines = "".join(f"{each[LANGUAGES.index(language)]}\n" for each in sentences)
                (folder / f"{split}.en-{target}.{language}").write_text(lines, encoding="utf-8")


if __name__ == "__main__":
    write_corpus(Path(sys.argv[1]))
