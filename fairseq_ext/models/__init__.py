"""The fairseq models. Importing this package registers them."""

from fairseq_ext.models.conv_ctc import ConvCtcModel

__all__ = ["ConvCtcModel"]
