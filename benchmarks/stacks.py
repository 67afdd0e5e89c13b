"""Steps a second for stacks of 1, 16 and 64 runs. Each figure is printed as soon as it is known."""

import jax
from measure import synthetic_dataset
from stepping import Stepper, median_rates

if __name__ == "__main__":
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, 1M transitions, batch 256, 2 x 256", flush=True)
    data = synthetic_dataset(1_000_000)
    for runs in 1, 16, 64:
        for agent in "cql", "iql", "td3bc":
            [rate] = median_rates([Stepper(agent, {}, data, runs=runs)], blocks=3)
            print(f"{agent} x {runs}: {rate:,.1f} steps/s each, so 1M steps in {1e6 / rate / 60:,.1f} min", flush=True)
