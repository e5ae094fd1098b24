"""`fairseq-ext extract`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError

SUMMARY = "turn audio into SPLIT.npy and SPLIT.lengths, for --task extracted_features"


def add_command(commands: Any) -> None:
    parser = commands.add_parser("extract", help=SUMMARY, description=SUMMARY)
    parser.add_argument("audio", type=Path, help="a folder of recordings, or a wav2vec manifest")
    parser.add_argument("output", type=Path, help="the folder for the features")
    parser.add_argument("--split", help="the files' name (default: the manifest's, or train)")
    parser.add_argument(
        "--model", help="a Hugging Face speech model or its folder (default: log-mel)"
    )
    parser.add_argument("--layer", type=int, help="the model's layer (default: its last)")
    parser.add_argument("--mel-bins", type=int, help="for log-mel (default: 80)")
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32")
    parser.add_argument("--cpu", action="store_true", help="use no GPU, even if there is one")
    parser.add_argument("--overwrite", action="store_true", help="replace a split that exists")
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    if args.layer is not None and args.model is None:
        raise InputError("--layer needs --model")
    if args.mel_bins is not None and (args.model or not 3 <= args.mel_bins <= 126):
        raise InputError("--mel-bins is for log-mel, and goes from 3 to 126")
    prefix = args.output / (args.split or ("train" if args.audio.is_dir() else args.audio.stem))
    with_manifest = Path(f"{prefix}.tsv").resolve() != args.audio.resolve()
    for suffix in ("npy", "lengths", *["tsv"] * with_manifest):
        if Path(f"{prefix}.{suffix}").exists() and not args.overwrite:
            raise InputError(f"{prefix}.{suffix} exists; pass --overwrite to replace it")
    try:
        from fairseq_ext.audio import extraction, extractors, recordings

        root, listed = recordings.list_recordings(args.audio)
        extractor = (
            extractors.ModelLayer(args.model, args.layer, args.cpu)
            if args.model
            else extractors.LogMel(args.mel_bins or 80)
        )
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is missing; install the extra: pip install '.[speech]'"
        ) from None
    frames = extraction.write_features(root, listed, extractor, prefix, args.dtype, with_manifest)
    print(f"{prefix}.npy: {len(listed):,} utterances, {frames:,} frames")
