import gzip
import itertools
import multiprocessing
import pickle
import random
from collections import Counter
from types import SimpleNamespace

import pytest
import sentencepiece
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from fairseq_ext.data import (
    BOS,
    EOS,
    PAD,
    UNK,
    BucketingSampler,
    DistributedSampler,
    LazyParallelDataset,
    ParallelDataset,
    RawTextDataset,
    SentencePieceTokenizer,
    ShardingSampler,
    StaticDistributedSampler,
    SyntheticDataset,
    TextDataset,
    build_collate_fn,
)
from fairseq_ext.data.gnmt.sides import Side
from fairseq_ext.errors import InputError
from tests.examples import blocks

PAIRED = [ParallelDataset, LazyParallelDataset]
OPTIONS = {"shard_size": 3, "num_buckets": 4}


class Letters:
    """A foreign tokenizer, whose tokens are not words."""

    def segment(self, line):
        return [BOS, *(ord(letter) + 4 for letter in line), EOS]

    def tokenize(self, line):
        return torch.tensor(self.segment(line))


def sentences(count, seed):
    draw = random.Random(seed)
    words = ["".join(draw.choices("abcdeßü", k=draw.randint(1, 5))) for _ in range(40)]
    return [" ".join(draw.choices(words, k=draw.randint(0, 9))) for _ in range(count)]


SOURCE, TARGET = sentences(203, 1), sentences(203, 2)


def write(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def train_model(path, **options):
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(SOURCE + TARGET),
            model_writer=file,
            vocab_size=40,
            minloglevel=2,
            num_threads=1,
            **options,
        )
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gnmt")
    for name, lines in (("train.en", SOURCE), ("train.de", TARGET), ("test.en", SOURCE[:70])):
        write(folder / name, lines)
    train_model(folder / "spm.model")
    return folder


@pytest.fixture
def files(folder):
    return folder / "train.en", folder / "train.de"


@pytest.fixture(params=["pieces", "foreign"])
def tokenizer(request, folder):
    return SentencePieceTokenizer(folder / "spm.model") if request.param == "pieces" else Letters()


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    for kind in (Side, *Side.__subclasses__()):
        monkeypatch.setattr(kind, "window_tokens", 500)


def plain(value):
    if isinstance(value, torch.Tensor):
        assert value.dtype == torch.int64
        return value.tolist()
    return [plain(each) for each in value] if isinstance(value, tuple | list) else value


def rows_of(dataset):
    return plain([dataset[row] for row in range(len(dataset))])


def segmented(tokenizer, *sides):
    return [[tokenizer.segment(line) for line in lines] for lines in zip(*sides)]


def oracle_batch(items, batch_first, sort=True):
    """Each item is a list with a row for each side."""
    places = list(range(len(items)))
    if sort:
        places.sort(key=lambda place: -len(items[place][0]))
    batch = []
    for rows in zip(*(items[place] for place in places)):
        tokens = [row + [PAD] * (max(map(len, rows)) - len(row)) for row in rows]
        batch.append([tokens if batch_first else plain(list(zip(*tokens))), list(map(len, rows))])
    return batch if len(batch) == 2 else [*batch, places]


def check_loader(loader, items, batch_first):
    expected = [
        oracle_batch([items[row] for row in rows], batch_first) for rows in loader.batch_sampler
    ]
    assert isinstance(loader, DataLoader) and len(loader) == len(expected)
    assert plain(list(loader)) == expected


@pytest.mark.parametrize("ids", [{}, {"pad_id": 0, "unk_id": 1, "bos_id": 2, "eos_id": 3}])
def test_pieces_get_gnmt_ids(tmp_path, ids):
    path = train_model(tmp_path / "model", **ids)
    ours, model = SentencePieceTokenizer(path), sentencepiece.SentencePieceProcessor(str(path))
    shift = 0 if ids else 1
    assert ours.vocab_size == len(model) + shift
    for line in [*SOURCE[:20], "ab 語 <s> ab", ""]:
        pieces = [UNK if each == model.unk_id() else each + shift for each in model.encode(line)]
        assert ours.segment(f"{line}\n") == ours.tokenize(line).tolist() == [BOS, *pieces, EOS]
        assert ours.detokenize(torch.tensor([BOS, *pieces, EOS, PAD])) == model.decode(
            model.encode(line)
        )


