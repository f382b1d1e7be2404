"""Some tutorials keep their stores, and what they print is for a new one. So under test, each gets an empty folder."""

import os
from unittest.mock import patch

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """A notebook's kernel is started while its first cell is being set up."""
    with patch.dict(os.environ, ORCHESTRATE_HOME=str(item.config._tmp_path_factory.getbasetemp() / item.path.stem)):
        return (yield)


def pytest_itemcollected(item):
    """A notebook's cells have to run in order, in one process."""
    item.add_marker(pytest.mark.xdist_group(item.path.stem))
