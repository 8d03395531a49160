import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from arm.cli import main
from tests.fake_server import FakeServer
from tests.thinker import run_thinker, save_thinker
from tests.tiny import TINY_RECIPE

settings.register_profile("quick", max_examples=100, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `arm ...` in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        capsys.readouterr()
        try:
            main([str(word) for word in words])
            exited = 0
        except SystemExit as exit:
            exited = exit.code
        outcome = Outcome(exited, *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture(scope="session")
def shared_data():
    if "ARM_TEST_DATA" not in os.environ:
        pytest.skip("ARM_TEST_DATA does not name a folder of benchmarks and published outputs")
    return Path(os.environ["ARM_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A whole run. Its model writes all four layouts, and gets sums right only by chance."""
    folder = tmp_path_factory.mktemp("tiny") / "run"
    main(["run", str(TINY_RECIPE), "--output_dir", str(folder)])
    return folder


@pytest.fixture(scope="session")
def tiny_model(tiny_run):
    return str(tiny_run / "sft" / "model")


@pytest.fixture
def server():
    with FakeServer() as fake:
        yield fake


@pytest.fixture(scope="session")
def thinker(tmp_path_factory):
    return save_thinker(tmp_path_factory.mktemp("thinker"))


@pytest.fixture(scope="session")
def thinking_run(thinker, tmp_path_factory):
    return run_thinker(thinker, tmp_path_factory.mktemp("thinking"))
