import pytest

from poisonguard.report import Report


@pytest.fixture
def real_page():
    """Ask for this where report.html matters."""


@pytest.fixture(autouse=True)
def quick_page(request, monkeypatch):
    """Drawing the report would take most of these tests' time, and has tests of its own."""
    if "real_page" not in request.fixturenames:
        monkeypatch.setattr(Report, "to_html", lambda report, **options: "<p>The report.</p>")
