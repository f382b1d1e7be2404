import pytest
from lab import served

from orchestrate_kit.testing import ScriptedAPI


@pytest.fixture(scope="package")
def jupyter(tmp_path_factory):
    """One server and one browser for all the tests, and the scripted API that the server's kernels call."""
    root, api = tmp_path_factory.mktemp("lab"), ScriptedAPI()
    with api.serve() as url:
        ours = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy", "HOME": str(root), "IPYTHONDIR": str(root)}
        with served(root, ours) as opened:
            yield api, opened


@pytest.fixture
def lab_api(jupyter):
    api, _ = jupyter
    api.script = {"*": "ok"}
    api.requests.clear()
    return api


@pytest.fixture
def opened(jupyter, lab_api):
    """Opens a new notebook of the given cells in the browser."""
    return jupyter[1]