@pytest.mark.parametrize("kind", [TextDataset, *PAIRED])
@pytest.mark.parametrize(
    "min_len, max_len, sort, max_size",
    [(None, None, False, 0), (None, 20, True, None), (8, None, False, 90), (3, 25, True, 150)],
)
def test_rows_are_filtered_sorted_and_put_back(
    files, tokenizer, kind, min_len, max_len, sort, max_size
):
    sides = 1 if kind is TextDataset else 2
    dataset = kind(*files[:sides], tokenizer, min_len, max_len, sort, max_size)
    items = segmented(tokenizer, *[SOURCE, TARGET][:sides])[: max_size or None]
    kept = [
        line
        for line, item in enumerate(items)
        if all((min_len or 0) <= len(row) <= (max_len or 999) for row in item)
    ]
    lines = sorted(kept, key=lambda line: -sum(map(len, items[line]))) if sort else kept
    assert dataset.indices == dataset.line_numbers.tolist() == lines
    assert rows_of(dataset) == [items[line] if sides == 2 else items[line][0] for line in lines]
    assert dataset.lengths.tolist() == [sum(map(len, items[line])) for line in lines]
    if sides == 2:
        assert dataset.src_lengths.tolist() == [len(items[line][0]) for line in lines]
        assert dataset.tgt_lengths.tolist() == [len(items[line][1]) for line in lines]
    dataset.sort_by_length()
    results = [*dataset.indices, "padding"]
    assert dataset.unsort(results) == kept
    assert dataset.unsort(results, fill=None) == [
        line if line in kept else None for line in range(len(items))
    ]
    check_loader(dataset.get_loader(7), [items[line] for line in dataset.indices], False)


@pytest.mark.parametrize("kind", [TextDataset, *PAIRED])
@pytest.mark.parametrize(
    "batching, workers, batch_first",
    [("random", 0, True), ("sharding", 0, False), ("bucketing", 2, False)],
)
def test_shuffled_batches(files, tokenizer, kind, batching, workers, batch_first):
    sides = 1 if kind is TextDataset else 2
    loader = kind(*files[:sides], tokenizer).get_loader(
        8, [5, 6], True, workers, batch_first, batching=batching, batching_opt=OPTIONS
    )
    first_epoch = list(loader.sampler)
    loader.sampler.set_epoch(1)
    assert loader.batch_size == 8 and list(loader.sampler) != first_epoch
    check_loader(loader, segmented(tokenizer, *[SOURCE, TARGET][:sides]), batch_first)


@pytest.mark.parametrize("flags", itertools.product([False, True], repeat=3))
def test_collate_fn(flags):
    batch_first, parallel, sort = flags
    items = segmented(Letters(), *[SOURCE[:30], TARGET][: 1 + parallel])
    tensors = [tuple(map(torch.tensor, item)) if parallel else item[0] for item in items]
    batch = pickle.loads(pickle.dumps(build_collate_fn(*flags)))(tensors)
    assert plain(batch) == oracle_batch(items, batch_first, sort)


