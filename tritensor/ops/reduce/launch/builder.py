"""Turns a reduction's plan into kernel launches."""

from tritensor.core.device import Device
from tritensor.core.layout import Axes, Axis, ceil_div, count, dense_strides, merge, vector_width
from tritensor.core.program import Int32, Launch, Pointer, Program, Scratch, tensor_pointers
from tritensor.core.tensors import TensorSpec
from tritensor.jit.elements import Element
from tritensor.jit.indexing import group_argument, sized_integer
from tritensor.jit.results import Outputs
from tritensor.ops.reduce.kernels import paths
from tritensor.ops.reduce.kernels.loading import Run
from tritensor.ops.reduce.launch.job import inputs_argument, job_arguments
from tritensor.ops.reduce.launch.merging import Partials, merge_launch
from tritensor.ops.reduce.plan.access import dense_inputs, vectors_per_run
from tritensor.ops.reduce.plan.planner import ReductionSchedule

_KERNELS = {
    "full": paths.full_kernel,
    "inner": paths.inner_kernel,
    "outer": paths.outer_kernel,
}


def program(plan: ReductionSchedule, device: Device) -> Program:
    scratch = Scratch()
    inputs, outputs = tensor_pointers(plan.problem.inputs, plan.problem.outputs)
    steps = launches(plan, inputs, outputs, scratch, device)
    return Program(steps, len(inputs), plan.problem.results, scratch.size)


def launches(
    plan: ReductionSchedule,
    inputs: tuple[Pointer, ...],
    outputs: tuple[Pointer, ...],
    scratch: Scratch,
    device: Device,
) -> tuple[Launch, ...]:
    problem, first = plan.problem, len(inputs)
    if plan.tiles == 0:
        return ()
    if plan.splits == 1:
        return (_reduce(plan, inputs, outputs, problem.outputs, problem.kept, device),)

    elements = plan.splits * count(problem.kept)
    partials = tuple(scratch.reserve(elements, d) for d in problem.computation.part_dtypes)
    partial_specs = tuple(TensorSpec.dense((elements,), pointer.dtype) for pointer in partials)
    packed = dense_strides([axis.size for axis in problem.kept])
    to_partials = tuple(
        Axis(axis.size, axis.strides[:first] + (stride,) * len(partials))
        for axis, stride in zip(problem.kept, packed, strict=True)
    )
    to_outputs = [Axis(axis.size, axis.strides[first:]) for axis in problem.kept]
    return (
        _reduce(plan, inputs, partials, partial_specs, to_partials, device),
        merge_launch(
            Partials(partials, plan.splits, count(problem.reduced)),
            outputs,
            problem.outputs,
            to_outputs,
            problem.computation,
            device,
        ),
    )


def _reduce(
    plan: ReductionSchedule,
    inputs: tuple[Pointer, ...],
    outputs: tuple[Pointer, ...],
    specs: tuple[TensorSpec, ...],
    kept: Axes,
    device: Device,
) -> Launch:
    problem, access, computation = plan.problem, plan.access, plan.problem.computation
    is_dense = dense_inputs(problem)
    inputs = tuple(
        pointer.advanced(-access.skew * dense)
        for pointer, dense in zip(inputs, is_dense, strict=True)
    )
    input_extents = [spec.extent for spec in problem.inputs]
    extents = input_extents + [spec.extent for spec in specs]
    values = count(problem.reduced)
    indices = max(values, sum((axis.size - 1) * axis.strides[-1] for axis in problem.reduced))
    end = access.skew + input_extents[is_dense.index(True)] if access.windowed else 0
    arguments = {
        "BLOCK_SIZE": plan.block_size,
        "ELEMENTS_PER_THREAD": plan.elements_per_thread,
        "slots": group_argument(_slot_axes(plan), [*input_extents, indices]),
        "run": Run(
            sized_integer(problem.run.size * access.group),
            Int32(access.skew),
            sized_integer(end),
            sized_integer(problem.reduced[0].strides[-1], indices),
            0 if problem.first_index is None else sized_integer(problem.first_index),
        ),
        "count": sized_integer(values),
        "TILE": plan.tile,
        "INPUTS": inputs_argument(problem.inputs, computation, device).having(is_dense=is_dense),
    }
    vectors = (1,) * len(specs)
    if plan.path == "outer":
        arguments["columns"] = group_argument(kept[:1], extents)
        arguments["rows"] = group_argument(merge(kept[1:], len(extents)), extents)
        if not access.windowed:
            vectors = tuple(
                min(access.vector, vector_width(spec, i, kept[0], kept[1:]))
                for i, spec in enumerate(specs, len(inputs))
            )
    elif plan.path == "inner":
        arguments["rows"] = group_argument(kept, extents)

    is_partial = plan.splits > 1 or computation.is_unfinished
    epilogue = None if is_partial else computation.epilogue
    written = Outputs(
        tuple(Element.of(spec, device) for spec in specs),
        vectors,
        epilogue,
        int(is_partial or not problem.transposes),
    )
    arguments |= job_arguments(computation, written, is_partial, device)
    grid = plan.tiles, plan.splits
    # Larger states, or short rows, need so many registers that more would leave too few blocks.
    spends_registers = len(computation.part_dtypes) == 1 and (
        plan.path == "outer" or plan.tile.lanes >= 16
    )
    return Launch(
        _KERNELS[plan.path],
        grid,
        (inputs, outputs),
        arguments,
        plan.block_size,
        resident_blocks=int(spends_registers),
    )


def _slot_axes(plan: ReductionSchedule) -> Axes:
    """The reduced axes, with the fastest counted in vectors, or in groups of lines."""
    fastest, *slower = plan.problem.reduced
    if plan.path != "outer":
        size, step = vectors_per_run(plan.problem, plan.access), plan.access.vector
    else:
        size, step = ceil_div(fastest.size, plan.access.group), plan.access.group
    if fastest.strides[-1] > 1 and not slower:
        # The kernels take a lone run's positions for its indices, which a shard's need not be.
        slower = [fastest._replace(size=1)]
    return Axis(size, tuple(stride * step for stride in fastest.strides)), *slower
