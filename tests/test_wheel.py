"""The wheel, installed outside the checkout. Its environment borrows only the dependencies of this one."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import PathDistribution, packages_distributions
from pathlib import Path

import pytest

from aggregator import Federation
from benchmarks.fleet.rig import Rig, api_of

ROOT = Path(__file__).parents[1]
PACKAGES = {"fedmrl", "aggregator", "edge_client", "export", "simulator", "fedmrl_cli"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs", "fedmrl-demo")
    source = shutil.copytree(ROOT, folder / "source", ignore=litter)
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*build, "--wheel-dir", folder, source], check=True)
    return next(folder.glob("*.whl"))


def test_it_holds_every_file_of_the_packages_and_nothing_else(wheel):
    files = [
        file for package in PACKAGES for file in (ROOT / package).rglob("*.*") if file.parent.name != "__pycache__"
    ]
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {file.relative_to(ROOT).as_posix() for file in files}


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 cannot tell which library a module is from")
def test_it_declares_each_library_that_it_imports(wheel):
    about = PathDistribution(next(path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info")))
    declared = {re.match(r"[\w-]+", line)[0] for line in about.requires if "dev" not in line.partition(";")[2]}
    nodes = [
        node
        for name in PACKAGES
        for file in (ROOT / name).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
    ]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    libraries = {module.partition(".")[0] for module in modules} - PACKAGES - sys.stdlib_module_names
    makers = packages_distributions()
    undeclared = [name for name in libraries if not declared & {m.lower().replace("_", "-") for m in makers[name]}]
    assert not undeclared


def test_it_runs_the_demo_and_serves_the_dashboard(wheel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("env", symlinks=True)
    python, fedmrl = tmp_path / "env/bin/python", tmp_path / "env/bin/fedmrl"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True)
    # A folder named in a .pth file has its own .pth files ignored, and so the editable install of the checkout.
    [site] = Path("env/lib").glob("python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    home = subprocess.check_output([python, "-c", "import aggregator; print(aggregator.__file__)"], text=True)
    assert home.startswith(os.fspath(site.absolute()))

    subprocess.run([fedmrl, "demo", "--clients", "2", "--rounds", "1", "--no-alone", "--out", "demo"], check=True)
    assert sorted(file.name for file in Path("demo").glob("*.onnx")) == ["device-1.onnx", "device-2.onnx"]

    with Federation("demo/federation") as federation, Rig(tmp_path) as rig:
        rig.start("serve", fedmrl, "serve", federation.folder)
        api = api_of(federation)
        assert api.get("/").text == (ROOT / "aggregator/static/index.html").read_text()
        assert api.get("/api/status").json()["round"] == 1
