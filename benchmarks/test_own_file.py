"""The contenders on a file that the user names."""

import os

import cases
import contenders
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import FULL_ROWS, PEAK, fresh_process, peak_memory
from inputs import Data
from oracle import AREAS, area_error, check

import rocstream as rs

pytestmark = pytest.mark.filterwarnings("ignore")

_OURS = [cases.ours(names=AREAS), cases.EXACT_RUN]
_ENTRIES = [*_OURS, cases.DECODE, *cases.STREAMING_PEERS, *cases.IN_MEMORY_PEERS]


@pytest.fixture(scope="module")
def own(pytestconfig):
    """The file, and whether the peers can take it. It may pass memory, so the truth is our own."""
    path, label, score = map(pytestconfig.getoption, ("file", "label", "score"))
    if path is None:
        pytest.skip("no --file was given")
    try:
        exact = rs.evaluate_stream(path, label=label, score=score, exact=True)
    except rs.InputError as error:
        pytest.exit(str(error), 2)
    rows, (low, high) = exact.n_rows + exact.n_unlabelled, exact.score_range
    truth = contenders.measures(exact, AREAS) | {"rows": rows}
    data = Data(path, rows, truth, (min(low, 0), max(high, 1)), label, score)
    return data, _suits_peers(data) and not exact.n_unlabelled


def _suits_peers(data):
    if not (data.path.endswith(".parquet") and os.path.isfile(data.path)):
        return False
    file = pq.ParquetFile(data.path)
    kinds = {field.name: field.type for field in file.schema_arrow}
    if kinds.get(data.score) not in (pa.float32(), pa.float64()):
        return False
    if not pa.types.is_integer(kinds.get(data.label, pa.null())):
        return False
    return all(b[0].to_numpy(False).min() >= 0 for b in file.iter_batches(columns=[data.label]))


@pytest.mark.parametrize("entry", _ENTRIES, ids=lambda entry: cases.keyword(entry.name))
def test_own_file(entry, own, measure, require):
    require(entry)
    data, suits_peers = own
    if entry not in _OURS and not suits_peers:
        pytest.skip("the peers need one .parquet file of 0/1 integer labels and float scores")
    if entry in cases.IN_MEMORY_PEERS and data.rows > FULL_ROWS:
        pytest.skip(f"the peers that hold every row are left out past {FULL_ROWS:,} rows")
    row = {"section": "Your file", "case": "AUC and AP", "contender": entry.name}
    answer = measure(lambda: entry.run(data), rows=data.rows, rounds=3, **row)
    if entry in (*_OURS, cases.DECODE):
        check(answer, data.truth, 2e-4)
    with fresh_process() as call:
        call(entry.run, data)
        measure.note({PEAK: call(peak_memory)})
    if entry is not cases.DECODE:
        measure.note({"Error": area_error(answer, data.truth)})
