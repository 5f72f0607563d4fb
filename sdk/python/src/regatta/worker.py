"""Makes one call inside a job. It travels as the `__main__.py` of an archive that also holds cloudpickle.

So it imports nothing of this package. Its syntax suits Python 3.6, so that an old image can still say what is wrong.
"""

import json
import os
import sys
import traceback
import zipfile
from enum import Enum
from pathlib import Path

SETTINGS_ENTRY = "settings.json"
FUNCTION_ENTRY = "function.pickle"
# This output is one line of JSON, and then the pickle of the value or the exception.
OUTCOME_FILE = ".regatta-outcome"


class Ending(Enum):
    RETURNED = "returned"
    RAISED = "raised"
    OTHER_PYTHON = "other-python"


def arguments_entry(index: int) -> str:
    return f"arguments/{index}.pickle"


def python_version() -> str:
    """Pickled functions hold bytecode, which changes with each minor version."""
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def write_outcome(ending: Ending, text: str = "", pickled: bytes = b"") -> None:
    with (Path(os.environ["REGATTA_OUTPUT_DIR"]) / OUTCOME_FILE).open("wb") as file:
        file.write(json.dumps({"ending": ending.value, "text": text}).encode() + b"\n")
        file.write(pickled)


def call(archive: zipfile.ZipFile, index: int) -> None:
    import cloudpickle  # It may not load in another version of Python, so this comes after that check.

    try:
        function = cloudpickle.loads(archive.read(FUNCTION_ENTRY))
        arguments = cloudpickle.loads(archive.read(arguments_entry(index)))
        pickled = cloudpickle.dumps(function(*arguments))
    except Exception as error:
        text = traceback.format_exc()
        try:
            pickled = cloudpickle.dumps(error)
        except Exception:
            pickled = b""
        write_outcome(Ending.RAISED, text, pickled)
        # The job fails too, so that its state, its log and its retries are those of any other program.
        raise
    write_outcome(Ending.RETURNED, pickled=pickled)


def main() -> None:
    with zipfile.ZipFile(sys.argv[0]) as archive:
        settings = json.loads(archive.read(SETTINGS_ENTRY))
        if settings["python"] != python_version():
            write_outcome(Ending.OTHER_PYTHON, python_version())
            sys.exit(f"the function is from Python {settings['python']}, but this is Python {python_version()}")
        # These paths are absolute, so that imports still work after the function has changed its folder.
        sys.path[:1] = [str(Path(path).absolute()) for path in [sys.argv[0], *settings["importPaths"]]]
        call(archive, int(os.environ.get("REGATTA_ARRAY_INDEX", "0")))


if __name__ == "__main__":
    main()
