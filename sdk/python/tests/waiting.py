"""Lets tests wait for a condition, and jobs for the test, so that nothing depends on how long a step takes."""

import time


def eventually(condition):
    """Waits without a limit, since pytest's own timeout ends a test that hangs."""
    while not (result := condition()):
        time.sleep(0.02)
    return result


class Gate:
    """Holds jobs back until the test opens it."""

    def __init__(self, path):
        self._path = path
        self.shell = f"until [ -e '{path}' ]; do sleep 0.05; done"

    def open(self):
        self._path.touch()

    def function(self):
        """Returns a closure, which travels by value and so does not need this module in the job."""
        path = self._path

        def after_gate(value):
            while not path.exists():
                time.sleep(0.05)
            return value

        return after_gate
