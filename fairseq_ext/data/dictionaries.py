"""Loads fairseq dictionaries, and makes sure that those which must agree do."""

import io
import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from fairseq.data import Dictionary

from fairseq_ext.corpora.discovery import Folders
from fairseq_ext.corpora.piece_models import FAIRSEQ_SPECIALS
from fairseq_ext.errors import InputError
from fairseq_ext.text_files import read_text

logger = logging.getLogger(__name__)


def dictionary_of(symbols: Iterable[str]) -> Dictionary:
    """fairseq's special symbols, and then these."""
    dictionary = Dictionary()
    for symbol in symbols:
        dictionary.add_symbol(symbol, overwrite=True)
    return dictionary


def pair_of(sides: Sequence[Sequence[str]]) -> list[Dictionary]:
    """From the source's and the target's symbols. If they are the same, so is the dictionary."""
    first = dictionary_of(sides[0][len(FAIRSEQ_SPECIALS) :])
    return [first, first if sides[0] == sides[1] else dictionary_of(sides[1][first.nspecial :])]


def load_dictionary(path: str) -> Dictionary:
    dictionary, text = Dictionary(), read_text(path).rstrip()
    if not text:
        raise InputError(f"{path}: the dictionary is empty")
    try:
        dictionary.add_from_file(io.StringIO(text))
    except (ValueError, RuntimeError) as error:
        line = len(dictionary) - dictionary.nspecial
        found = text.split("\n")[line][:100]
        cause = "repeats a symbol" if isinstance(error, RuntimeError) else "is not `symbol count`"
        if found.split()[:1] and found.split()[0] in FAIRSEQ_SPECIALS:
            cause = (
                "lists a special symbol, which fairseq adds itself as id 0 to 3; remove the line"
            )
        raise InputError(f"{path}, line {line + 1}: {found!r} {cause}") from None
    for symbol in FAIRSEQ_SPECIALS:
        if (number := dictionary.index(symbol)) >= dictionary.nspecial:
            logger.warning(
                f"{path}, line {number - dictionary.nspecial + 1}: {symbol} is listed again, and "
                f"takes id {number} as in fairseq; all later symbols have ids one higher for it"
            )
    return dictionary


def load_shared_dictionary(paths: Iterable[str], load: Callable[[str], Dictionary]) -> Dictionary:
    """The one dictionary that all these files hold. Their counts may differ."""
    first, *others = dict.fromkeys(paths)
    dictionary, known_texts = load(first), {read_text(first)}
    for path in others:
        text = read_text(path)
        if text in known_texts:
            continue
        known_texts.add(text)
        pairs = zip_longest(dictionary.symbols, load(path).symbols)
        for number, symbols in enumerate(pairs, start=1 - dictionary.nspecial):
            if symbols[0] != symbols[1]:
                ours, theirs = (repr(symbol) if symbol else "nothing" for symbol in symbols)
                raise InputError(
                    f"the dictionaries {first} and {path} differ: line {number} has {ours} in one "
                    f"and {theirs} in the other; binarize all corpora with one dictionary"
                )
    return dictionary


def check_begins(symbols: Sequence[str], path: str, fewest: int = 0) -> None:
    """The file must have the first of a checkpoint's symbols, and at least so many."""
    listed = load_dictionary(path).symbols
    for number, pair in enumerate(
        zip_longest(listed, symbols[: max(len(listed), fewest)]), start=-3
    ):
        if pair[0] != pair[1]:
            here, trained = (repr(symbol) if symbol else "nothing" for symbol in pair)
            raise InputError(
                f"{path}, line {number}: it has {here}, and the checkpoint has {trained}"
            )


def check_folder(symbols: Sequence[str], folder: str, language: str, listings: Folders) -> None:
    """Binarized data must have a checkpoint's ids."""
    if f"dict.{language}.txt" in listings.names(folder) and listings.has_binarized(
        folder, language
    ):
        check_begins(symbols, f"{folder}/dict.{language}.txt")


def check_same_ids(dictionary: Dictionary, saved: Sequence[str], checkpoint: str) -> None:
    """Or a resumed run would give one symbol another's embedding. Loading compares sizes."""
    for number, (now, then) in enumerate(zip(dictionary.symbols, saved)):
        if now != then and len(dictionary) == len(saved):
            raise InputError(
                f"id {number} is {then!r} in {checkpoint}, and {now!r} here. Resume with the same "
                "dictionary and languages, or start from it with --finetune-from-model"
            )


def dictionary_in_folders(folders: Sequence[str], name: str, hint: str = "") -> Dictionary:
    """The dictionary of this name, from all the folders that have it."""
    listings = Folders()
    paths = [f"{folder}/{name}" for folder in folders if name in listings.names(folder)]
    if not paths:
        raise InputError(f"there is no {name} in {folders[0]}{hint}")
    return load_shared_dictionary(paths, load_dictionary)
