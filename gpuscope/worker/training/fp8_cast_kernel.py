"""The Triton kernel that casts a matrix to FP8, and writes it both as it is and transposed."""

# mypy: allow-untyped-defs, allow-untyped-decorators, allow-untyped-calls

import triton
import triton.language as tl
from torch import Tensor

_ROWS, _COLUMNS, _WARPS = 128, 64, 4


@triton.jit
def _cast_kernel(
    x: tl.tensor, factor: tl.tensor, out: tl.tensor, transposed: tl.tensor, rows: tl.tensor, columns: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(1).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < columns)
    codes = (tl.load(x + row * columns + column, inside).to(tl.float32) * tl.load(factor)).to(out.dtype.element_ty)
    tl.store(out + row * columns + column, codes, inside)
    tl.store(transposed + column * rows + row, codes, inside)


def cast_into(x: Tensor, factor: Tensor, out: Tensor, transposed: Tensor) -> None:
    rows, columns = x.shape
    grid = (triton.cdiv(columns, _COLUMNS), triton.cdiv(rows, _ROWS))
    _cast_kernel[grid](x, factor, out, transposed, rows, columns, _ROWS, _COLUMNS, num_warps=_WARPS)
