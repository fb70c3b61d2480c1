"""The few undocumented parts of Numba and pyarrow that we use. If one moves, its test says so."""

import numba
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rocstream.kernels import jit
from rocstream.sources import expression_text


def test_numba_still_takes_the_option_not_to_count_references():
    assert "_nrt" in dir(numba.core.cpu.CPUTargetOptions), "see helper and step in kernels/jit.py"


def test_numba_still_resolves_calls_through_get_call_template():
    double = jit.helper(lambda x: 2 * x)
    assert numba.njit(lambda: double(1) + double(2))() == 6
    assert len(double.signatures) == 1, "see _callee in kernels/jit.py"


def test_pyarrow_still_has_the_reader_under_parquet_file(tmp_path):
    pq.write_table(pa.table({"a": [1], "b": [{"c": 2}]}), tmp_path / "a")
    reader = pq.ParquetReader()
    reader.open(str(tmp_path / "a"), page_checksum_verification=True)
    place = "see sources/formats/parquet.py"
    assert reader.column_paths == [["a"], ["b", "c"]], place
    assert [b.to_pydict() for b in reader.iter_batches(9, [0], [0], False)] == [{"a": [1]}], place


def test_pyarrow_still_prints_expressions_as_we_read_them():
    expression = (pc.field("a") < pc.field("b")) & (pc.field("kind") == "c")
    place = "see sources/expression_text.py"
    assert expression_text.mentioned(expression, ["a", "c", "kind"]) == ["a", "kind"], place
    assert expression_text.ordered_pairs(expression) == [("a", "b")], place
    assert expression_text.picks_by_position(pc.field(0) > 1), place
