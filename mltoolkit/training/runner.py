"""Run a training loop in time slices, so that its caller can draw and save in between."""

import time

from mltoolkit.training.interrupts import Interrupt
from mltoolkit.training.loop import TrainingLoop


class Runner:
    def advance(
        self, loop: TrainingLoop, last_step: int, seconds: float, interrupt: Interrupt, until_step: float
    ) -> bool:
        """Take at least one step, and pause at the first step boundary after ``seconds`` or ``until_step``.

        Return whether the run was interrupted.
        """
        clock = time.perf_counter
        deadline = clock() + seconds
        try:
            for _ in loop.iter_steps(last_step):
                if interrupt.requested or clock() >= deadline or loop.step.step_count >= until_step:
                    break
        except KeyboardInterrupt:  # raised by a callback, or by a second Ctrl-C
            interrupt.requested = True
        return interrupt.requested
