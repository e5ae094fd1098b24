"""Explains a checkpoint whose embeddings do not fit the dictionary, before torch's shape error."""

from typing import Any

from fairseq_ext.errors import InputError


def check_embeddings_on_load(model: Any) -> None:
    model._register_load_state_dict_pre_hook(_compare_sizes, with_module=True)


def _compare_sizes(model: Any, state: dict[str, Any], prefix: str, *unused: Any) -> None:
    for name, weight in model.named_parameters(remove_duplicate=False):
        saved = state.get(prefix + name)
        if name.endswith("embed_tokens.weight") and saved is not None and len(saved) != len(weight):
            missing = len(saved) - len(weight)
            raise InputError(
                f"the checkpoint has {len(saved):,} embeddings and the dictionary has "
                f"{len(weight):,} entries, so {abs(missing):,} are "
                f"{'missing' if missing > 0 else 'too many'}. Pass the model's own dictionary "
                "with --fixed-dictionary (for M2M-100, model_dict.128k.txt), and the languages "
                "that it was trained with as --langs"
            )
