import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public research sets, which is not part of the repository."""
    folder = Path(os.environ.get("EDGEALIGN_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / "300w").is_dir():
        pytest.skip(f"needs the research data in {folder}; set EDGEALIGN_DATA to move it")
    return folder


@pytest.fixture(scope="session")
def cartoon_run(tmp_path_factory):
    """A folder with drawn `faces`, a `recipe.toml`, its finished `run` and `model.safetensors`."""
    import drawn

    from edgealign_tools.export.cli import export
    from edgealign_tools.train.cli import train

    folder = tmp_path_factory.mktemp("cartoons")
    drawn.write_set(folder / "faces")
    (folder / "recipe.toml").write_text(drawn.RECIPE)
    train([str(folder / "recipe.toml"), "--out", str(folder / "run")])
    export(["convert", str(folder / "run"), "-o", str(folder / "model.safetensors")])
    return folder
