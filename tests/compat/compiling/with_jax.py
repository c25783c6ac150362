"""Compile a matrix product for a card that is not there. Arguments: CAPABILITY DTYPE."""

import os
import sys

import jax
from jax.experimental import topologies

CARD = """platform_name: "CUDA" gpu_device_info {{
    cuda_compute_capability {{ major: {} minor: {} }}
    threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
    shared_memory_per_block: 49152 shared_memory_per_block_optin: 101376
    shared_memory_per_core: 102400 registers_per_core_limit: 65536 registers_per_block_limit: 65536
    block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
    core_count: 100 fpus_per_core: 128 clock_rate_ghz: 2 l2_cache_size: 50000000
    memory_bandwidth: 1000000000000 device_memory_size: 32000000000
}}"""

capability, dtype = sys.argv[1:]
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"  # tuning would run the kernels
jax.config.update("jax_platforms", "cpu")
jax.devices()  # loads the CUDA plugin
card = CARD.format(*capability.split("."))
topology = topologies.get_topology_desc("card", "cuda", target_config=card, topology="1x1x1")
sharding = jax.sharding.SingleDeviceSharding(topology.devices[0])
square = jax.ShapeDtypeStruct((512, 512), dtype, sharding=sharding)
jax.jit(lambda a, b: (a * 2) @ b).lower(square, square).compile()
