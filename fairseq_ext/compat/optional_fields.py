"""fairseq knows an optional field by how its type prints, which Python 3.14 changed."""

from typing import Any, Union, get_args, get_origin

from .registry import after_import


@after_import("fairseq.dataclass.utils")
def read_the_type_itself(utils: Any) -> None:
    interpret = utils.interpret_dc_type

    def interpret_dc_type(field_type: Any) -> Any:
        members = get_args(field_type)
        is_optional = get_origin(field_type) is Union and members[-1] is type(None)
        return members[0] if is_optional else interpret(field_type)

    utils.interpret_dc_type = interpret_dc_type
