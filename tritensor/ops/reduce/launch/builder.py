"""Turns a reduction's plan into kernel launches."""

from tritensor.core.device import Device
from tritensor.core.layout import Axes, Axis, count, dense_strides, merge, vector_width
from tritensor.core.program import Launch, Pointer, Program, Scratch, tensor_pointers
from tritensor.core.tensors import TensorSpec
from tritensor.jit.elements import Element
from tritensor.jit.indexing import group_argument
from tritensor.jit.results import Outputs
from tritensor.ops.reduce.kernels import paths
from tritensor.ops.reduce.launch.job import job_arguments
from tritensor.ops.reduce.launch.loads import in_windows, load_arguments
from tritensor.ops.reduce.launch.merging import Partials, merge_launch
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
    inputs = in_windows(inputs, problem, access)
    extents = [spec.extent for spec in (*problem.inputs, *specs)]
    arguments = {
        "BLOCK_SIZE": plan.block_size,
        "ELEMENTS_PER_THREAD": plan.elements_per_thread,
        "TILE": plan.tile,
        **load_arguments(problem, access, device),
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
