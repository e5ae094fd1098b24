"""After non-finite gradients, fairseq's NanDetector raises StopIteration in place of a report.

torch's backward hooks fail on an encoder, whose output is a dictionary of lists.
"""

from typing import Any

from .registry import after_import


@after_import("fairseq.nan_detector")
def patch_backward_hooks(nan_detector: Any) -> None:
    def add_hooks(detector: Any, module: Any) -> None:
        if detector.forward:
            detector.fhooks.append(module.register_forward_hook(detector.fhook_fn))
        if detector.backward and next(module.children(), None) is None:
            detector.bhooks.append(module.register_backward_hook(detector.bhook_fn))

    nan_detector.NanDetector.add_hooks = add_hooks
