"""The package as users get it: installed outside the checkout, and run as the docs say."""

import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "runs")
    shutil.copytree(ROOT, folder, ignore=unwanted, dirs_exist_ok=True)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        run("git", *command, cwd=folder)
    return folder


def install(source, folder):
    """A new environment that borrows this one's dependencies, but not its harp_jax."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(folder / "bin/python", "-m", "pip", "install", "--no-deps", "--ignore-installed", source)
    code = "import harp_jax; print(harp_jax.__file__)"
    assert run(folder / "bin/python", "-c", code, cwd=folder).stdout.startswith(str(packages))
    path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path}


@pytest.fixture(scope="module")
def installed(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--outdir", folder, repository)
    return install(next(folder.glob("*.whl")), folder / "environment")


def route_polska(environment, folder):
    environment = environment | {"XLA_FLAGS": ""}  # Compiled as it is for users.
    result = run("harp", "route", "--topology=sndlib/polska", env=environment, cwd=folder)
    assert re.search(r"MLU +0\.099", result.stdout)
    return result


def test_a_wheel_installs_and_routes(installed, tmp_path):
    route_polska(installed, tmp_path)


def test_a_git_url_installs_and_routes(repository, tmp_path):
    route_polska(install(f"git+{repository.as_uri()}", tmp_path / "environment"), tmp_path)


def test_the_examples_in_the_docs_run(installed, tmp_path):
    """`sh` and `python` blocks run. `bash` blocks install, need data or take long."""
    shutil.copytree(ROOT / "launch", tmp_path / "launch")
    blocks = [
        block
        for page in PAGES
        for block in re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S)
    ]
    assert len(blocks) >= 3
    for language, code in blocks:
        interpreter = ["bash", "-ec"] if language == "sh" else ["python", "-c"]
        run(*interpreter, code, env=installed, cwd=tmp_path)
