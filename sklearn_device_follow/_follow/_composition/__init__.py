"""Run and foretell the calls that hand X on: pipelines, unions and searches."""
