"""The start-up hook, installed as the top-level module `_fairseq_ext_hook`.

fairseq fails while it is imported, which is before it reads `--user-dir`. So a `.pth` file runs
this in every Python process, where it waits for fairseq or Hydra and imports nothing else.
"""

import sys

# Under this name the fixes load without their parent package, which fairseq must import itself.
COMPAT_ALIAS = "_fairseq_ext_compat"


class _Tripwire:
    """Loads the fixes when fairseq or Hydra is first looked for, and finds no module itself."""

    tripped = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        # Hydra imports omegaconf first, which shows it even if pytest's finder loaded Hydra.
        if name in ("fairseq", "hydra", "omegaconf") and not self.tripped:
            self.tripped = True
            _load_fixes()


def _load_fixes() -> None:
    from importlib import util
    from pathlib import Path

    package = util.find_spec("fairseq_ext")
    if package is None or package.origin is None:
        return
    spec = util.spec_from_file_location(
        COMPAT_ALIAS, Path(package.origin).with_name("compat") / "__init__.py"
    )
    if spec is not None and spec.loader is not None:
        compat = sys.modules[COMPAT_ALIAS] = util.module_from_spec(spec)
        spec.loader.exec_module(compat)
        compat.install()


def install() -> None:
    if not any(isinstance(finder, _Tripwire) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Tripwire())
