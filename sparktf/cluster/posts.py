"""Carries events from the supervisors to the driver, each once and in order.

A post is a file named <partition>-<try>-<number>. A write that is tried again may leave a
post there twice, and a listing may show a post before an earlier one.
"""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from sparktf.cluster.keys import Key
from sparktf.cluster.protocol import Event, TaskId
from sparktf.store.location import Location

_READERS = 16


class Sender:
    def __init__(self, directory: Location, key: Key, task: TaskId) -> None:
        self._directory, self._key = directory, key
        self._name, self._sent = f"{task.partition}-{task.try_number}", 0

    def post(self, events: list[Event]) -> None:
        """Writes the events as this task's next post. An empty list is a sign of life."""
        self._key.write(self._directory / f"{self._name}-{self._sent}", json.dumps(events).encode())
        self._sent += 1


class Receiver:
    def __init__(self, directory: Location, key: Key) -> None:
        self._directory, self._key = directory, key
        self._received: Counter[TaskId] = Counter()

    def collect(self) -> list[tuple[TaskId, list[Event]]]:
        """The new posts, each with its sender."""
        files = {tuple(map(int, file.name.split("-"))): file for file in self._directory.children()}
        senders, new, repeated = [], [], []
        for (partition, try_number, number), file in sorted(files.items()):
            task = TaskId(partition, try_number)
            if number < self._received[task]:
                repeated.append(file)
            elif number == self._received[task]:
                self._received[task] += 1
                senders.append(task)
                new.append(file)
        with ThreadPoolExecutor(_READERS) as pool:
            posts = list(pool.map(self._key.read, new))
            list(pool.map(Location.remove_file, [*new, *repeated]))
        return list(zip(senders, map(json.loads, posts), strict=True))
