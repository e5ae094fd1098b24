import multiprocessing
import os
import signal
import time

import pytest
from fairseq.data.indexed_dataset import MMapIndexedDataset

from fairseq_ext.corpora import all_cores, text_cache
from fairseq_ext.corpora.encoders import PieceEncoder, Symbols, WordEncoder
from fairseq_ext.corpora.piece_models import load_piece_model
from fairseq_ext.corpora.text_cache import cached_text
from fairseq_ext.errors import InputError
from fairseq_ext.mix.spec import TextFile
from tests.texts import lines_in, write_lines

SYMBOLS = Symbols({str(number): number for number in range(4, 1000)}, unknown=3, end=2)
FORK = multiprocessing.get_context("fork")
LINES = 60_000


@pytest.fixture
def file(tmp_path, monkeypatch):
    """Large enough for several workers."""
    monkeypatch.setattr(all_cores, "usable_cores", lambda: 2)
    write_lines(tmp_path / "text", (f"{4 + n % 996} 5 6 7 8 9 x" for n in range(LINES)))
    return TextFile(str(tmp_path / "text"))


def assert_whole(text):
    assert text.rows.values.reshape(LINES, 8)[:, 0].tolist() == [4 + n % 996 for n in range(LINES)]
    assert (text.counts.tokens, text.counts.unknown) == (7 * LINES, LINES)


def test_fairseq_reads_an_entry(file):
    text = cached_text(file, WordEncoder(SYMBOLS))
    assert_whole(text)
    stock = MMapIndexedDataset(text.rows.location)
    assert len(stock) == LINES
    assert stock[LINES - 1].tolist() == [4 + (LINES - 1) % 996, 5, 6, 7, 8, 9, 3, 2]


@pytest.mark.parametrize("name", ["unigram", "bpe"])
def test_a_lone_line_gets_the_ids_that_many_do(texts, name):
    model = load_piece_model(str(texts / f"{name}.model"))
    pieces = ["\N{SNOWMAN}", *model.id_to_piece(list(range(3, len(model) - 5)))]
    encoder = PieceEncoder(model, Symbols(dict(zip(pieces, range(4, 9999))), unknown=3, end=2))
    lines = [*lines_in("de", 50), "", " a\tb\u2028c\x85d ", "\N{SNOWMAN} \N{COMET}", "<unk> </s>"]
    alone = [number for line in lines for number in (*encoder.unframed(line), 2)]
    assert alone == encoder.encode(lines)[0].values.tolist()


def test_an_entry_is_keyed_by_the_text_the_tokenizer_and_the_dictionary(tmp_path, cache):
    calls, path = [], tmp_path / "text"

    def ids(symbols=SYMBOLS, key=None):
        encoder = WordEncoder(symbols, [lambda line: calls.append(line) or line], key)
        return cached_text(TextFile(str(path)), encoder).rows[0].tolist()

    write_lines(path, ["5"])
    assert (ids(), ids(), len(calls)) == ([5, 2], [5, 2], 1)
    status = path.stat()
    write_lines(path, ["6"])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert ids() == [6, 2]
    assert len(list(cache.glob("text/*/*.bin"))) == 1
    assert ids(Symbols({"6": 9}, 3, 2)) == [9, 2]
    assert (ids(key="other"), len(calls)) == ([6, 2], 4)


@pytest.mark.parametrize("suffix", ["bin", "idx", "json"])
def test_a_damaged_entry_is_made_again(file, cache, suffix):
    cached_text(file, WordEncoder(SYMBOLS))
    os.truncate(next(cache.glob(f"text/*/*.{suffix}")), 10)
    assert_whole(cached_text(file, WordEncoder(SYMBOLS)))


def test_a_killed_run_leaves_neither_an_entry_nor_a_held_lock(file):
    reached = FORK.Event()

    def stall(line):
        if line.startswith("999"):
            reached.set()
            time.sleep(100)
        return line

    run = FORK.Process(target=cached_text, args=(file, WordEncoder(SYMBOLS, [stall])))
    run.start()
    assert reached.wait(30)
    os.kill(run.pid, signal.SIGKILL)
    assert_whole(cached_text(file, WordEncoder(SYMBOLS)))


def test_ranks_that_start_together_tokenize_once(file, monkeypatch):
    writes, write = FORK.Value("i", 0), text_cache._write

    def counted(*arguments):
        with writes.get_lock():
            writes.value += 1
        return write(*arguments)

    monkeypatch.setattr(text_cache, "_write", counted)
    ranks = [
        FORK.Process(target=lambda: assert_whole(cached_text(file, WordEncoder(SYMBOLS))))
        for _ in range(3)
    ]
    for step in ("start", "join"):
        for rank in ranks:
            getattr(rank, step)()
    assert ([rank.exitcode for rank in ranks], writes.value) == ([0, 0, 0], 1)


def test_a_workers_error_has_the_line_in_the_whole_file(file, cache):
    with open(file.path, "ab") as text:  # noqa: PTH123
        text.write(b"5\n\xff\n")
    with pytest.raises(InputError, match=f"line {LINES + 2}: not UTF-8"):
        cached_text(file, WordEncoder(SYMBOLS))
    assert not list(cache.glob("text/*/*"))


def test_a_cache_that_cannot_be_written_is_explained(file, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", file.path)
    with pytest.raises(InputError, match="set XDG_CACHE_HOME"):
        cached_text(file, WordEncoder(SYMBOLS))
