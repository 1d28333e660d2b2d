"""Print constraints that pin each of the package's own dependencies to its declared floor."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
    print(*(each.replace(">=", "==") for each in requirements if ">=" in each), sep="\n")
