"""Some tutorials keep their stores, and what they print is for a new one. So under test, each gets an empty folder."""

import os
from unittest.mock import patch

import forks
import pytest
from jupyter_client import launcher
from jupyter_client.provisioning import local_provisioner


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """A notebook's kernel is started while its first cell is being set up. That of the first tutorial starts from
    nothing, as a reader's does, and the others are forked to save time."""
    home = item.config._tmp_path_factory.getbasetemp() / item.path.stem
    launch = launcher.launch_kernel if item.path.name.startswith("1_") else forks.launch_kernel
    with patch.dict(os.environ, ORCHESTRATE_HOME=str(home)), patch.object(local_provisioner, "launch_kernel", launch):
        return (yield)


def pytest_itemcollected(item):
    """A notebook's cells have to run in order, in one process."""
    item.add_marker(pytest.mark.xdist_group(item.path.stem))
