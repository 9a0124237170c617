import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from edgealign import Aligner
from edgealign.sources.demo import portrait

ROOT = Path(__file__).parents[1]


def test_the_tutorial_runs_as_written(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S):
        if language == "toml":
            (tmp_path / text.split()[1]).write_text(text.replace("minutes = 2", "steps = 400\nbatch = 32"))
        else:
            subprocess.run(["sh", "-e", "-c", text], cwd=tmp_path, env=environment, check=True)

    records = [json.loads(line) for line in (tmp_path / "faces.jsonl").read_text().splitlines()]
    faces = [record["faces"][0] for record in records if len(record["faces"]) == 1]
    assert len(faces) >= 57
    assert all(len(face["points"]) == 13 and face["eye_openness"] for face in faces)
    assert (tmp_path / "report.html").is_file() and (tmp_path / "runs/mine/train-contact-sheet.jpg").is_file()
    mine, shipped = (
        Aligner(model).align(portrait())[0].points for model in (tmp_path / "mine.safetensors", "fast")
    )
    gaps = np.linalg.norm(mine[[0, 6, 8, 9, 11]] - shipped[[36, 45, 30, 48, 54]], axis=1)
    assert gaps.mean() < 0.05 * np.linalg.norm(shipped[36] - shipped[45])
