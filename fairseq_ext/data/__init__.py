"""fairseq datasets, their collation, the epoch iterator, and GNMT's datasets for plain PyTorch."""

from fairseq_ext.data.features import ExtractedFeaturesDataset
from fairseq_ext.data.gnmt.collation import build_collate_fn
from fairseq_ext.data.gnmt.datasets import (
    LazyParallelDataset,
    ParallelDataset,
    RawTextDataset,
    SyntheticDataset,
    TextDataset,
)
from fairseq_ext.data.gnmt.samplers import (
    BucketingSampler,
    DistributedSampler,
    ShardingSampler,
    StaticDistributedSampler,
)
from fairseq_ext.data.gnmt.tokenizer import BOS, EOS, PAD, UNK, SentencePieceTokenizer
from fairseq_ext.data.multi_corpus import MultiCorpusDataset

__all__ = [
    "BOS",
    "EOS",
    "PAD",
    "UNK",
    "BucketingSampler",
    "DistributedSampler",
    "ExtractedFeaturesDataset",
    "LazyParallelDataset",
    "MultiCorpusDataset",
    "ParallelDataset",
    "RawTextDataset",
    "SentencePieceTokenizer",
    "ShardingSampler",
    "StaticDistributedSampler",
    "SyntheticDataset",
    "TextDataset",
    "build_collate_fn",
]
