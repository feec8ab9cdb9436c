"""The limit on nested values, past which recursive code would overflow the stack."""

from typing import Any

MAX_NESTING = 32
TOO_DEEP = f"values are nested more than {MAX_NESTING} levels deep. Flatten or remove them."


def is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return False
    return True
