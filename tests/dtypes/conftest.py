from collections import Counter


def pytest_terminal_summary(terminalreporter):
    """Count where the differential cases ran."""
    counts = Counter(
        value
        for report in terminalreporter.stats.get("passed", ())
        for name, value in report.user_properties
        if name == "differential"
    )
    if counts:
        terminalreporter.section("differential cases")
        for outcome, count in counts.most_common():
            terminalreporter.line(f"{count:6} {outcome}")
