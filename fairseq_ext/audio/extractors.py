"""Frames of features for one utterance at a time, so that none depends on a batch."""

from typing import Protocol

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.sampling.arrays import Array


class Extractor(Protocol):
    rate: int

    def __call__(self, samples: Array) -> Array: ...


class LogMel:
    """Kaldi's filter banks, as fairseq's speech recipes use them: 25 ms wide, every 10 ms."""

    rate = 16_000

    def __init__(self, bins: int) -> None:
        import kaldi_native_fbank

        self._kaldi, self._options = kaldi_native_fbank, kaldi_native_fbank.FbankOptions()
        self._options.frame_opts.dither = 0
        self._options.mel_opts.num_bins = bins

    def __call__(self, samples: Array) -> Array:
        banks = self._kaldi.OnlineFbank(self._options)
        banks.accept_waveform(self.rate, samples * 2**15)
        banks.input_finished()
        return np.stack([banks.get_frame(number) for number in range(banks.num_frames_ready)])


class ModelLayer:
    """The output of one layer of a Hugging Face speech model. Layer 0 is the first one's input."""

    def __init__(self, name: str, layer: int | None, cpu: bool) -> None:
        import torch
        import transformers

        try:
            self._prepare = transformers.AutoFeatureExtractor.from_pretrained(name)
            model = transformers.AutoModel.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot load the speech model {name}: {error}") from None
        if model.config.is_encoder_decoder:
            raise InputError(f"{name} has a decoder; use an encoder such as wav2vec 2.0 or HuBERT")
        layers = model.config.num_hidden_layers
        self._layer = layers if layer is None else layer
        if not 0 <= self._layer <= layers:
            raise InputError(f"--layer is {layer}, and {name} has layers 0 to {layers}")
        if isinstance(
            getattr(getattr(model, "encoder", None), "layers", None), torch.nn.ModuleList
        ):
            # One more is kept, because some models normalise their last layer's output.
            del model.encoder.layers[self._layer + 1 :]
        self._model = model.to("cuda" if torch.cuda.is_available() and not cpu else "cpu")
        self._model.eval().requires_grad_(False)
        self.rate: int = self._prepare.sampling_rate

    def __call__(self, samples: Array) -> Array:
        inputs = self._prepare(samples, sampling_rate=self.rate, return_tensors="pt")
        outputs = self._model(**inputs.to(self._model.device), output_hidden_states=True)
        return outputs.hidden_states[self._layer][0].float().cpu().numpy()
