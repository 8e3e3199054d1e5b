"""Carries events from the supervisors to the driver, each once and in order.

A post is a file named <rank>-<try of the task>-<number>. A write that is tried again may leave a
post there twice, and a listing may show a post before an earlier one.
"""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from sparktf.cluster.keys import Key
from sparktf.cluster.protocol import Event
from sparktf.store.location import Location

_READERS = 16


class Sender:
    def __init__(self, directory: Location, key: Key, rank: int, task_try: int) -> None:
        self._key = key
        self._directory, self._name, self._sent = directory, f"{rank}-{task_try}", 0

    def post(self, events: list[Event]) -> None:
        """An empty list is a sign of life."""
        self._key.write(self._directory / f"{self._name}-{self._sent}", json.dumps(events).encode())
        self._sent += 1


class Receiver:
    def __init__(self, directory: Location, key: Key) -> None:
        self._directory, self._key = directory, key
        self._received: Counter[tuple[int, int]] = Counter()

    def collect(self) -> list[tuple[int, list[Event]]]:
        """The new posts, each with its rank."""
        files = {tuple(map(int, file.name.split("-"))): file for file in self._directory.children()}
        ranks, new, repeated = [], [], []
        for (rank, task_try, number), file in sorted(files.items()):
            if number < self._received[rank, task_try]:
                repeated.append(file)
            elif number == self._received[rank, task_try]:
                self._received[rank, task_try] += 1
                ranks.append(rank)
                new.append(file)
        with ThreadPoolExecutor(_READERS) as pool:
            posts = list(pool.map(self._key.read, new))
            list(pool.map(Location.remove_file, [*new, *repeated]))
        return list(zip(ranks, map(json.loads, posts), strict=True))
