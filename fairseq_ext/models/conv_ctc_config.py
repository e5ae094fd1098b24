"""The options of `--arch conv_ctc`."""

from dataclasses import dataclass, field

from fairseq.dataclass import FairseqDataclass


@dataclass
class ConvCtcConfig(FairseqDataclass):
    conv_layers: int = field(default=5, metadata={"help": "residual convolutions"})
    conv_dim: int = field(default=128, metadata={"help": "their width"})
    conv_kernel: int = field(default=5, metadata={"help": "the frames that each one reads"})
    dropout: float = field(default=0.1, metadata={"help": "dropout in each layer"})
    feature_dropout: float = field(
        default=0.1, metadata={"help": "the share of features hidden for a whole utterance"}
    )
