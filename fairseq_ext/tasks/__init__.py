"""The fairseq tasks. Importing this package registers them."""

import fairseq_ext.models  # noqa: F401
from fairseq_ext.tasks.error_report import report_input_errors_plainly
from fairseq_ext.tasks.extracted_features import ExtractedFeaturesTask
from fairseq_ext.tasks.multi_corpus import MultiCorpusTask
from fairseq_ext.tasks.multi_simple_epoch import MultiSimpleEpochTask
from fairseq_ext.tasks.multi_simple_epoch_config import MultiSimpleEpochConfig

__all__ = [
    "ExtractedFeaturesTask",
    "MultiCorpusTask",
    "MultiSimpleEpochConfig",
    "MultiSimpleEpochTask",
]

report_input_errors_plainly()
