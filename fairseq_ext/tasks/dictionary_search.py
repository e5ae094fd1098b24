"""Finds a translation run's dictionaries: in flags, data folders, a checkpoint or a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fairseq.data import Dictionary

from fairseq_ext.corpora.discovery import Folders
from fairseq_ext.data import dictionaries
from fairseq_ext.errors import raise_all
from fairseq_ext.mix.spec import CorpusSpec
from fairseq_ext.mix.token_settings import TokenSettings
from fairseq_ext.tasks.multi_simple_epoch_config import MultiSimpleEpochConfig
from fairseq_ext.tasks.saved_run import SavedRun
from fairseq_ext.tasks.text_options import implied_dictionary
from fairseq_ext.tasks.vocabulary import Vocabulary
from fairseq_ext.text_files import read_text
from fairseq_ext.tokenizers import Tokenizers

MISSING = "these dictionaries are missing (or name one with --fixed-dictionary"


@dataclass
class DictionarySearch:
    cfg: MultiSimpleEpochConfig
    corpora: Sequence[CorpusSpec]
    folders: Folders
    load: Callable[[str], Dictionary]
    _loaded: dict[str, Dictionary] = field(default_factory=dict)

    def vocabulary(
        self, tokens: TokenSettings, tokenizers: Tokenizers, origin: SavedRun | None
    ) -> Vocabulary:
        """Text needs no dictionary of its own: it takes that of the other corpora, if any."""
        trained = origin.description if origin else None
        if self.cfg.path and trained and trained.symbols:
            for side, symbols in enumerate(trained.symbols):
                if named := self._named(side):
                    dictionaries.check_begins(symbols, named, trained.stored_sizes[side])
            return Vocabulary(tokens, dictionaries.pair_of(trained.symbols), trained.stored_sizes)

        sides, absent, needed = zip(*map(self._files, (0, 1)))
        if (
            not any(sides)
            and origin
            and (files := origin.dictionary_files())
            and not origin.symbols
        ):
            sides = tuple([file] for file in files)
        elif origin and self.cfg.path:
            heading = f"{origin.path} holds no dictionary, and {MISSING})"
            raise_all((path for each in needed for path in each), heading)
            raise_all(
                (path for found, each in zip(sides, absent) if not found for path in each), heading
            )
        else:
            raise_all((path for each in needed for path in each), f"{MISSING})")
            if not any(sides) and (implied := self._implied(tokenizers, origin)):
                return Vocabulary(tokens, implied)
            raise_all(
                (path for found, each in zip(sides, absent) if not found for path in each),
                f"{MISSING}, or take it from a model with --bpe sentencepiece)",
            )
        shared = [dictionaries.load_shared_dictionary(paths, self._load_once) for paths in sides]
        return Vocabulary(tokens, shared)

    def check_data(self, vocabulary: Vocabulary) -> None:
        """Binarized data must have the ids of the checkpoint's dictionary."""
        for side, dictionary in enumerate(vocabulary.dictionaries):
            for corpus in () if self._named(side) else self.corpora:
                for folder in corpus.folders:
                    dictionaries.check_folder(
                        dictionary.symbols, folder, corpus.direction[side], self.folders
                    )

    def _implied(self, tokenizers: Tokenizers, origin: SavedRun | None) -> list[Dictionary] | None:
        """A fine-tuned model keeps its dictionary, unless it gets another SentencePiece model."""
        trained, model = origin and origin.description, tokenizers.piece_model
        if trained and trained.symbols:
            old = trained.steps.piece_model
            if model is None or old is None or old == model.serialized_model_proto():
                return dictionaries.pair_of(
                    [each[:size] for each, size in zip(trained.symbols, trained.stored_sizes)]
                )
        elif origin:
            return None
        implied = implied_dictionary(tokenizers)
        return None if implied is None else [implied, implied]

    def _named(self, side: int) -> str | None:
        return (self.cfg.source_dict, self.cfg.target_dict)[side] or self.cfg.fixed_dictionary

    def _files(self, side: int) -> tuple[list[str], list[str], list[str]]:
        """Those that were found, those that were not, and of these the ones that ids depend on."""
        if named := self._named(side):
            return [named], [], []
        places: dict[str, dict[str, None]] = {}
        for corpus in self.corpora:
            places.setdefault(corpus.direction[side], {}).update(dict.fromkeys(corpus.folders))
        found, absent, needed = [], [], []
        for language, folders in places.items():
            name = f"dict.{language}.txt"
            paths = [f"{folder}/{name}" for folder in folders if name in self.folders.names(folder)]
            found += paths
            if not paths:
                absent.append(f"{next(iter(folders))}/{name}")
                if any(self.folders.has_binarized(folder, language) for folder in folders):
                    needed.append(absent[-1])
        return found, absent, needed

    def _load_once(self, path: str) -> Dictionary:
        text = read_text(path)
        if text not in self._loaded:
            self._loaded[text] = self.load(path)
        return self._loaded[text]
