"""The table of cases: who does which work on which input, and what rocstream aims for."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import contenders
import inputs
import numpy as np
import peers
import pyarrow.parquet as pq
from data import CROWDED
from harness import CORES, OURS, ROUNDS, SPEED, TIME, Target, at_least, at_most
from inputs import Input
from oracle import AREAS


@dataclass(frozen=True)
class Entry:
    """A contender. Its areas must be within `tolerance` of the truth on balanced scores."""

    name: str
    run: Callable
    tolerance: float = 1e-9
    needs: tuple[str, ...] = ()  # modules without which it is skipped
    targets: tuple[Target, ...] = ()
    scale: float = 1
    input: Input | None = None  # if it differs from the race's

    def beaten(self, times):
        """With the target that rocstream has at least `times` its speed."""
        return replace(self, targets=(at_least(SPEED, times),))

    def within(self, times):
        """With the target that rocstream takes at most `times` its time."""
        return replace(self, targets=(at_most(TIME, times),))


@dataclass(frozen=True)
class Race:
    """Contenders that do the same work, one after the other. The first is rocstream."""

    section: str
    case: str
    input: Input
    entries: list[Entry]
    rounds: int = ROUNDS
    load: Callable = lambda data: data  # not timed
    memory: bool = False  # run each in a fresh process, and note its peak
    environment: dict[str, str] = field(default_factory=dict)  # for a process of its own


def keyword(text):
    """One word that `-k` can match."""
    return re.sub(r"\W+", "_", text.replace(",", ""))


def ours(run=contenders.stream, tolerance=1e-4, **options):
    return Entry(OURS, partial(run, **options), tolerance)


def small_batches(data):
    return pq.read_table(data.path).to_batches(256)


def small_arrays(data):
    return [(batch[0].to_numpy(), batch[1].to_numpy()) for batch in small_batches(data)]


PLAIN = Input()
# Even bins count a bin as a tie, so these tolerances only show that the work was done.
DUCKDB = Entry("DuckDB", peers.duckdb, 1e-3, ("duckdb",))
POLARS = Entry("Polars", peers.polars, 1e-3, ("polars",))
NUMPY = Entry("NumPy loop", peers.numpy_loop, 1e-3)
SKLEARN = Entry("scikit-learn", peers.sklearn, needs=("sklearn",))
RAPIDSTATS = Entry("rapidstats", peers.rapidstats, 1e-6, ("rapidstats",))
SCORS = Entry("scors", peers.scors, 1e-6, ("scors",))
SCORS_PRESORTED = Entry("scors after NumPy sorts", peers.scors_presorted, 1e-6, ("scors",))
TORCH = Entry("torchmetrics exact", peers.torchmetrics, 1e-4, ("torchmetrics",))
TORCH_BINNED = Entry("torchmetrics binned", peers.torchmetrics_binned, 2e-2, ("torchmetrics",))
SPARK = Entry("Spark evaluator", peers.spark, 1e-3, ("pyspark",))
DECODE = Entry("decode alone", contenders.decode)
PLAIN_RUN = Entry("plain run", contenders.stream, 1e-4, input=PLAIN)
EXACT_RUN = Entry("rocstream exact", contenders.exact)

STREAMING_PEERS = [DUCKDB, POLARS, NUMPY]
IN_MEMORY_PEERS = [SKLEARN, RAPIDSTATS, SCORS, SCORS_PRESORTED, TORCH, TORCH_BINNED]

_HEADLINE = [ours(), DECODE.within(1.5), DUCKDB.beaten(3.5), POLARS.beaten(3.5), NUMPY.beaten(2)]
_RANKED = ours(names=AREAS)  # for scores that are no probabilities
_TYPES = {32: "int8 and float32", 64: "int64 and float64"}
_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
_FEATURES = {
    "weights": (Input(vary=inputs.weighted), {"weight": "weight"}),
    "logits": (Input(shape="margin"), {"logits": True}),
    "rounded scores": (Input(shape="rounded"), {}),
    "sorted scores": (Input(write=inputs.by_score), {}),
    "1,000 thresholds": (PLAIN, {"thresholds": np.linspace(0.0005, 0.9995, 1000)}),
    "boolean labels": (Input(write=inputs.boolean_labels), {}),
    "text labels": (Input(write=inputs.text_labels), {}),
    "nullable labels": (Input(vary=inputs.partly_labelled), {}),
}
LOG_SHARE = 0.4
_USERS = {"integer": inputs.users, "text": inputs.text_users}
_IDS = {"integer": inputs.ids, "text": inputs.text_ids}
_GROUP_PEERS = [replace(DUCKDB, run=peers.duckdb_groups), replace(POLARS, run=peers.polars_groups)]
_DUCKDB_JOIN = replace(DUCKDB, name="DuckDB's join into rocstream", run=peers.duckdb_join)
_THREADS = sorted({CORES, *(2**power for power in range(CORES.bit_length()))})

RACES = [
    *(
        Race("Parquet", types, Input(bits=bits), _HEADLINE, rounds=20)
        for bits, types in _TYPES.items()
    ),
    Race("Parquet", "zstd from Polars", Input(write=inputs.polars_zstd), _HEADLINE[:2]),
    Race("Parquet", "Numba held to AVX2", PLAIN, _HEADLINE, environment=_AVX2),
    Race(
        "Peers",
        "AUC and AP",
        Input(share=0.2),
        [ours(), EXACT_RUN, DECODE, *STREAMING_PEERS, *IN_MEMORY_PEERS],
        rounds=2,
        memory=True,
    ),
    *(
        Race("Features", name, recipe, [ours(**options), PLAIN_RUN.within(2)])
        for name, (recipe, options) in _FEATURES.items()
    ),
    *(
        Race(
            "Sharper bins",
            f"margins with 1% positives{case}",
            Input(shape="rare-margin", copies=copies),
            [_RANKED, replace(PLAIN_RUN, input=Input(copies=copies)).within(times)],
            rounds,
        )
        for case, copies, times, rounds in (
            ("", 1, 3, ROUNDS),
            (", ten times the rows", 10, 1.5, 3),
        )
    ),
    *(
        Race(
            "Sharper bins",
            f"{shape} with a second pass",
            Input(shape=shape, bits=64),
            [_RANKED, replace(PLAIN_RUN, input=Input(bits=64)).within(4), DECODE],
            rounds=5,
        )
        for shape in CROWDED
    ),
    Race(
        "Formats",
        "CSV",
        Input(share=0.2, bits=64, write=inputs.csv),
        [ours(), DUCKDB.beaten(1)],
        rounds=5,
    ),
    Race(
        "Formats",
        "tiny files",
        Input(share=0.1, write=inputs.tiny_files),
        [ours(), DECODE.within(1.5)],
        rounds=5,
    ),
    *(
        Race(
            "Exact",
            types,
            Input(share=0.4, bits=bits),
            [ours(contenders.exact, 1e-11), RAPIDSTATS.beaten(8), SCORS.beaten(8), SCORS_PRESORTED],
            rounds=2,
        )
        for bits, types in _TYPES.items()
    ),
    Race(
        "Statistics",
        "1,000 slices",
        Input(vary=inputs.sliced),
        [ours(contenders.slices), replace(DUCKDB, run=peers.duckdb_slices).beaten(6)],
        rounds=3,
    ),
    Race(
        "Statistics",
        "1,000 bootstrap draws of AP",
        Input(share=0.02),
        [
            ours(contenders.bootstrap, 2e-2),
            replace(
                RAPIDSTATS,
                run=peers.rapidstats_bootstrap,
                tolerance=2e-2,
                scale=contenders.DRAWS / peers.RAPIDSTATS_DRAWS,
            ).beaten(100),
        ],
        rounds=2,
        load=peers.arrays,
    ),
    Race(
        "Statistics",
        "compare two models",
        Input(vary=inputs.two_models),
        [ours(contenders.compare), PLAIN_RUN.within(5)],
        rounds=5,
    ),
    *(
        Race(
            "Logs",
            f"group AUC, {kind} ids",
            Input(share=LOG_SHARE, vary=vary),
            [ours(contenders.groups), *(peer.beaten(2.5) for peer in _GROUP_PEERS)],
            rounds=3,
        )
        for kind, vary in _USERS.items()
    ),
    *(
        Race(
            "Logs",
            f"clusters and AUC's interval, {kind} ids",
            Input(share=LOG_SHARE, vary=vary),
            [
                ours(contenders.clusters),
                replace(PLAIN_RUN, input=None).within(6),
                replace(DECODE, run=contenders.decode_users),
            ],
        )
        for kind, vary in _USERS.items()
    ),
    *(
        Race(
            "Logs",
            f"a shuffled join, {kind} ids",
            Input(share=LOG_SHARE, vary=vary, write=inputs.shuffled),
            [ours(contenders.join), _DUCKDB_JOIN.within(1.5)],
            rounds=3,
        )
        for kind, vary in _IDS.items()
    ),
    *(
        Race(
            "Logs",
            f"a join in the same order, {kind} ids",
            Input(share=LOG_SHARE, vary=vary, write=inputs.in_step),
            [ours(contenders.join), replace(DECODE, run=contenders.decode_sides).within(1.5)],
            rounds=5,
        )
        for kind, vary in ({"rising": inputs.rising_ids} | _IDS).items()
    ),
    *(
        Race(
            "In memory",
            f"{method} with 256-row batches",
            Input(share=0.02048),
            [ours(run), replace(NUMPY, name="NumPy update", run=rival).beaten(1)],
            load=load,
        )
        for method, run, rival, load in (
            ("update", contenders.updates, peers.numpy_updates, small_batches),
            ("update_arrays", contenders.array_updates, peers.numpy_array_updates, small_arrays),
        )
    ),
    *(
        Race(
            "In memory",
            f"AUC of {size} arrays",
            recipe,
            [
                ours(contenders.arrays_auc, 1e-11),
                replace(SKLEARN, run=peers.sklearn_auc).beaten(times),
            ],
            rounds,
            peers.arrays,
        )
        for size, recipe, times, rounds in (
            ("small", Input(rows=1000, bits=64), 3, 200),
            ("large", Input(share=0.2, bits=64), 25, 2),
        )
    ),
    Race(
        "Command line",
        "whole process",
        Input(rows=10_000, bits=64),
        [
            ours(contenders.command_line),
            replace(SKLEARN, name="pandas and scikit-learn", run=peers.sklearn_script).beaten(1),
        ],
        rounds=5,
    ),
    *(
        Race(
            "Threads",
            f"{threads} of {CORES} cores",
            PLAIN,
            [ours(threads=threads), replace(DECODE, run=partial(DECODE.run, threads=threads))],
        )
        for threads in _THREADS
    ),
    Race(
        "Spark",
        "local DataFrame",
        Input(share=0.2, bits=64),
        [replace(ours(peers.on_spark), needs=SPARK.needs), SPARK.beaten(10)],
        rounds=1,
        memory=True,
    ),
]
