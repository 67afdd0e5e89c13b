"""A game that needs two frames."""

import gymnasium
import numpy as np

SIDE = 5


class Drift(gymnasium.Env):
    """A ball falls to the left or to the right round a cylinder, and a paddle must be under it when it lands.

    One frame never shows the direction, so with one the best return is 0.5. With two it is 1.
    """

    observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 2), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball, self.paddle = self.np_random.integers(SIDE, size=2)
        self.direction = self.np_random.choice([-1, 1])
        self.row = 0
        return self.frame(), {}

    def step(self, action):
        self.paddle = (self.paddle + action - 1) % SIDE
        self.ball = (self.ball + self.direction) % SIDE
        self.row += 1
        landed = self.row == SIDE - 1
        return self.frame(), float(landed and self.ball == self.paddle), landed, False, {}

    def frame(self):
        frame = np.zeros((SIDE, SIDE, 2), np.uint8)
        frame[self.row, self.ball, 0] = 255
        frame[-1, self.paddle, 1] = 128
        return frame
