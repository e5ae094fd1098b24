import os

import numpy as np
import pytest
import soundfile
import torch

from fairseq_ext.audio import extraction
from fairseq_ext.audio.extractors import LogMel
from fairseq_ext.audio.recordings import list_recordings
from fairseq_ext.data import ExtractedFeaturesDataset
from tests.commands import BIN, run, shell


def tone(hertz, seconds, rate):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


@pytest.fixture
def audio(tmp_path):
    for name in ("audio", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "audio/sub").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "audio")
    soundfile.write(tmp_path / "audio/a.wav", tone(1000, 0.5, 16_000), 16_000)
    left = tone(1000, 0.5, 44_100)
    soundfile.write(tmp_path / "audio/b.FLAC", np.stack([2 * left, 0 * left], axis=1), 44_100)
    soundfile.write(tmp_path / "audio/sub/c ü.wav", tone(300, 1, 8000), 8000)
    soundfile.write(tmp_path / "audio/sub/d.wav", tone(300, 0.002, 8000), 8000)
    (tmp_path / "audio/notes.txt").write_text("not audio")
    return tmp_path / "audio"


def extract(*arguments, **named):
    return run("fairseq_ext.cli", "extract", *arguments, **named)


def utterances(folder, split="train"):
    dataset = ExtractedFeaturesDataset(folder, split, min_length=0)
    return [dataset[row]["features"] for row in range(len(dataset))]


def test_log_mel_of_any_rate_and_channels(audio, tmp_path):
    assert "4 utterances" in shell(BIN / "fairseq-ext", "extract", audio, tmp_path / "out")
    mono, stereo, low, short = utterances(tmp_path / "out")
    assert [len(each) for each in (mono, stereo, low, short)] == [48, 48, 98, 1]
    assert stereo[20].argmax() == mono[20].argmax() > low[20].argmax()
    assert abs(stereo[20].max() - mono[20].max()) < 0.01
    assert np.load(tmp_path / "out/train.npy").shape == (195, 80)
    listing = (tmp_path / "out/train.tsv").read_text(encoding="utf-8").splitlines()
    assert listing[1::2] == ["a.wav\t8000", "sub/c ü.wav\t8000"]
    assert "pass --overwrite" in extract(audio, tmp_path / "out", fails=True)


def test_a_models_layer_from_a_manifest_whatever_else_is_listed(audio, tmp_path):
    import transformers

    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    model = transformers.Wav2Vec2Model(
        transformers.Wav2Vec2Config(conv_dim=[8] * 7, **sizes)
    ).eval()
    prepare = transformers.Wav2Vec2FeatureExtractor()
    for part in (model, prepare):
        part.save_pretrained(tmp_path / "model")
    manifest = tmp_path / "valid.tsv"
    manifest.write_bytes(
        f"\ufeff{audio}\r\nsub/d.wav\t16\r\na.wav\t8000\r\nsub/c ü.wav\r\n\r\n".encode()
    )
    extract(manifest, tmp_path, "--model", tmp_path / "model", "--layer", 1, "--dtype", "float16")
    inputs = prepare(soundfile.read(audio / "a.wav")[0], sampling_rate=16_000, return_tensors="pt")
    expected = model(**inputs, output_hidden_states=True).hidden_states[1][0]
    torch.testing.assert_close(utterances(tmp_path, "valid")[1], expected, atol=5e-3, rtol=0)
    assert manifest.read_bytes().endswith(b"\r\n")


def test_unreadable_files_are_all_named_and_nothing_is_written(audio, tmp_path):
    (audio / "broken.wav").write_text("no sound")
    (tmp_path / "list.tsv").write_text(f"{audio}\na.wav\nbroken.wav\ngone.wav\n")
    output = extract(tmp_path / "list.tsv", tmp_path / "out", fails=True)
    assert "list.tsv, line 3" in output
    assert "broken.wav" in output
    assert "line 4: there is no file" in output
    assert not (tmp_path / "out").exists()


def test_a_failed_run_leaves_the_old_set_whole(audio, tmp_path):
    extract(audio, tmp_path / "out", "--mel-bins", 20)
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    root, listed = list_recordings(audio)
    os.truncate(listed[2].path, 10)
    with pytest.raises(ValueError, match=r"cannot read .*c ü\.wav"):
        extraction.write_features(root, listed, LogMel(80), tmp_path / "out/train", "float32", True)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
