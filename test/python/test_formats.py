"""Every block format means what the `gguf` package, which is the format's own, decodes it to."""

import gguf
import kgen
import numpy as np
import pytest

FORMATS = """q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs
    mxfp4 nvfp4 iq3_s iq3_xxs iq2_s iq2_xs iq2_xxs iq1_s iq1_m""".split()
# So many random blocks that each entry of the largest codebook comes up 16 times on average.
ROWS, COLUMNS = 256, 1024


def random_blocks(name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    blocks = np.random.default_rng(5).integers(0, 256, gguf.quant_shape_to_byte_shape((ROWS, COLUMNS), kind), np.uint8)
    with np.errstate(all="ignore"):
        return blocks, gguf.dequantize(blocks, kind)


@pytest.mark.parametrize("name", FORMATS)
def test_cast_and_embed_decode_as_gguf_does(name):
    blocks, wanted = random_blocks(name)
    shape = f"[{ROWS}, {COLUMNS}]"
    kernel = kgen.compile(f"""kernel k(w: {name}{shape}, ids: i32[{ROWS}]) -> (y: f32{shape}, z: f32{shape}) {{
        y = cast(w, f32)
        z = embed(w, ids)
    }}""").k
    ids = np.arange(ROWS, dtype=np.int32)[::-1].copy()
    whole, rows = kernel(blocks, ids)
    # Random bytes also make scales that are not finite. Where one meets a zero, infinity and NaN are equally right.
    finite = np.isfinite(wanted)
    for got in (whole, rows[ids]):
        np.testing.assert_array_equal(np.isfinite(got), finite)
        np.testing.assert_array_equal(got[finite], wanted[finite])
