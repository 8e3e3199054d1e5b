"""Times one all-reduce between two workers, and prints the cost model that follows from it."""

import json
import os
import statistics
import time

import workloads

import sparktf

SIZES = {"8 values": 8, "the MLP": 49_665, "2 million": 2_000_000}
# A step's computation for one worker's share, in ms, and the model's number of weights.
MODELS = {"MLP, 256 rows each": (1.4, 49_665), "LeNet, 160 rows each": (40, 431_080)}
MODELS["25 million weights"] = (1000, 25_000_000)


def time_sums():
    import tensorflow as tf

    from sparktf.collectives.operations import Collectives
    from sparktf.collectives.shared_memory import SharedMemory
    from sparktf.collectives.strategy import StrategyTransport

    tf.distribute.MultiWorkerMirroredStrategy()
    rank = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
    collectives = Collectives(StrategyTransport(rank, 2, group=1000))

    def milliseconds(size, repeats=50):
        @tf.function
        def loop(values):
            for _ in tf.range(repeats):
                values = collectives.sum(values)
            return values

        seconds = []
        for _ in range(6):
            started = time.perf_counter()
            loop(tf.zeros(size))
            seconds.append(time.perf_counter() - started)
        return 1000 * statistics.median(seconds[1:]) / repeats

    found = {"gRPC": {name: milliseconds(size) for name, size in SIZES.items()}}
    collectives = Collectives(SharedMemory.among(collectives))
    return found | {"memory": {name: milliseconds(size) for name, size in SIZES.items()}}


def main():
    workloads.session()
    found = sparktf.run(time_sums, num_workers=2)[0]
    print("ms for each sum:", json.dumps(found))
    # A ring of two makes two hops, and each worker sends the buffer's size once.
    hop = found["gRPC"]["8 values"] / 2
    per_value = (found["gRPC"]["2 million"] - 2 * hop) / SIZES["2 million"]
    print(f"{hop:.2f} ms a hop, {4e-3 / per_value:.0f} MB/s. Speed-up over one worker:")
    for name, (compute, weights) in MODELS.items():
        speedups = {}
        for workers in (8, 16, 32, 64, 128, 256):
            ring = 2 * (workers - 1) * (hop + weights * per_value / workers)
            speedups[workers] = round(workers * compute / (compute + ring), 1)
        print(name, speedups)


if __name__ == "__main__":
    main()
