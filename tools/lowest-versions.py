"""Prints the lowest version that pyproject.toml admits of each dependency and each user's extra."""

import re
from pathlib import Path

project = (Path(__file__).parents[1] / "pyproject.toml").read_text()
users_part = project[project.index("\ndependencies = ") : project.index("\ndev = ")]
for requirement in re.findall(r'"(.*?)"', users_part):
    if requirement.startswith("ringload["):
        continue
    if ">=" not in requirement:
        raise SystemExit(f"{requirement} has no lowest version in pyproject.toml. Add one.")
    print(requirement.replace(">=", "=="))