def test_overridden_methods_are_used(folder, files):
    class Reversing(SentencePieceTokenizer):
        def segment(self, line):
            return super().segment(line)[::-1]

    class Clipped(TextDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[:3]

    tokenizer = Reversing(folder / "spm.model")
    loader = Clipped(files[0], tokenizer).get_loader(9)
    check_loader(loader, [[tokenizer.segment(line)[:3]] for line in SOURCE], False)
    loader = TextDataset(files[0], tokenizer).get_loader(200)
    loader.collate_fn = len
    assert list(loader) == [200, 3]


@pytest.mark.parametrize("kind", PAIRED)
def test_datasets_pickle_for_spawned_workers(files, tokenizer, kind):
    dataset = kind(*files, tokenizer, sort=True, max_size=50)
    copy = pickle.loads(pickle.dumps(dataset))
    assert plain(list(copy.get_loader(8))) == plain(list(dataset.get_loader(8)))


@pytest.mark.parametrize("from_file", [False, True])
def test_raw_text(files, tokenizer, from_file):
    source = {"raw_datafile": files[0]} if from_file else {"raw_data": SOURCE}
    dataset = RawTextDataset(**source, tokenizer=tokenizer, sort=True, max_size=50)
    lines = sorted(SOURCE[:50], key=lambda line: len(line.split()))
    assert dataset.raw_data == lines and dataset.unsort(lines) == SOURCE[:50]
    assert dataset.lengths == [len(line.split()) for line in lines]
    loader = dataset.get_loader(8, 0, True, pad=True, repeat=1.5)
    assert list(loader.sampler) == [*range(50), *range(25), *[0] * 5]
    check_loader(loader, segmented(tokenizer, lines), True)


def test_synthetic_rows_depend_on_their_index_alone():
    dataset = SyntheticDataset(9, 12, 100)
    rows = rows_of(dataset)
    assert rows[:30] == rows_of(SyntheticDataset(9, 12, 30)) and len(set(map(tuple, rows))) == 100
    assert set(itertools.chain(*rows)) == {4, 5, 6, 7, 8}
    check_loader(dataset.get_loader(8, 2), [[row] for row in rows], False)


def all_ranks(kind, rows, batch_size, world_size, *options):
    """Each rank's batches."""
    lengths = torch.randint(2, 41, (2, rows), generator=torch.Generator().manual_seed(0))
    fields = {"src_lengths": lengths[0], "tgt_lengths": lengths[1], "lengths": lengths.sum(0)}
    dataset = type("Lengths", (SimpleNamespace,), {"__len__": lambda _: rows})(**fields, max_len=40)
    samplers = [kind(dataset, batch_size, *options, world_size, rank) for rank in range(world_size)]
    ranks = [list(sampler.batches) for sampler in samplers]
    for sampler, batches in zip(samplers, ranks):
        assert list(sampler) == list(itertools.chain(*batches))
        assert (len(sampler), len(sampler.batches)) == (len(list(sampler)), len(batches))
        assert all(0 < len(batch) <= batch_size for batch in batches)
        assert all(len(batch) == batch_size for batch in batches[:-2])
    return dataset, ranks


def steps_of(ranks):
    return [list(itertools.chain(*step)) for step in itertools.zip_longest(*ranks, fillvalue=[])]


@pytest.mark.parametrize("batch_size, world_size", [(1, 1), (1, 3), (2, 4), (5, 3)])
def test_no_row_is_dropped_and_ranks_stay_in_step(batch_size, world_size):
    for rows in range(34):
        steps = -(-rows // (batch_size * world_size))
        for kind, *options in [(DistributedSampler,), (ShardingSampler, 2), (BucketingSampler, 3)]:
            _, ranks = all_ranks(kind, rows, batch_size, world_size, [7], *options)
            seen = Counter(itertools.chain(*steps_of(ranks)))
            assert {len(batches) for batches in ranks} == {steps}
            assert set(seen) == set(range(rows)) and seen.total() == max(rows, steps * world_size)
        for pad in (False, True):
            _, ranks = all_ranks(StaticDistributedSampler, rows, batch_size, world_size, pad, 1)
            padding = [0] * (steps * batch_size * world_size - rows) * pad
            assert list(itertools.chain(*steps_of(ranks))) == [*range(rows), *padding]
            if pad or rows >= steps * world_size:
                assert {len(batches) for batches in ranks} == {steps}


def test_steps_keep_to_one_bucket_in_random_order():
    dataset, ranks = all_ranks(BucketingSampler, 2003, 8, 2, [1], 4)
    buckets = (torch.maximum(dataset.src_lengths, dataset.tgt_lengths) // 10).clamp(max=3)
    steps = [sorted(set(buckets[step].tolist())) for step in steps_of(ranks)]
    assert sum(len(step) > 1 for step in steps) <= 3 and steps != sorted(steps)


def test_shards_are_sorted_cuts_of_the_random_order():
    dataset, ranks = all_ranks(ShardingSampler, 203, 4, 2, [1], 5)
    _, (alone,) = all_ranks(DistributedSampler, 203, 204, 1, [1])
    order = []
    for start in range(0, 203, 40):
        order += sorted(alone[0][start : start + 40], key=lambda row: -dataset.lengths[row])
    steps = [order[start : start + 8] for start in range(0, 203, 8)]
    assert steps_of(ranks) != steps and sorted(steps_of(ranks)) == sorted(steps)


def test_samplers_follow_torch_distributed(tmp_path, files):
    dataset = ParallelDataset(*files, Letters())

    def run(rank):
        dist.init_process_group("gloo", f"file://{tmp_path}/store", world_size=2, rank=rank)
        loader = dataset.get_loader(101, [3], True, batching="random")
        rows = torch.tensor([len(lengths) for (_, lengths), _ in loader])
        dist.all_reduce(rows)
        assert rows.tolist() == [102, 101]
        assert list(loader.sampler) == list(DistributedSampler(dataset, 101, [3], 2, rank))
        dist.destroy_process_group()

    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=run, args=[rank], daemon=True) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0, 0]


@pytest.mark.parametrize("kind", PAIRED)
def test_files_as_people_save_them(tmp_path, tokenizer, kind):
    source, target = ["ab\rc", "", "ü\u2028d", "e"], ["a", "b\x85", "c\rd", "ß"]
    paths = tmp_path / "a", tmp_path / "b"
    paths[0].write_bytes("\r\n".join(source).encode("utf-8-sig"))
    write(paths[1], [*target, "", " "])
    dataset = kind(*paths, tokenizer)
    assert rows_of(dataset) == segmented(tokenizer, source, target)
    check_loader(dataset.get_loader(3), segmented(tokenizer, source, target), False)


@pytest.mark.parametrize("kind", PAIRED)
def test_files_of_several_chunks(tmp_path, kind):
    lines = [f"{number} {'ü' * 500}" for number in range(700)]
    path = write(tmp_path / "long", lines)
    dataset = kind(path, path, Letters(), max_size=600)
    assert rows_of(dataset) == segmented(Letters(), lines[:600], lines)


@pytest.mark.parametrize("kind", PAIRED)
def test_empty_files_give_no_batches(tmp_path, tokenizer, kind, caplog):
    dataset = kind(*[write(tmp_path / "empty", [])] * 2, tokenizer)
    assert "0 of 0 lines kept" in caplog.text and not list(dataset.get_loader(4, pad=True))
    for batching in ("random", "sharding", "bucketing"):
        assert not list(dataset.get_loader(4, [1], True, batching=batching, batching_opt=OPTIONS))


@pytest.mark.parametrize("kind", PAIRED)
@pytest.mark.parametrize(
    "content, message",
    [
        (b"a\nb\nc\nd\n", r"bad, line 4: .*good has no such line"),
        (b"a\nb\n", r"good, line 3: .*bad has no such line"),
        (b"a\nb\n\xff\n", "bad, line 3: not UTF-8"),
        (None, "bad: No such file"),
    ],
)
def test_faults_after_max_size_are_found(tmp_path, tokenizer, kind, content, message):
    if content:
        (tmp_path / "bad").write_bytes(content)
    with pytest.raises(InputError, match=message):
        kind(write(tmp_path / "good", "abc"), tmp_path / "bad", tokenizer, max_size=1)


def test_lazy_files_must_be_plain_and_stay_the_same(tmp_path, tokenizer):
    path, packed = write(tmp_path / "text", SOURCE), tmp_path / "text.gz"
    packed.write_bytes(gzip.compress(path.read_bytes()))
    lazy = LazyParallelDataset(path, path, tokenizer)
    assert rows_of(ParallelDataset(path, packed, tokenizer)) == rows_of(lazy)
    with pytest.raises(InputError, match=r"text\.gz: .*compressed"):
        LazyParallelDataset(path, packed, tokenizer)
    write(path, TARGET)
    with pytest.raises(InputError, match="text: changed since"):
        lazy[0]


SHUFFLED = {"shuffle": True, "seeds": [1], "batching": "random"}


@pytest.mark.parametrize(
    "options, message",
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"repeat": 0}, "repeat must be"),
        ({"seeds": [1]}, "need shuffle=True"),
        ({"batching": "random"}, "need shuffle=True"),
        ({**SHUFFLED, "pad": True}, "need shuffle=False"),
        ({**SHUFFLED, "seeds": 1}, "one seed for each epoch"),
        ({**SHUFFLED, "seeds": []}, "none for epoch 0"),
        ({**SHUFFLED, "batching": None}, "one of random, sharding, bucketing"),
        ({**SHUFFLED, "batching": "sharding"}, "needs batching_opt.'shard_size'"),
        ({**SHUFFLED, "batching_opt": {"buckets": 2}}, "not 'buckets'"),
    ],
)
def test_wrong_loader_options(files, options, message):
    with pytest.raises(InputError, match=message):
        iter(TextDataset(files[0], Letters()).get_loader(**options))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda path: TextDataset(path, Letters(), 9, 3), "max_len must be .* at least 9"),
        (lambda path: TextDataset(path, Letters(), max_size=-1), "max_size must be"),
        (lambda path: TextDataset(path, Letters()).unsort([1]), "1 results for 203 rows"),
        (lambda path: RawTextDataset(["a"], path, Letters()), "exactly one of"),
        (lambda path: RawTextDataset("a", tokenizer=Letters()), "not one string"),
        (lambda path: RawTextDataset(["a"]), "needs a tokenizer"),
        (lambda path: SyntheticDataset(4, 1, 1), "vocab_size must be"),
        (lambda path: DistributedSampler([], 1, [1], 2, 2), "rank must be below"),
        (lambda path: SentencePieceTokenizer(path), r"train\.en: .*SentencePiece model"),
        (lambda path: SentencePieceTokenizer(path.parent / "spm.model").detokenize([99]), "id 99"),
    ],
)
def test_wrong_arguments(files, call, message):
    with pytest.raises(InputError, match=message):
        call(files[0])


def test_the_example_in_the_docs(folder, monkeypatch):
    monkeypatch.chdir(folder)
    torch.manual_seed(0)
    names = {}
    exec(blocks("gnmt")[0][1], names)
    assert names["results"] == SOURCE[:70] and names["loss"].isfinite()
