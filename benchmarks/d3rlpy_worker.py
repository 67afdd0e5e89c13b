"""Times d3rlpy for training_speed.py and image_speed.py, in d3rlpy's own environment.

Its arguments are an agent and an HDF5 file. It prints a line once it is ready, or exits if it lacks the agent.
Then it reads step counts and answers in seconds.
"""

import contextlib
import sys
import time

import h5py
import torch

with contextlib.redirect_stdout(sys.stderr):  # d3rlpy logs to standard output
    import d3rlpy
    from d3rlpy import algos

    agent, path = sys.argv[1:]
    network = d3rlpy.models.VectorEncoderFactory([256, 256])
    shared = {"batch_size": 256, "actor_encoder_factory": network, "critic_encoder_factory": network}
    configs = {
        "bc": algos.BCConfig(batch_size=256, encoder_factory=network, policy_type="stochastic"),
        "cql": algos.CQLConfig(n_action_samples=10, alpha_learning_rate=0.0, **shared),
        "bear": algos.BEARConfig(imitator_encoder_factory=network, n_target_samples=10, warmup_steps=0, **shared),
        "awac": algos.AWACConfig(n_action_samples=1, **shared),
        "ensemble": algos.SACConfig(n_critics=10, **shared),
        "iql": algos.IQLConfig(value_encoder_factory=network, **shared),
        "dt": algos.DecisionTransformerConfig(
            encoder_factory=d3rlpy.models.VectorEncoderFactory([128], exclude_last_activation=True), batch_size=64
        ),
        "td3bc": algos.TD3PlusBCConfig(**shared),
    }
    with h5py.File(path) as file:
        fields = [file[name][()] for name in ("observations", "actions", "rewards", "terminals", "timeouts")]
    picker = None
    if fields[0].ndim == 4:
        fields[0] = fields[0].transpose(0, 3, 1, 2).copy()
        picker = d3rlpy.dataset.FrameStackTransitionPicker(4)
        scaled = {"batch_size": 32, "observation_scaler": d3rlpy.preprocessing.PixelObservationScaler()}
        configs = {
            "cql": algos.DiscreteCQLConfig(**scaled),
            "cql --quantiles 200": algos.DiscreteCQLConfig(
                q_func_factory=d3rlpy.models.QRQFunctionFactory(n_quantiles=200), **scaled
            ),
        }
    if agent not in configs:
        sys.exit()
    data = d3rlpy.dataset.MDPDataset(*fields, transition_picker=picker)
    learner = configs[agent].create(device="cuda:0" if torch.cuda.is_available() else "cpu:0")
    learner.build_with_dataset(data)

print("ready", flush=True)
for line in sys.stdin:
    started = time.perf_counter()
    for _ in range(int(line)):
        learner.update(
            data.sample_trajectory_batch(64, 20) if agent == "dt" else data.sample_transition_batch(learner.batch_size)
        )
    print(time.perf_counter() - started, flush=True)
