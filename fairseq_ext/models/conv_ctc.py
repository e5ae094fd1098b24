"""A small recogniser for CTC: dilated residual convolutions over the frames."""

from typing import Any

from fairseq.models import BaseFairseqModel, register_model
from torch import Tensor, nn

from fairseq_ext.models.conv_ctc_config import ConvCtcConfig


@register_model("conv_ctc", dataclass=ConvCtcConfig)
class ConvCtcModel(BaseFairseqModel):
    """It keeps the frame rate, and an utterance's output does not depend on its padding."""

    def __init__(self, cfg: ConvCtcConfig, features: int, labels: int) -> None:
        super().__init__()
        dim = cfg.conv_dim
        self.feature_norm = nn.LayerNorm(features)
        self.feature_dropout = nn.Dropout1d(cfg.feature_dropout)
        self.project = nn.Linear(features, dim)
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(cfg.conv_layers))
        self.convolutions = nn.ModuleList(
            nn.Conv1d(dim, dim, cfg.conv_kernel, padding="same", dilation=2 ** (layer % 4))
            for layer in range(cfg.conv_layers)
        )
        self.activation = nn.Sequential(nn.GELU(), nn.Dropout(cfg.dropout))
        self.output = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, labels))

    @classmethod
    def build_model(cls, cfg: ConvCtcConfig, task: Any) -> "ConvCtcModel":
        return cls(cfg, task.feature_width, len(task.target_dictionary))

    def forward(
        self, features: Tensor, padding_mask: Tensor, aux_target: Tensor | None = None
    ) -> dict[str, Tensor]:
        """`aux_target` is for models with a second loss, and this one has none."""
        frames = self.feature_norm(features.to(self.project.weight.dtype))
        frames = self.project(self.feature_dropout(frames.mT).mT)
        for norm, convolution in zip(self.norms, self.convolutions):
            visible = norm(frames).masked_fill(padding_mask[..., None], 0)
            frames = frames + self.activation(convolution(visible.mT).mT)
        return {"encoder_out": self.output(frames).transpose(0, 1), "padding_mask": padding_mask}

    def get_normalized_probs(
        self, net_output: dict[str, Tensor], log_probs: bool, sample: Any = None
    ) -> Tensor:
        logits = net_output["encoder_out"].float()
        return logits.log_softmax(dim=-1) if log_probs else logits.softmax(dim=-1)
