"""Kernels in a step of each agent, as XLA compiles it for an H100. It needs no GPU. These are counts, not times."""

import functools
import os
import sys
from pathlib import Path
from unittest import mock

os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")

import hlo
import jax
import numpy as np
import tyro
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from measure import atari_like, synthetic_dataset
from stepping import config_of

from jaxrl_offline.agents import registry
from jaxrl_offline.reports.text import text_table
from jaxrl_offline.training import placement
from jaxrl_offline.training.loop import Loop, stack
from jaxrl_offline.training.problem import Options, Problem

# The figures are from openxla/xla, pull request 25919.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100"
dnn_version_info { major: 9 minor: 7 }
runtime_version { major: 13 }
gpu_device_info {
  threads_per_block_limit: 1024  threads_per_warp: 32  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  memory_bandwidth: 3352320000000  l2_cache_size: 52428800  device_memory_size: 84929347584
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 }
}
"""
SHARDED = 8
COUNTED = "kernels", "products", "conditionals", "collectives"


def compiled_for_gpus(name, problem, runs, gpus):
    """The program that takes a chunk's steps in `train`, and the steps in one pass of its outermost loop.

    One run on several GPUs splits its batches, as with --data-parallel.
    """
    definition = registry.find(name)
    config = config_of(name)
    agent = definition.make(config, problem.spec)
    devices = topologies.get_topology_desc(platform="cuda", target_config=H100, topology=f"1x1x{gpus}").devices
    with mock.patch.object(jax, "default_backend", lambda: "gpu"):
        loop = Loop(
            definition.make, problem.spec, devices=devices, period=len(agent.cycle) or 1, split_batches=runs < gpus
        )
        mesh = loop.batch_mesh or Mesh(np.array(devices), ("run",))
        shared_place = NamedSharding(mesh, PartitionSpec())
        own_place = shared_place if loop.batch_mesh else NamedSharding(mesh, PartitionSpec("run"))

        def placed(tree, place):
            return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), tree)

        configs, seeds = stack([config] * runs), np.zeros(runs, np.uint32)
        carries = jax.eval_shape(jax.vmap(loop._start, (0, 0, None)), configs, seeds, problem.replay)
        own = placed((configs, seeds, carries, np.ones(runs, bool)), own_place)
        shared = placed((problem.replay, np.zeros(2, np.int32)), shared_place)
        program = loop.compiled(functools.partial(loop._advance, length=loop.scan_length), own, shared)
        bound = placement.bytes_per_run(agent, config, problem.replay).device
    return program, loop.scan_length, bound


def main(
    agents: tuple[str, ...] = tuple(registry.FOR_EPISODES | registry.FOR_GOALS),
    encoders: tuple[str, ...] = ("nature", "impala", "drq", "minatar"),
    stacks: tuple[int, ...] = (1, 16),
    sharded: bool = True,
    data_parallel: tuple[str, ...] = ("iql", "td3bc", "cql", "crl"),
    dump: Path | None = None,
):
    """Each compilation takes up to a minute.

    Args:
        agents: The rows, at the sizes of stepping.config_of.
        encoders: Rows for one run of discrete cql with each, on four stacked frames of 84 x 84.
        stacks: Runs on one device.
        sharded: Also compile the first agent with 16 runs over 8 devices.
        data_parallel: Agents to compile with one run over 8 devices.
        dump: A folder for each single run's compiled text, as AGENT-Ngpus-Nsteps.txt.
    """
    problem = Problem.create(synthetic_dataset(1_000_000), Options(), announce=False)
    cases = [(name, name, problem, runs, 1) for name in agents for runs in stacks]
    cases += [(agents[0], agents[0], problem, 2 * SHARDED, SHARDED)] * sharded
    cases += [(name, name, problem, 1, SHARDED) for name in data_parallel]
    for encoder in encoders:
        images = Problem.create(atari_like(5000), Options(frame_stack=4, encoder=encoder), announce=False)
        cases.append((f"cql-{encoder}", "cql", images, 1, 1))
    rows = []
    for name, agent, problem, runs, gpus in cases:
        program, steps, bound = compiled_for_gpus(agent, problem, runs, gpus)
        text = program.as_text()
        if dump and runs == 1:
            dump.mkdir(parents=True, exist_ok=True)
            (dump / f"{name}-{gpus}gpus-{steps}steps.txt").write_text(text)
        count = hlo.outermost_loop(text)
        memory = program.memory_analysis()
        used = 2 * memory.output_size_in_bytes + memory.temp_size_in_bytes  # the state comes in, and goes out
        kernels, products, *others = (count[kind] / steps for kind in COUNTED)
        sizes = used / 1e6, bound * max(runs / gpus, 1) / 1e6
        rows.append((name, runs, gpus, kernels, products, kernels / products, *others, *sizes))
        print(f"{name}, {runs} on {gpus}: {kernels:.0f} kernels", file=sys.stderr, flush=True)
    print(f"jax {jax.__version__}, for an H100. Counts are for each step.")
    print("Memory is for each device, beside the data. The bound is what stacks are planned by.\n")
    header = ["agent", "runs", "devices", "kernels", "products", "ratio", "conditionals", "collectives"]
    print(text_table([*header, "memory (MB)", "bound (MB)"], rows))


if __name__ == "__main__":
    tyro.cli(main)
