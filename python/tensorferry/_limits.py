"""Bounds on untrusted input."""

from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Limits:
    """What a file may ask for. A call raises LimitError before it does work that would exceed a limit.

    Each field is the command line's flag of the same name, and the error names that flag.
    """

    max_header_size: int = 100_000_000
    max_metadata_size: int = 1 << 30
    max_tensors: int = 10_000_000
    max_nesting: int = 256
    max_expansion: int = 10_000

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not isinstance(value, int) or not 0 < value < 1 << 64:
                raise ValueError(f"{name} must be a whole number above 0, not {value!r}")
