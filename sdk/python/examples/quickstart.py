"""Runs a command, fetches its output, and then maps a function over jobs. The output goes to ./results."""

import sys
from pathlib import Path

import regatta

# A pickled function needs the same version of Python in the job.
image = f"python:{sys.version_info.major}.{sys.version_info.minor}"

job = regatta.run("python3 train.py", image=image, code=Path(__file__).parent, outputs=["model.txt"])
for line in job.logs(follow=True):
    print(line, end="")
job.wait().download("results")
print(Path("results/model.txt").read_text())

with regatta.Executor(image=image) as pool:
    print(list(pool.map(lambda width: width**2, [2, 3, 4])))
