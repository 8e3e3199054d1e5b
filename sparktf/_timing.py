"""How long the driver and its tasks wait for each other, in seconds.

SPARKTF_TIME_SCALE multiplies all of these, so that tests of faults need not wait as long. The
driver and the executors must have the same value.
"""

import os


class _Seconds:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __get__(self, instance: object, owner: type) -> float:
        return self._seconds * float(os.environ.get("SPARKTF_TIME_SCALE", 1))


class Times:
    # Together these keep the store's calls below one a second for each worker, plus two.
    driver_poll = _Seconds(2)
    supervisor_poll = _Seconds(3)
    first_rank_post = _Seconds(4)  # it reports the progress
    post = _Seconds(12)  # also without news, as a sign of life
    post_heard = _Seconds(12 + 3 * 2)  # a live task's next post, unless the store is away

    lease_renewal = _Seconds(5)
    lease_reading = _Seconds(15)
    least_driver_silence = _Seconds(60)
    full_store = _Seconds(10)  # a checkpoint that does not fit fills the store for a moment
    growth_delay = _Seconds(8)  # for a newcomer's imports, and for more newcomers
    spare_look = _Seconds(8)  # for idle executors, which a shorter fit leaves alone
    first_cause = _Seconds(10)  # after a worker has lost a peer, for the peer's own report
