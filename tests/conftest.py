import os

import pytest

os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
pytest.register_assert_rewrite("tests.driving", "tests.commands", "tests.support")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "fairseq-ext"


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A corpus that no test changes."""
    from tests.corpus import write_corpus

    return write_corpus(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def texts(tmp_path_factory):
    """A corpus of text that no test changes."""
    from tests.texts import write_texts

    return write_texts(tmp_path_factory.mktemp("texts"))


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A trained model and its text, which no test changes."""
    from tests.toy import train_toy

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        return train_toy(tmp_path_factory.mktemp("toy"))
