import itertools

import numpy as np
import pytest
import torch

from fairseq_ext.sampling.shapes import least_padding_widths
from tests.commands import SMALL_LANGUAGE_MODEL, checkpoint, train, weights
from tests.corpus import write_corpus, write_text_corpus
from tests.driving import cost, epoch_batches, ids_of, loaded_task


def shape(batch):
    tensors = [batch["target"], *(v for v in batch["net_input"].values() if v.dim() == 2)]
    (only,) = {tuple(tensor.shape) for tensor in tensors}
    assert len(batch["id"]) == len(batch["net_input"]["src_lengths"]) == only[0]
    return only


@pytest.mark.parametrize("seed", range(10))
def test_the_widths_pad_least(seed):
    random = np.random.default_rng(seed)
    widths, counts = np.sort(random.choice(99, 8, replace=False)) + 1, random.integers(1, 50, 8)

    def cells(chosen):
        return counts @ np.array(chosen)[np.searchsorted(chosen, widths)]

    most = 1 + seed
    options = itertools.combinations(widths[:-1], min(most, 8) - 1)
    chosen = least_padding_widths(widths, counts, most)
    assert len(chosen) <= most
    assert cells(chosen) == min(cells([*option, widths[-1]]) for option in options)


@pytest.mark.parametrize("most", [1, 3, 8])
@pytest.mark.parametrize(
    "flags", [[], ["--one-direction-per-step", "--required-seq-len-multiple", 4]], ids=str
)
def test_all_epochs_shards_and_ranks_keep_to_n_shapes(tmp_path, most, flags):
    data = f"{write_corpus(tmp_path / 'a', longest=15)}:{write_corpus(tmp_path / 'b', longest=60)}"
    flags = [*flags, "--decoder-langtok", "--sampling-method", "temperature"]
    task, plain = loaded_task(data, *flags, "--num-batch-buckets", most), loaded_task(data, *flags)
    shapes = set()
    for epoch in (1, 2, 3):
        named = {"ranks": 3, "required_batch_size_multiple": 4}
        batches = [b for rank in range(3) for b in epoch_batches(task, epoch, rank=rank, **named)]
        ids = ids_of(batches)
        assert sorted(ids[ids >= 0]) == sorted(ids_of(epoch_batches(plain, epoch)))
        assert max(map(cost, batches)) <= 256
        shapes |= set(map(shape, batches))
    assert len(shapes) == most
    assert all(rows % 4 == 0 for rows, _ in shapes)


def test_a_datasets_own_shapes_are_kept_within_every_limit(data):
    task = loaded_task(data)
    task.dataset("train").get_batch_shapes = lambda: [(None, 8), (6, 16), (99, 48), (1, 999)]
    batches = epoch_batches(task, max_sentences=22, required_batch_size_multiple=4)
    assert set(map(shape, batches)) == {(20, 8), (4, 16), (4, 48)}
    assert sum(batch["nsentences"] for batch in batches) == 580


@pytest.mark.parametrize("job", ["translation", "left-padded", "language model"])
@pytest.mark.parametrize("average", [[], ["--sentence-avg"]], ids=["tokens", "sentences"])
def test_blank_rows_change_neither_loss_nor_gradient(tmp_path, job, average):
    """One batch holds the whole corpus, so both runs take the same steps."""
    flags = [*average, "--optimizer", "sgd", "--lr", 0.02, "--dropout", 0, "--max-update", 2]
    flags += ["--max-tokens", 2000, "--required-batch-size-multiple", 1, "--disable-validation"]
    if job == "language model":
        write_text_corpus(tmp_path, 20)
        named = {"task": "multi_corpus", "pairs": None, "model": SMALL_LANGUAGE_MODEL}
        flags += ["--sample-break-mode", "eos", "--add-bos-token"]
    else:
        write_corpus(tmp_path, {"en-de": 20})
        named = {"pairs": "en-de"}
        flags += ["--decoder-langtok", "--left-pad-source", job == "left-padded"]
    train(tmp_path, tmp_path / "plain", *flags, **named)
    output = train(tmp_path, tmp_path / "fixed", *flags, "--num-batch-buckets", 1, **named)
    assert "bsz 20 " in output
    torch.testing.assert_close(
        weights(tmp_path / "fixed"), weights(tmp_path / "plain"), atol=1e-4, rtol=0
    )

    def loss(name):
        meters = checkpoint(tmp_path / name)["extra_state"]["metrics"]["default"]
        return next(float(state["sum"]) for _, key, _, state in meters if key == "loss")

    assert loss("fixed") == pytest.approx(loss("plain"), rel=1e-4)
