"""Corpora from a YAML mix file."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from fairseq_ext.errors import InputError, raise_all
from fairseq_ext.mix.direction import MONOLINGUAL, Direction, parse_direction
from fairseq_ext.mix.schedule import parse_schedule
from fairseq_ext.mix.spec import MAIN, CorpusSpec, TextFile
from fairseq_ext.text_files import read_text

KEYS = ("name", "direction", "path", "files", "weight", "tag")
LARGEST_MIX_FILE = 2**24


def is_mix_file(data: str) -> bool:
    return data.lower().endswith((".yaml", ".yml"))


def read_mix_file(
    path: str, languages_in: Callable[[str], Collection[str]], default: Direction | None = None
) -> list[CorpusSpec]:
    """`languages_in` gives the languages known for a folder, to split pairs like `en-pt-BR`."""
    return _MixFile(path, languages_in, default).corpora()


class _MixFile:
    """Reads YAML's nodes and not its values, for their lines, and so that `no` stays Norwegian."""

    def __init__(
        self, path: str, languages_in: Callable[[str], Collection[str]], default: Direction | None
    ) -> None:
        self._path, self._languages_in, self._default = path, languages_in, default
        self._faults: list[tuple[int, str]] = []

    def corpora(self) -> list[CorpusSpec]:
        root = self._root()
        listing = self._mapping(root, ("corpora",)).get("corpora")
        entries = listing.value if isinstance(listing, yaml.SequenceNode) else []
        if not entries:
            self._fault(listing or root, "expected `corpora:` with a list of corpora under it")
        found: dict[str, CorpusSpec] = {}
        entries = [(entry, self._mapping(entry, KEYS)) for entry in entries]
        weighted = any("weight" in fields for _, fields in entries)
        for entry, fields in entries:
            if not isinstance(entry, yaml.MappingNode):
                continue
            place = "files" if "files" in fields else "path"
            if "files" in fields and "path" in fields:
                self._fault(entry, "this corpus has both a path and files; keep one")
            for key in ("direction", place, "weight")[bool(self._default) : 2 + weighted]:
                if key not in fields:
                    hint = {"weight": " (other corpora have one)", "path": " or files"}.get(key, "")
                    self._fault(entry, f"this corpus has no {key}{hint}")
            for corpus in self._corpora_of(fields):
                if found.setdefault(corpus.name, corpus) is not corpus:
                    self._fault(entry, f"{corpus.name} is listed twice; give one another name")
        raise_all(
            (f"{self._path}, line {line}: {fault}" for line, fault in sorted(self._faults)),
            "cannot use the mix file",
        )
        return list(found.values())

    def _root(self) -> yaml.Node:
        text = read_text(self._path)
        if len(text) > LARGEST_MIX_FILE:
            raise InputError(f"{self._path}: larger than the limit of {LARGEST_MIX_FILE >> 20} MB")
        try:
            root = yaml.compose(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            cause = getattr(error, "problem", error)
            raise InputError(
                f"{self._path}, line {mark.line + 1 if mark else 1}: {cause}"
            ) from None
        if root is None:
            raise InputError(f"{self._path}: the mix file is empty")
        return root

    def _corpora_of(self, fields: dict[str, yaml.Node]) -> list[CorpusSpec]:
        name, tag = self._word(fields.get("name")), self._word(fields.get("tag"))
        weight = self._parsed(
            fields.get("weight"),
            lambda node: parse_schedule(self._number_or_mapping(node), "weight", zero_allowed=True),
        )
        folders = tuple(
            filter(None, (self._parsed(node, self._folder) for node in self._items(fields, "path")))
        )
        if "files" in fields:
            folders = (str(Path(self._path).parent),)
        known = self._languages_in(folders[0]) if folders else ()
        directions = [
            self._parsed(node, lambda node: parse_direction(_text(node), known))
            for node in self._items(fields, "direction")
        ] or [self._default]
        corpora = [
            CorpusSpec(name or MAIN, each, folders, weight, tag) for each in directions if each
        ]
        return (
            self._with_files(corpora, fields["files"]) if "files" in fields and corpora else corpora
        )

    def _with_files(self, corpora: list[CorpusSpec], node: yaml.Node) -> list[CorpusSpec]:
        """The sides are in the order of the first direction."""
        first = corpora[0].direction
        if any(corpus.direction not in (first, first.reversed) for corpus in corpora):
            self._fault(node, f"these files hold {first} and {first.reversed}, and no more")
        splits = (
            self._mapping(node, None) if isinstance(node, yaml.MappingNode) else {"train": node}
        )
        files = [
            (split, sides)
            for split, named in splits.items()
            if (sides := self._parsed(named, lambda named: self._sides(named, first)))
        ]
        if not splits:
            self._fault(node, "expected files under it")
        backwards = [(split, sides[::-1]) for split, sides in files if len(sides) == 2]
        return [
            replace(corpus, files=tuple(files if corpus.direction == first else backwards))
            for corpus in corpora
        ]

    def _sides(self, node: yaml.Node, direction: Direction) -> tuple[TextFile, ...]:
        listed = isinstance(node, yaml.SequenceNode)
        paths = [
            self._located(each, "file", Path.is_file) for each in (node.value if listed else [node])
        ]
        if not 1 <= len(paths) <= (1 if direction == MONOLINGUAL else 2):
            raise InputError(f"expected one file for each side, got {len(paths)}")
        if listed or direction == MONOLINGUAL:
            return tuple(TextFile(path, None, each) for path, each in zip(paths, direction))
        return tuple(TextFile(paths[0], column, each) for column, each in enumerate(direction))

    def _folder(self, node: yaml.Node) -> str:
        return self._located(node, "folder", Path.is_dir)

    def _located(self, node: yaml.Node, kind: str, exists: Callable[[Path], bool]) -> str:
        path = Path(self._path).parent / Path(_text(node)).expanduser()
        if not exists(path):
            hint = "; name text files with `files:`" if path.is_file() else ""
            raise InputError(f"there is no {kind} {path}{hint}")
        return str(path)

    def _word(self, node: yaml.Node | None) -> str | None:
        word = self._parsed(node, _text)
        if node is not None and word is not None and len(word.split()) != 1:
            self._fault(node, f"expected one word, got {word!r}")
        return word

    def _number_or_mapping(self, node: yaml.Node) -> Any:
        if not isinstance(node, yaml.MappingNode):
            return _text(node)
        return {epoch: _text(value) for epoch, value in self._mapping(node, None).items()}

    def _items(self, fields: dict[str, yaml.Node], key: str) -> list[yaml.Node]:
        node = fields.get(key)
        if isinstance(node, yaml.SequenceNode) and node.value:
            return node.value
        return [] if node is None else [node]

    def _mapping(self, node: yaml.Node, keys: tuple[str, ...] | None) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            self._fault(node, "expected lines of `key: value`")
            return {}
        fields = {}
        for key_node, value in node.value:
            key = self._parsed(key_node, _text)
            if key in fields:
                self._fault(key_node, f"{key} is given twice")
            elif keys is not None and key not in keys:
                self._fault(key_node, f"unknown key {key!r}; the keys are {', '.join(keys)}")
            else:
                fields[key] = value
        return fields

    def _parsed(self, node: yaml.Node | None, parse: Callable[[yaml.Node], Any]) -> Any:
        if node is None:
            return None
        try:
            return parse(node)
        except InputError as error:
            self._fault(node, str(error))
            return None

    def _fault(self, node: yaml.Node, cause: str) -> None:
        self._faults.append((node.start_mark.line + 1, cause))


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError("expected one value; put it in quotes if it has brackets")
    if not node.value.strip():
        raise InputError("the value is missing")
    return node.value.strip()
