import pytest

from fairseq_ext.errors import InputError
from tests.corpus import write_corpus
from tests.driving import assert_same, epoch_batches, loaded_task, make_task, times_seen


def mix_task(folder, text, *flags):
    (folder / "mix.yaml").write_bytes(text.encode())
    return loaded_task(folder / "mix.yaml", *flags, pairs=None)


def test_a_file_and_flags_give_the_same_batches(tmp_path):
    write_corpus(tmp_path / "bin")
    text = """\ufeffcorpora:
      - {direction: [en-de, de-en], path: bin, weight: 2}
      - direction: en-fr
        path: bin
        weight: {1: 1, 2: 3e0}
    """.replace("\n", "\r\n")
    weights = "{'en-de': 2, 'de-en': 2, 'en-fr': {1: 1, 2: 3}}"
    from_file = mix_task(tmp_path, text, "--decoder-langtok")
    from_flags = loaded_task(
        tmp_path / "bin",
        "--decoder-langtok",
        "--sampling-weights",
        weights,
        pairs="en-de,de-en,en-fr",
    )
    assert from_file.corpora == from_flags.corpora
    for ours, theirs in zip(epoch_batches(from_file, 2), epoch_batches(from_flags, 2), strict=True):
        assert_same(ours, theirs)


def test_several_corpora_serve_one_direction_with_tags(tmp_path):
    write_corpus(tmp_path / "real", {"en-no": 30})
    write_corpus(tmp_path / "made", {"no-en": 50})
    text = """corpora:
      - {direction: en-no, path: real}
      - {direction: en-no, path: [made], name: bt, tag: <bt>}
    """
    task = mix_task(tmp_path, text, "--encoder-langtok", "tgt", "--one-direction-per-batch")
    batches = epoch_batches(task)
    assert [len(seen) for seen in times_seen(task, batches)] == [30, 50]
    assert any(len(batch["corpus_id"].unique()) == 2 for batch in batches)
    for batch in batches:
        for corpus, source in zip(batch["corpus_id"], batch["net_input"]["src_tokens"]):
            words = task.source_dictionary.string(source[source != 1])
            assert words.startswith("__no__ <bt> w" if corpus else "__no__ w")


def test_all_faults_are_reported_with_their_lines(tmp_path):
    (tmp_path / "bin").mkdir()
    text = """corpora:
  - direction: en-de
    path: bin
    wieght: 3
  - direction: english
    path: nowhere
    weight: -1
  - path: bin
    weight: 1
    tag: two words
  - {direction: en-de, path: bin, weight: 1, weight: 2}
  - en-fr
temperature: 5
"""
    with pytest.raises(InputError) as error:
        mix_task(tmp_path, text)
    expected = [
        "2: this corpus has no weight",
        "4: unknown key 'wieght'",
        "5: 'english' is not a pair",
        "6: there is no folder",
        "7: weight: expected a number of 0 or more",
        "8: this corpus has no direction",
        "10: expected one word",
        "11: main:en-de is listed twice",
        "11: weight is given twice",
        "12: expected lines of `key: value`",
        "13: unknown key 'temperature'",
    ]
    for line, start in zip(str(error.value).splitlines()[1:], expected, strict=True):
        assert line.startswith(f"  {tmp_path}/mix.yaml, line {start}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the mix file is empty"),
        ("corpora: []", "line 1: expected `corpora:` with a list"),
        ("corpora:\n\t- a", "line 2: found character"),
        ("corpora: &loop [*loop]", "line 1: expected lines of"),
        ("[" * 5000, "mix.yaml, line 1"),
    ],
    ids=lambda text: text[:20],
)
def test_files_that_are_no_mix(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        mix_task(tmp_path, text)


def test_flags_that_the_file_replaces_are_refused(tmp_path):
    with pytest.raises(InputError, match="leave out --lang-pairs"):
        make_task(tmp_path / "mix.yaml")
