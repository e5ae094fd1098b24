"""`--bf16` switches fairseq to TPU mode, on GPUs too."""

import functools
import sys
from typing import Any

from .registry import after_import


@after_import("fairseq.options")
def keep_tpu_off_unless_asked(options: Any) -> None:
    parse = options.parse_args_and_arch

    @functools.wraps(parse)
    def parse_args_and_arch(parser: Any, input_args: Any = None, *more: Any, **named: Any) -> Any:
        result = parse(parser, input_args, *more, **named)
        args = result[0] if isinstance(result, tuple) else result
        if getattr(args, "bf16", False):
            args.tpu = "--tpu" in (sys.argv if input_args is None else input_args)
        return result

    options.parse_args_and_arch = parse_args_and_arch
