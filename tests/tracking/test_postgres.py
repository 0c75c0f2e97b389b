"""The tracking tests once more, on PostgreSQL, which enforces what SQLite lets pass."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.mlflow_fixtures import free_port
from tests.shell import user_environment

TESTS = [
    "test_logging.py",
    "test_gate.py",
    "test_verdicts.py",
    "test_approved.py",
    "test_faults.py",
]
# Slow tests that are not about the database.
NO_DATABASE = "not (without_a_run or needs_no_poisonguard or without_the_queue or arrow_chunk)"


@pytest.fixture
def postgres():
    pytest.importorskip("psycopg2")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := shutil.which("initdb") or (debian and debian[-1])):
        pytest.skip("PostgreSQL is not installed")
    pg_ctl, port = Path(initdb).with_name("pg_ctl"), free_port()
    # It refuses to run as root, and its own user cannot enter pytest's folders.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(*command):
            subprocess.run([*command, "-D", "data"], cwd=folder, user=user, check=True)

        call(initdb, "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8")
        options = f"-h 127.0.0.1 -p {port} -k {folder} -F"
        call(pg_ctl, "start", "--wait", "-l", "log", "-o", options)
        try:
            yield f"postgresql+psycopg2://test@127.0.0.1:{port}/postgres"
        finally:
            call(pg_ctl, "stop", "-m", "immediate")


@pytest.mark.heavy
def test_the_tracking_tests_pass_on_postgresql(postgres, tmp_path):
    import psycopg2

    command = [sys.executable, "-m", "pytest", "-q", "-m", "not heavy", "-k", NO_DATABASE]
    command += ["-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}", *TESTS]
    result = subprocess.run(
        command,
        cwd=Path(__file__).parent,
        env=user_environment(POISONGUARD_TEST_STORE=postgres),
        capture_output=True,
        text=True,
        check=False,
    )
    print(result.stdout)
    assert result.returncode == 0
    database = psycopg2.connect(postgres.replace("+psycopg2", ""))
    with database.cursor() as cursor:
        cursor.execute("select count(*) from assessments where name = 'poisonguard_verdict'")
        assert cursor.fetchone()[0] > 0
    database.close()
