from tests.helpers import count_outcomes


def pytest_terminal_summary(terminalreporter):
    count_outcomes(terminalreporter, "differential", "differential cases")
