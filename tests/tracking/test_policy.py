import pytest

from poisonguard import Policy
from poisonguard.errors import InputError
from tests.tracking.cases import cleaning, table


@pytest.fixture(scope="module")
def report():
    return cleaning().fit(*table()).report_


@pytest.mark.parametrize(
    ("policy", "objection"),
    [
        (Policy(max_removed=0.019), "4 of 200 rows had to go"),
        (Policy(max_shift=0.5), "max_shift"),
        (Policy(require_auto=True), "threshold='auto'"),
        (Policy(require_schema=True), "schema="),
        (Policy(require_trusted=True), "X_trusted"),
    ],
)
def test_each_setting_raises_its_own_objection(report, policy, objection):
    assert Policy(max_removed=0.02, max_shift=2).objections(report) == []
    [only] = policy.objections(report)
    assert objection in only


@pytest.mark.parametrize(
    "text",
    ["format: 1\nmax_removed: 0.05", '{"max_removed": 5e-2}', "\ufeffmax_removed: .05\r\n"],
)
def test_a_policy_file_is_yaml_or_json(tmp_path, text):
    (tmp_path / "policy").write_text(text, "utf-8")
    assert Policy.read(tmp_path / "policy") == Policy(max_removed=0.05)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "must hold settings"),
        (b"- max_removed", "must hold settings"),
        (b"max_removed: [", "line 1"),
        (b"\xff\x00\x01", "cannot be used"),
        (b"format: 2", "Upgrade"),
        (b"max_removed: 5", "share from 0 to 1"),
        (b"max_removed: 5%", "share from 0 to 1"),
        (b"max_shift: .nan", "number >= 0"),
        (b"require_schema: 'no'", "true or false"),
        (b"require_shema: true", "Did you mean 'require_schema'"),
        (b"max_removed: !!python/name:os.system", "cannot be used"),
    ],
)
def test_a_bad_policy_file_says_what_is_wrong(tmp_path, content, message):
    if content is not None:
        (tmp_path / "policy").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Policy.read(tmp_path / "policy")
