import pytest
import torch


@pytest.fixture
def float16_on_cpu(monkeypatch):
    """fairseq's float16 optimizer asks for the CUDA device, also when it runs on the CPU."""
    monkeypatch.setattr(torch.cuda, "current_device", lambda: None)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
