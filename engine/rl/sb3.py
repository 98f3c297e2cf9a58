"""A Gymnasium vector env as Stable-Baselines3 wants one. It differs in when an episode restarts, and in its infos."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn


class Sb3Env(VecEnv):
    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> VecEnvObs:
        observations: VecEnvObs = self.envs.reset(seed=self._seeds[0])[0]
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self.envs.step(self._actions)
        keys = [key for key in info if not key.startswith("_")]
        infos = [dict(zip(keys, row, strict=True)) for row in zip(*(info[key].tolist() for key in keys), strict=True)]
        ended = terminated | truncated
        if ended.any():
            for number in ended.nonzero()[0]:
                infos[number] |= {
                    "terminal_observation": observations[number],
                    "TimeLimit.truncated": truncated[number],
                }
            observations = self.envs.reset(options={"reset_mask": ended})[0]
        return observations, rewards.astype(np.float32), ended, infos

    def close(self) -> None:
        self.envs.close()

    # There is one object behind all the envs.

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._each(getattr(self.envs, attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self.envs, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self._each(getattr(self.envs, method_name)(*args, **kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return self._each(False, indices)

    def _each(self, value: Any, indices: VecEnvIndices) -> list[Any]:
        return [value for _ in self._get_indices(indices)]
