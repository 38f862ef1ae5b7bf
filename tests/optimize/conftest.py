import pytest

from tests.support.repos import Repo
from tests.support.speed import FILES


@pytest.fixture
def repo(shell):
    return Repo(shell.cwd, FILES)
