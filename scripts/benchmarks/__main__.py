import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    decoding,
    gnmt,
    interfaces,
    mixing,
    multilingual,
    quality,
    speech,
    text,
    training,
)

CASES = {
    case.__name__.removeprefix("measure_").replace("_", "-"): case
    for module in (
        training,
        multilingual,
        text,
        gnmt,
        mixing,
        speech,
        decoding,
        interfaces,
        quality,
    )
    for case in module.CASES
}

parser = argparse.ArgumentParser(
    "scripts/bench",
    description="Times fairseq-ext beside the stock code, on generated data under $TMPDIR.",
    epilog="cases:\n" + "\n".join(f"  {name:16}{case.__doc__}" for name, case in CASES.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("cases", nargs="*", metavar="CASE", help="default: main; or all")
parser.add_argument("--seed", type=int, default=0, help="of the generated data")
args = parser.parse_args()
names = list(CASES) if args.cases == ["all"] else args.cases or ["main"]
if unknown := set(names) - set(CASES):
    parser.error(f"unknown case {', '.join(unknown)}")
for name in names:
    with tempfile.TemporaryDirectory(prefix="fairseq-ext-bench") as work:
        CASES[name](Path(work), args.seed)
