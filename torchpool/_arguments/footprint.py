"""The one reading of a `footprint` argument."""

from torchpool._arguments import WrongType, WrongValue
from torchpool._arguments.tables import Table, as_tuples
from torchpool._arguments.windows import Windows


def parse_footprint(footprint: Table | None, windows: Windows) -> str:
    """As the operators take it: "1" or "0" for each tap, or empty if the window has them all."""
    if footprint is None:
        return ""
    shape: list[int] = []
    items = [as_tuples("footprint", footprint)]
    while any(isinstance(row, tuple) for row in items):
        if not all(isinstance(row, tuple) and len(row) == len(items[0]) for row in items):
            raise WrongValue("footprint must have rows of one length")
        shape.append(len(items[0]))
        items = [item for row in items for item in row]
    if not shape:
        raise WrongType(f"footprint must be a sequence, an array or a tensor, got {footprint!r}")
    if tuple(shape) != windows.size:
        raise WrongValue(
            f"footprint must have the shape of kernel_size, {windows.size}, got {tuple(shape)}"
        )
    if others := [item for item in items if item != 0 and item != 1]:
        raise WrongValue(f"footprint must hold bools, or 0 and 1, got {others[0]!r}")
    bits = "".join(["1" if item else "0" for item in items])
    if "1" not in bits:
        raise WrongValue("footprint must hold at least one true element")
    return bits if "0" in bits else ""
