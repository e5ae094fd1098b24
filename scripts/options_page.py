"""Makes the options page from the tasks' configs."""

import sys
from dataclasses import fields
from pathlib import Path

from fairseq_ext.errors import flag
from fairseq_ext.tasks.extracted_features_config import ExtractedFeaturesConfig
from fairseq_ext.tasks.multi_corpus_config import MultiCorpusConfig
from fairseq_ext.tasks.multi_simple_epoch_config import MultiSimpleEpochConfig
from fairseq_ext.tasks.planned_config import PlannedConfig
from fairseq_ext.tasks.translation_config import TranslationConfig

SECTIONS = {
    "All tasks": (PlannedConfig, None),
    "`multi_simple_epoch` and `multi_corpus`": (TranslationConfig, PlannedConfig),
    "`multi_simple_epoch`": (MultiSimpleEpochConfig, TranslationConfig),
    "`multi_corpus`": (MultiCorpusConfig, TranslationConfig),
    "`extracted_features`": (ExtractedFeaturesConfig, PlannedConfig),
}
HEAD = """# Options

`scripts/options-page` writes this page from the configs. Under Hydra, `--foo-bar` is
`task.foo_bar`. [Moving from stock](moving-from-stock.md) covers fairseq's own dataset options, and
`fairseq-ext COMMAND --help` lists each command's.
"""


def row(option) -> str:
    names = (
        ["data"]
        if option.name == "data"
        else [flag(option.name), option.metadata.get("argparse_alias")]
    )
    default = "" if option.default in (None, "", "???") else f"`{option.default}`"
    meaning = (
        option.metadata["help"].replace("|", "\\|").replace("<", "\\<").replace("__", "\\_\\_")
    )
    return f"| {', '.join(f'`{name}`' for name in names if name)} | {default} | {meaning} |\n"


def page() -> str:
    text = HEAD
    for title, (config, parent) in SECTIONS.items():
        inherited = {option.name for option in fields(parent)} if parent else ()
        own = [
            each
            for each in fields(config)
            if "help" in each.metadata and each.name not in inherited
        ]
        text += f"\n## {title}\n\n| Option | Default | Meaning |\n| --- | --- | --- |\n"
        text += "".join(map(row, own))
    return text


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(), encoding="utf-8")
