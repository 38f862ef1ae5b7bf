import pytest

from tests.proof.library import FILES
from tests.support.repos import Repo


@pytest.fixture
def library(shell):
    """A repository with a bug that no test shows."""
    return Repo(shell.cwd, FILES)
