"""A Meta-World rollout with and without the recorder, sending to a live service included."""

import warnings
from typing import Any

import gymnasium

from benchmarks.stage import medians, stage
from examples.metaworld_rollouts import LIMITS, hand, roll_out
from graders.client import Client
from graders.recorders.gymnasium import RecordTraces

EPISODES, ROUNDS = 20, 15


def made() -> gymnasium.Env[Any, Any]:
    return gymnasium.make("Meta-World/MT1", env_name="push-v3", seed=0, disable_env_checker=True)


def main() -> None:
    warnings.simplefilter("ignore")
    with stage() as at, Client(at.client.url) as client:
        plain = made()
        recorded = RecordTraces(made(), "Push.", limits=LIMITS, position=hand, client=client)

        def play(env: gymnasium.Env[Any, Any]) -> None:
            for seed in range(EPISODES):
                roll_out(env, seed, noise=0.5)
            env.reset()
            client.flush()

        bare, ours = medians(ROUNDS, lambda: play(plain), lambda: play(recorded))
        assert client.accepted == EPISODES * (ROUNDS + 1)
    print(f"{EPISODES} episodes: {bare:.2f} s plain, {ours:.2f} s recorded; {ours / bare - 1:+.1%}")


if __name__ == "__main__":
    main()
