"""Decides where a fit's random numbers begin."""

from sparktf.copying.seeds import Randomness
from sparktf.engine.request import FitRequest
from sparktf.model.libraries import is_a


def of(request: FitRequest, is_program_seeded: bool) -> Randomness:
    """Returns where a fit's random numbers begin.

    A model's random numbers go on from their state, as in Keras, or else follow the fit's seed. In
    a program without a seed of its own that state is arbitrary, and would undo a given `seed`.
    Orca's Estimator, which fits one model again and again, would repeat it.
    """
    if notes := request.earlier_notes:
        return Randomness(default_generator=notes.default_seed, preprocess=notes.preprocess_seeds)
    is_arbitrary = request.seed is not None and not is_program_seeded
    if is_arbitrary or request.wants_state:
        return Randomness(redraws=True)
    if request.seed is None and is_a(request.model, "Model"):
        return Randomness.of_this_process()
    return Randomness()
