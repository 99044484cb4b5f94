"""Dataclasses as a zip of JSON and plain arrays. Nothing is pickled, so opening a store runs no code."""

import dataclasses
import io
import json
from datetime import datetime
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
from pydantic import ConfigDict, TypeAdapter

Packed = TypeVar("Packed")


def pack(value: object) -> bytes:
    arrays: dict[str, Any] = {}

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            name = f"array{len(arrays)}"
            arrays[name] = item
            return {"$array": name}
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, datetime):
            return item.isoformat()
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item) if field.init}

    text = json.dumps(value, default=plain, separators=(",", ":"))
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, json=np.frombuffer(text.encode(), np.uint8), **arrays)
    return buffer.getvalue()


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # The list lets the configuration reach a dataclass, which cannot be given one directly.
    # A stored field that the dataclass lacks is an error: were it renamed, its data would be dropped without a sign.
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True, extra="forbid"))


def unpack(data: bytes, kind: type[Packed]) -> Packed:
    with np.load(io.BytesIO(data)) as file:
        tree = json.loads(
            file["json"].tobytes(), object_hook=lambda item: file[item["$array"]] if "$array" in item else item
        )
    return cast(Packed, _adapter(cast(Any, kind)).validate_python([tree])[0])
