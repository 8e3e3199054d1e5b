"""Reads and shuffles Parquet with sparktf and with Petastorm, in rows per second."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import workloads
from clocks import rows_per_second


def reading(workload, rows, rounds, folder):
    """Each shuffles the rows from files in its own layout, on one thread, with nothing cached."""
    from petastorm import make_batch_reader
    from petastorm.tf_utils import make_petastorm_dataset

    from sparktf.batches.loading import Layout
    from sparktf.batches.reader import ReadingPlan
    from sparktf.columns.arrays import ColumnType, nest
    from sparktf.columns.feeds import Feed
    from sparktf.staging.selection import Selection
    from sparktf.staging.stager import Stager
    from sparktf.store.location import Location
    from sparktf.store.workspace import Workspace

    x, y = workloads.arrays(workload, rows)
    table = pa.table({"features": nest(x), "label": y})
    os.mkdir(f"{folder}/lists")
    plain = {"compression": "none", "use_dictionary": False, "row_group_size": 10_000}
    pq.write_table(table, f"{folder}/lists/0.parquet", **plain)
    selection = Selection(("features",), ("label",))
    types = {"features": ColumnType("float32", 1), "label": ColumnType("float32")}
    batches = ({name: each[name] for name in types} for each in table.to_batches(10_000))
    stager = Stager(Workspace.named(Location.parse(folder), "staged"))
    data = stager.stage_batches(batches, types, selection)
    feeds = [Feed("x", ("features",), "float32", (64,)), Feed("y", ("label",), "float32", ())]
    options = {"batch_size": 256, "workers": 1, "shuffle": True, "seed": 0}
    plan = ReadingPlan.of(data, Layout.of(feeds, data), 512 << 20, **options)

    def with_sparktf():
        reader, _ = plan.open(0, 1)
        assert sum(run.sizes.sum() for run in reader.read(reader.schedule.steps)) == rows

    url, shuffled = f"file://{folder}/lists", {"reader_pool_type": "dummy", "shuffle_rows": True}

    def in_row_groups():
        with make_batch_reader(url, **shuffled) as reader:
            assert sum(len(group.label) for group in reader) == rows

    def in_batches():
        with make_batch_reader(url, **shuffled) as reader:
            batches = make_petastorm_dataset(reader).rebatch(256).as_numpy_iterator()
            assert sum(len(batch.label) for batch in batches) == rows

    actions = {"sparktf": with_sparktf, "petastorm_groups": in_row_groups, "petastorm": in_batches}
    return rows_per_second(actions, rows, rounds)


CONTENDERS = {"reading": reading}
