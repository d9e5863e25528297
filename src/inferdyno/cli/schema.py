import json

import inferdyno


def schema() -> None:
    """Print the study file's JSON Schema, for an editor."""
    print(json.dumps(inferdyno.study_schema(), indent=1))
