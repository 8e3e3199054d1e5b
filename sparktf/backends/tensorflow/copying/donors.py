"""Gives a copy the attributes that cannot be pickled, such as an open file or a loaded SavedModel.

They come from a donor: a second object, which the other process makes from the original's config.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sparktf.backends.tensorflow import object_internals
from sparktf.backends.tensorflow.copying import custom_objects
from sparktf.model.libraries import is_a, library_of


class Donor:
    """A recipe for a second object like the original. Unpickling it gives that object."""

    def __init__(self, original: Any, names: Sequence[str]) -> None:
        """Tries the recipe, and raises what `get_config` or `from_config` raises.

        `names` are the attributes that cannot be pickled.
        """
        self.original, self._names = original, names
        was_built = is_a(original, "Layer") and original.built
        built = original.get_build_config() if was_built else None
        objects = custom_objects.find(original)
        with custom_objects.named_lambdas(objects):
            self._recipe = type(original), original.get_config(), built, objects
        trial = _make(*self._recipe)
        self._given = [name for name in names if name in vars(trial)]
        # What the donor gives may use the donor's variables, so the copy takes those too.
        own, others = map(object_internals.own_variables, (original, trial))
        fits = [each.shape for each in own] == [each.shape for each in others]
        self.variables = own if fits and self._given else []

    def replaced_in(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the attributes, with the donor's in place of those that cannot be pickled.

        An attribute that was assigned later, which the donor lacks, is left out. If a step uses it,
        the proof fails.
        """
        kept = {name: value for name, value in attributes.items() if name not in self._names}
        return kept | {name: _Gift(self, name) for name in self._given}

    def __reduce__(self) -> tuple[Any, ...]:
        return _make, self._recipe


class _Gift:
    def __init__(self, donor: Donor, name: str) -> None:
        self._donor, self._name = donor, name

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._donor, self._name)


def _make(kind: Any, config: dict[str, Any], built: Any, objects: Mapping[str, Any]) -> Any:
    library = library_of(object.__new__(kind))
    with library.saving.custom_object_scope(dict(objects)):
        made = kind.from_config(dict(config))
    if built and not made.built:
        made.build_from_config(built)
    return made
