"""`fairseq-ext vocab`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.mix.values import parse_number

SUMMARY = "train one SentencePiece model on a mix's text, and write its fairseq dictionary"


def add_command(commands: Any) -> None:
    parser = commands.add_parser("vocab", help=SUMMARY, description=SUMMARY)
    parser.add_argument("data", help="a folder of text, shards as dir1:dir2, or a mix file")
    parser.add_argument("prefix", help="it writes PREFIX.model and PREFIX.dict.txt")
    parser.add_argument("--lang-pairs", help="the directions in the folder (default: monolingual)")
    parser.add_argument("--langs", help="the languages, if a pair like en-pt-BR needs them")
    parser.add_argument("--train-subset", default="train", help="default: %(default)s")
    parser.add_argument("--size", type=int, default=32_000, help="default: %(default)s pieces")
    parser.add_argument("--model-type", choices=["unigram", "bpe"], default="unigram")
    parser.add_argument(
        "--temperature",
        default=5,
        help="a language's share is its lines to the power 1 / this (default: %(default)s)",
    )
    parser.add_argument(
        "--sentences", type=int, default=2_000_000, help="learn from at most %(default)s lines"
    )
    parser.add_argument("--character-coverage", type=float, default=0.9999, help="%(default)s")
    parser.add_argument("--byte-fallback", action="store_true", help="spell rare letters in bytes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--overwrite", action="store_true", help="replace a model that exists")
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_ext.corpora import piece_models
    from fairseq_ext.corpora.balanced_text import BalancedText, training_text
    from fairseq_ext.tables import table

    model_file, dictionary_file = Path(f"{args.prefix}.model"), Path(f"{args.prefix}.dict.txt")
    for path in (model_file, dictionary_file):
        if path.exists() and not args.overwrite:
            raise InputError(f"{path} exists; pass --overwrite to replace it")
    if min(args.size, args.sentences) < 1 or not 0.98 <= args.character_coverage <= 1:
        raise InputError("--size and --sentences start at 1, and --character-coverage is 0.98 to 1")
    temperature = parse_number(args.temperature, "--temperature", zero_allowed=False)
    files = training_text(_corpora(args), args.train_subset)
    text = BalancedText(files, temperature, args.sentences, args.seed)
    model_file.parent.mkdir(parents=True, exist_ok=True)
    content = piece_models.train_piece_model(
        text.counted_lines(),
        args.size,
        args.model_type,
        args.character_coverage,
        args.byte_fallback,
    )
    pieces = piece_models.ordinary_pieces(piece_models.piece_model(content))
    model_file.write_bytes(content)
    dictionary_file.write_text("".join(f"{piece} 1\n" for piece in pieces), encoding="utf-8")
    rows = [
        [language or "text", f"{lines:,}", f"{text.draws[language] / sum(text.draws.values()):.1%}"]
        for language, lines in text.lines.items()
    ]
    print(table(["language", "lines", "share"], rows))
    print(f"{model_file} and {dictionary_file}: {len(pieces):,} pieces and 4 special symbols")


def _corpora(args: Namespace) -> list[Any]:
    from fairseq_ext.mix.direction import MONOLINGUAL
    from fairseq_ext.mix.from_flags import corpora_of_pairs, parse_folders
    from fairseq_ext.mix.mix_file import is_mix_file, read_mix_file
    from fairseq_ext.mix.spec import MAIN, CorpusSpec
    from fairseq_ext.mix.values import list_entries

    languages = [name for name, _ in list_entries(args.langs, "--langs")] if args.langs else []
    if is_mix_file(args.data):
        if args.lang_pairs:
            raise InputError("a mix file lists the corpora, so leave out --lang-pairs")
        return read_mix_file(args.data, lambda folder: languages, MONOLINGUAL)
    folders = parse_folders(args.data)
    if args.lang_pairs:
        return corpora_of_pairs(MAIN, args.lang_pairs, "--lang-pairs", folders, languages)
    return [CorpusSpec(MAIN, MONOLINGUAL, folders)]
