"""Finds the smallest parts of a step that must get the whole batch for it to be exact.

A step is exact if each gradient is that of a mean over rows, each variable gets the same value on
every worker, and each metric's variable gains a sum over rows. Where the rows' flow does not show
that, the part in which it went astray is given the whole batch, and the step is followed again.
If that part cannot take the whole batch, or that is not enough, the part around it gets it.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow import internals
from sparktf.backends.tensorflow.coupling import operation_kinds as kinds
from sparktf.backends.tensorflow.coupling.exchanges import flow_after_exchange
from sparktf.backends.tensorflow.coupling.gatherings import gathering_for
from sparktf.backends.tensorflow.coupling.recording import Call, Note, Recording, Role, Trust
from sparktf.backends.tensorflow.coupling.row_flow import (
    BATCH,
    FREE,
    MEAN,
    MIXED,
    SIZE,
    SUM,
    UNSEEN,
    Flow,
    RowFlow,
    Rows,
    joined,
)
from sparktf.backends.tensorflow.proof.operations import users_line
from sparktf.backends.tensorflow.step.whole_batch import Gathering

# Of an operation's inputs, the first of these flows is the likeliest cause of a fault.
_SUSPECTS = (MIXED, BATCH, SUM, SIZE, MEAN)


@dataclass
class Verdict:
    gatherings: dict[Hashable, Gathering] = field(default_factory=dict)  # by the parts' keys
    coupled: dict[Hashable, str] = field(default_factory=dict)  # those parts' names, by kind
    replicated: set[int] = field(default_factory=set)  # places in `metric_state_of`
    shared_tables: set[Hashable] = field(default_factory=set)  # see `GradientBuffers`
    sums: list[bool] = field(default_factory=list)  # see `Gradients.expect`
    obstacle: str | None = None  # why the step cannot be divided at all


@dataclass(frozen=True, eq=False)
class _Frame:
    """A call that is being followed."""

    call: Call
    parent: "_Frame | None"
    gathering: Gathering | None  # None if it cannot be given the whole batch
    has_whole_batch: bool
    adds_sums: bool


_Origin = tuple[_Frame | None, tf.Operation]


def judge(
    recordings: tuple[Recording, Recording],
    exact: bool,
    forced: Collection[Hashable] = (),
) -> Verdict:
    """Returns which parts of a recorded step must get the whole batch, or why that cannot help.

    Parts of the `forced` kinds get the whole batch anyway. Unless `exact`, only metrics may.
    """
    calls = [note.call for note in recordings[0].notes.values() if note.call]
    coupled = {call.key for call in calls if call.kind in forced and exact}
    replicated: set[int] = set()
    while True:
        walk = _Walk(recordings, coupled, replicated, exact)
        verdict = walk.run()
        if verdict.replicated != replicated:  # until now they were read as sums
            replicated = verdict.replicated
        elif walk.blamed - coupled:
            coupled |= walk.blamed
        else:
            return verdict


class _Walk:
    def __init__(
        self,
        recordings: tuple[Recording, Recording],
        coupled: set[Hashable],
        replicated: set[int],
        exact: bool,
    ) -> None:
        self.blamed: set[Hashable] = set()
        recording, twin = self._recording, self._twin = recordings
        self._coupled, self._replicated = coupled, replicated
        self._exact = exact
        self._verdict = Verdict(replicated=set(replicated))
        self._flow = RowFlow((recording.rows, twin.rows))
        self._handles = dict(recording.metric_handles)
        self._origins: dict[int, frozenset[_Origin]] = {}
        self._frame: _Frame | None = None
        self._has_gradient_in_loop = False
        self._lookups_by_row: list[tuple[Hashable, _Origin]] = []

    def run(self) -> Verdict:
        recording, twin = self._recording, self._twin
        self._follow(recording.graph, twin.graph, {id(each): None for each in recording.batch})
        results = set(map(_formula, recording.metric_results))
        self._require((x for x in recording.logs if _formula(x) not in results), FREE, MEAN)
        # A table's gradient is either summed or gathered, so its lookups must be of one sort.
        self._blame(x for table, x in self._lookups_by_row if table in self._verdict.shared_tables)
        if self._has_gradient_in_loop and len(set(self._verdict.sums)) > 1 and self._exact:
            self._verdict.obstacle = "takes gradients of both sums and means, some in a loop"
        return self._verdict

    def _follow(self, graph: Any, twin: Any, given: Mapping[int, Flow | None]) -> None:
        """Follows the rows through each operation of a graph and its twin.

        `given` has the flows of the graph's inputs, with None for the inputs of the batch.
        """
        flow, operations, twins = self._flow, graph.get_operations(), twin.get_operations()
        if [each.type for each in operations] != [each.type for each in twins]:
            raise VariesWithRowsError
        for operation, other in zip(operations, twins, strict=True):
            flow.pair(operation, other)
            if note := self._recording.notes.get(operation):
                self._follow_note(note, operation)
            elif operation.outputs and id(output := operation.outputs[0]) in given:
                found = given[id(output)] or flow.by_shape(output)
                self._set(output, UNSEEN if found is MIXED and not given[id(output)] else found)
            elif bodies := internals.bodies_of(operation):
                self._follow_bodies(operation, bodies, internals.bodies_of(other))
            elif kinds.changes_state(operation):
                self._check_change(operation)
            elif operation.type == "ReadVariableOp" and self._is_total(operation.inputs[0]):
                self._set(operation.outputs[0], SUM)
            else:
                for output in operation.outputs:
                    self._set(output, flow.follow(operation, output))
                if operation.type in kinds.LOOKING_UP and self._exact:
                    self._note_lookup(operation)

    def _note_lookup(self, operation: tf.Operation) -> None:
        table, indices, *_ = operation.inputs
        for handle in kinds.handles_behind(table):
            if (key := self._recording.variable_handles.get(id(handle))) is None:
                continue
            if self._flow.of(indices) in (FREE, BATCH):
                self._verdict.shared_tables.add(key)
            else:
                self._lookups_by_row.append((key, (self._frame, operation)))

    def _follow_bodies(self, operation: tf.Operation, bodies: list[Any], twins: list[Any]) -> None:
        """Follows a loop, a condition or a call."""
        inputs, flow = list(operation.inputs), self._flow
        is_loop = operation.type.endswith("While")
        is_choice = operation.type.endswith(("If", "Case"))
        deciding = flow.of(inputs.pop(0)) if is_choice else FREE
        flows = list(map(flow.of, inputs))

        def results(at: int) -> list[Flow]:
            for outer, inner in zip(inputs, bodies[at].inputs, strict=True):
                if id(outer) in self._handles:
                    self._handles[id(inner)] = self._handles[id(outer)]
            given = dict(zip(map(id, bodies[at].inputs), flows, strict=True))
            self._follow(bodies[at], twins[at], given)
            return list(map(flow.of, bodies[at].outputs))

        before = None
        while is_loop and flows != before and (deciding := results(0)[0]) is FREE:
            before, flows = flows, list(map(joined, flows, results(1)))
        if deciding is not FREE:
            if kinds.changes_state(operation):
                self._blame([(self._frame, operation)])
            is_mixed = MIXED in [deciding, *flows] and not flow.is_trusting
            flows = [MIXED if is_mixed else flow.in_doubt(each) for each in operation.outputs]
        elif not is_loop:
            flows, *others = map(results, range(len(bodies)))
            for each in others:
                flows = list(map(joined, flows, each))
        for output, found in zip(operation.outputs, flows, strict=False):
            self._set(output, found)

    def _is_total(self, handle: tf.Tensor) -> bool:
        """Returns whether a handle is of a metric's variable to which each worker adds its part."""
        return id(handle) in self._handles and self._handles[id(handle)] not in self._replicated

    def _check_change(self, operation: tf.Operation) -> None:
        handle, *values = operation.inputs
        frame = self._frame
        for output in operation.outputs:
            self._set(output, self._flow.follow(operation, output))
        if self._flow.has_whole_batch and id(handle) in self._handles:
            self._verdict.replicated.add(self._handles[id(handle)])
        if not self._is_total(handle):
            self._require(values, FREE, *[BATCH] * self._flow.has_whole_batch)
        elif not (frame and frame.adds_sums):
            is_adding = operation.type.startswith("Assign") and self._flow.is_sum(values[0])
            if not is_adding:
                is_in_metric = frame and frame.call.is_metric
                self._blame([(frame, operation)] if is_in_metric else self._causes(values))

    def _follow_note(self, note: Note, operation: tf.Operation) -> None:
        flow, role = self._flow, note.role
        if note.call:
            (self._begin if role is Role.BEGIN else self._end)(note.call, operation)
            return
        if role is Role.INPUT_GRADIENT:
            self._verdict.sums.append(any(flow.of(each) is SUM for each in note.given))
            self._has_gradient_in_loop |= operation.graph is not self._recording.graph
        if role is Role.BACKWARD:
            # A worker has only its own rows' gradients, also where a part gets the whole batch.
            if MIXED in map(flow.of, note.results) and MIXED not in map(flow.of, note.given):
                self._blame((None, cause) for _, cause in self._suspects(note.results))
        elif flow.has_whole_batch:  # nothing is exchanged there
            if role in (Role.WEIGHT_GRADIENT, Role.INPUT_GRADIENT, Role.UPDATE, Role.GATHER):
                self._require(note.given, FREE, BATCH)
        elif role is Role.UPDATE:
            self._require(note.given, FREE)
        elif role is Role.AVERAGE:
            self._require(note.given[:1], FREE, MEAN)
            if not all(map(flow.is_sum, note.given[1:])):
                self._blame([(self._frame, operation)])
        elif role in (Role.WEIGHT_GRADIENT, Role.INPUT_GRADIENT):
            self._check_gradient(note, operation)
        else:
            for result in note.results:
                self._set(result, flow_after_exchange(flow, note, result), note.given)

    def _check_gradient(self, note: Note, operation: tf.Operation) -> None:
        """Blames the causes of any target whose gradient the workers could not add up exactly.

        A worker weights a number by its part of the rows, and sums a target that has rows.
        """
        flow = self._flow
        numbers = [each for each in note.given if each.shape.num_elements() == 1]
        others = [each for each in note.given if each.shape.num_elements() != 1]
        self._require(others, Rows)
        if note.role is Role.INPUT_GRADIENT and self._verdict.sums[-1]:
            self._require(numbers, SUM)
        else:
            self._require(numbers, FREE, MEAN)
        for result in note.results:  # of a tensor without rows, a worker has only a part
            if not isinstance(flow.of(result), Rows):
                self._set(result, MIXED, [])

    def _begin(self, call: Call, operation: tf.Operation) -> None:
        parent, flow = self._frame, self._flow
        if parent and (parent.has_whole_batch or parent.adds_sums):
            self._enter(_Frame(call, parent, None, parent.has_whole_batch, parent.adds_sums))
            return
        tensors = [each for own in call.arguments for each in own]
        self._settle(tensors)
        gathering = gathering_for(call, flow, self._recording.rows)
        is_coupled = call.key in self._coupled
        if is_coupled and not self._adopt(call, gathering):
            self._blame([(parent, operation)])
            is_coupled = False
        adds_sums = call.trust is Trust.ADDS_SUMS and not is_coupled
        frame = _Frame(call, parent, gathering, is_coupled, adds_sums)
        flows = set(map(flow.of, tensors))
        rows = {each for each in flows if isinstance(each, Rows)}
        if adds_sums and tensors and (not rows or flows - rows - {FREE}):
            self._blame([(frame, operation)])
        self._enter(frame)
        if is_coupled:
            for each in tensors:
                if isinstance(flow.of(each), Rows) or flow.of(each) is UNSEEN:
                    self._set(each, BATCH, [])

    def _adopt(self, call: Call, gathering: Gathering | None) -> bool:
        """Records how the part gets the whole batch, and returns whether it can get it here.

        It must get it in the same way as at its earlier calls.
        """
        if gathering is None or self._verdict.gatherings.get(call.key, gathering) != gathering:
            return False
        self._verdict.gatherings[call.key] = gathering
        self._verdict.coupled.setdefault(call.kind, call.name)
        return True

    def _end(self, call: Call, operation: tf.Operation) -> None:
        frame, flow = self._frame, self._flow
        assert frame is not None
        if frame.parent and (frame.parent.has_whole_batch or frame.parent.adds_sums):
            self._enter(frame.parent)
            return
        tensors = [each for own in call.results for each in own]
        if frame.has_whole_batch:
            self._require(tensors, FREE, BATCH, MEAN)
        self._settle(tensors)
        self._enter(frame.parent)
        for own in call.results:
            for each in own:
                if id(own) in call.ragged and (frame.has_whole_batch or flow.of(each) is not FREE):
                    flow.set(each, UNSEEN)
                elif flow.of(each) in (BATCH, UNSEEN):
                    found = flow.by_shape(each)
                    self._set(each, found if isinstance(found, Rows) else UNSEEN, [])

    def _settle(self, tensors: list[tf.Tensor]) -> None:
        """Blames what has mixed these tensors, and goes on as if that had got the whole batch."""
        for each in tensors:
            if self._flow.of(each) is MIXED:
                self._blame(self._causes([each]))
                found = self._flow.by_shape(each)
                self._flow.set(each, UNSEEN if found is MIXED else found)

    def _enter(self, frame: _Frame | None) -> None:
        self._frame, flow = frame, self._flow
        flow.has_whole_batch = bool(frame and frame.has_whole_batch)
        flow.is_trusting = False
        if frame and frame.call.trust is Trust.UNLESS_SHOWN:
            # Trust is for rows as a layer usually gets them, and not for several sets end to end.
            dense = [x for own in frame.call.arguments for x in own if type(flow.of(x)) is Rows]
            flow.is_trusting = all(map(flow.is_in_order, dense))

    def _set(self, tensor: tf.Tensor, flow: Flow, inputs: Iterable[Any] | None = None) -> None:
        self._flow.set(tensor, flow)
        if flow in _SUSPECTS:
            given = tensor.op.inputs if inputs is None else inputs
            causes = self._suspects(list(given)) if flow not in (SIZE, BATCH) else None
            self._origins[id(tensor)] = causes or frozenset([(self._frame, tensor.op)])

    def _suspects(self, tensors: list[tf.Tensor]) -> frozenset[_Origin]:
        for suspect in _SUSPECTS:
            if found := [each for each in tensors if self._flow.of(each) is suspect]:
                return frozenset().union(*(self._origins.get(id(each), ()) for each in found))
        return frozenset()

    def _causes(self, tensors: list[tf.Tensor]) -> Iterable[_Origin]:
        return self._suspects(tensors) or [(self._frame, tensors[0].op)]

    def _require(self, tensors: Iterable[tf.Tensor], *allowed: Any) -> None:
        for each in tensors:
            found = self._flow.of(each)
            if found not in allowed and type(found) not in allowed:
                self._blame(self._causes([each]))

    def _blame(self, origins: Iterable[_Origin]) -> None:
        for frame, operation in origins:
            while frame and (frame.gathering is None or frame.call.key in self._coupled):
                frame = frame.parent
            if frame and (self._exact or frame.call.is_metric):
                self.blamed.add(frame.call.key)
            elif self._exact and not self._verdict.obstacle:
                where = users_line(operation) or f"its operation {operation.name}"
                self._verdict.obstacle = f"may compare or mix the rows of a batch, at {where}"


class VariesWithRowsError(Exception):
    """The two traces have different operations."""


def _formula(tensor: tf.Tensor) -> Hashable:
    """Returns a key for how a tensor is computed, which is equal for two results of one metric.

    Other tensors mostly differ within a few levels.
    """

    def within(tensor: tf.Tensor, depth: int) -> Hashable:
        operation = tensor.op
        if operation.type == "Identity":
            return within(operation.inputs[0], depth)
        if operation.type == "Const":
            return operation.get_attr("value").SerializeToString()
        if operation.type == "Placeholder" or not depth:
            return operation.name if depth else operation.type
        return operation.type, *(within(each, depth - 1) for each in operation.inputs)

    return within(tensor, depth=8)
